//! Taking and listing snapshots: of a machine's memory and disk, or of a box's files.

use cordon_base::{Diagnostic, ErrorKind, Result};
use cordon_machine::Machine;
use cordon_store::{BoxName, Snapshots, StoredBox};
use cordon_supervisor::Client;

pub fn tags(stored: &StoredBox) -> Result<Vec<BoxName>> {
    if stored.options().machine { Machine::of(stored.path()).tags() } else { Snapshots::tags(stored) }
}

pub fn remove(stored: &StoredBox, tag: &BoxName) -> Result<()> {
    match stored.options().machine {
        true => Machine::of(stored.path()).remove_snapshot(tag),
        false => Snapshots::lock(stored)?.remove(tag),
    }
}

/// A machine must be running. A box that is running is halted while its new files are copied.
pub fn take(stored: &StoredBox, tag: &BoxName) -> Result<()> {
    if stored.options().machine {
        return Client::connect(stored)?.snapshot(tag.as_str());
    }
    let snapshots = Snapshots::lock(stored)?;
    loop {
        match stored.lock() {
            Err(Diagnostic { kind: ErrorKind::Running, .. }) => {}
            locked => return snapshots.take(tag, locked?),
        }
        match Client::connect(stored).and_then(Client::hold_still) {
            Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => {}
            held => return snapshots.take(tag, held?),
        }
    }
}
