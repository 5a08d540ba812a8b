//! Pinning, in the client, where the user can watch and interrupt it.

use std::path::PathBuf;

use cordon_base::{Diagnostic, Result, escape};
use cordon_sandbox::HostRoot;
use cordon_store::LockedBox;
use cordon_supervisor::Job;

use crate::{Ui, changes, network};

/// Takes the pins that the box lacks. It is about to run `job`, if anything.
pub(crate) fn take(locked: &LockedBox, job: Option<&Job>, ui: &dyn Ui) -> Result<()> {
    if locked.options().pin.is_empty() {
        return Ok(());
    }
    let root = HostRoot {
        command: job.map(|job| job.command.clone()),
        files: Vec::new(),
        has_way_out: network::has_way_out(locked.options())?,
        is_nested: false,
        is_throwaway: false,
    };
    let bar = ui.progress_bar();
    let taken = cordon_sandbox::take_pins(locked, &root, |new| settle(locked, new), &|done| bar("pinning", done));
    drop(bar);
    cordon_sys::process::wait_until_alone();
    taken
}

/// What the box has changed so far derives from the host's files, and not from the pins that are about to be taken.
fn settle(locked: &LockedBox, new: &[PathBuf]) -> Result<()> {
    if !locked.owner().privileged {
        return changes::count(locked).map(drop);
    }
    // Root's renames are recorded from the root of their overlay, and a pin is a new one.
    let changes = cordon_changes::scan_and_note(&locked.layers_to_review()?, &())?;
    match new.iter().find(|directory| changes.has_rename_within(directory)) {
        Some(directory) => Err(Diagnostic::new(
            format_args!("cannot pin {}, since the box has already renamed a folder there", escape(directory)),
            "commit that first, or use a new box",
        )),
        None => Ok(()),
    }
}
