//! What the recording of a machine says.
//!
//! It was made beneath the guest's kernel, where there are no processes and no files: only frames, the console, what
//! the command printed, and a disk. So its history has one program, which stands for the whole guest.

mod disk;
mod files;
mod history;
mod pcap;
mod replay;
mod traffic;

use std::collections::HashSet;

use cordon_base::Result;

pub use self::files::files;
pub use self::history::history;
pub use self::pcap::write_pcap;
pub use self::replay::{advance, find_qemu, limits, open_segment};
use crate::investigation::Investigation;
use crate::run_data::RunData;

pub fn run_data(investigation: Investigation) -> Result<RunData> {
    let history = history(investigation)?;
    // A guest that ends by itself has written everything to its disk.
    let was_cut_short = history.seal.as_deref() != Some("");
    let unsynced = "Files are as they stood on the guest's disk, without what it had yet to write there.";
    Ok(RunData {
        history,
        files: files(investigation, None)?,
        workload: ("Kind", "a machine".into()),
        has_causes: false,
        caveat: was_cut_short.then_some(unsynced),
        tree: None,
        variables: HashSet::new(),
        connections_used: Vec::new(),
    })
}
