//! Counting a box's changes when it stops.

use std::process::{Command, Stdio};

use cordon_base::{Context, Diagnostic, Result};
use cordon_store::{Home, StoredBox};
use rustix::io::Errno;

/// The hidden subcommand, given a box's name, with which the program must call [`scan`] and print the count.
pub const SCAN_SUBCOMMAND: &str = "note";

/// Brings the ledger of a stopped box up to date, and counts its changes. Some process must hold the box's lock.
pub fn scan(stored: &StoredBox) -> Result<usize> {
    Ok(cordon_changes::scan_and_note(&stored.layers_to_review()?, &())?.count())
}

/// As [`scan`], also for a box that has closed its files even to their owner.
pub fn count(stored: &StoredBox) -> Result<usize> {
    match scan(stored) {
        Err(error) if error.is_io() && !error.is_errno(Errno::NOSPC) => {
            let mut command = own_program(stored.home());
            let output = command.args([SCAN_SUBCOMMAND, stored.name().as_str()]).output().cannot("run cordon")?;
            let count = String::from_utf8_lossy(&output.stdout).trim().parse();
            count.map_err(|_| Diagnostic::from_message("cannot count the box's changes"))
        }
        scanned => scanned,
    }
}

/// Runs this program again, for work that needs a user namespace of its own in a process that cannot enter one.
pub fn own_program(home: &Home) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg("--home").arg(home.path()).stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}
