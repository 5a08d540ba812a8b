//! Letting a box reach more hosts, whether or not it is running.

use cordon_base::{Diagnostic, ErrorKind, Result};
use cordon_store::StoredBox;
use cordon_supervisor::Client;

/// Adds `hosts`, each `HOST[:PORT]`, to those that the box remembers. A box that is running may reach them at once.
pub fn allow(stored: &StoredBox, hosts: &[String]) -> Result<()> {
    stored.check_owner()?;
    if stored.options().net && stored.options().allow.is_empty() {
        let name = stored.name();
        return Err(Diagnostic::new(
            format_args!("box \"{name}\" has --net, which opens every host but this one, so it has no list to add to"),
            "for a server on this host see --host-port; to keep the box to a list, run it with --allow",
        ));
    }
    // The box may start or stop meanwhile.
    loop {
        match stored.lock() {
            Err(Diagnostic { kind: ErrorKind::Running, .. }) => {}
            locked => return locked.and_then(|mut locked| locked.set_options(locked.options().allowing(hosts))),
        }
        match Client::connect(stored).and_then(|client| client.allow(hosts)) {
            Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => {}
            allowed => return allowed,
        }
    }
}
