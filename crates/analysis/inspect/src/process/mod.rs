//! What a recording of processes says.
//!
//! A [`scan`] reads the log once, and keeps the tables that the kernel kept: of processes, names, descriptors and
//! sockets. Events from different processes are ordered by a clock, and a forger may write any. So nothing here insists
//! that an event make sense: one that does not is passed over.
//!
//! The log holds no byte that a program wrote, so [`files`] and [`write_pcap`] first decide which bytes they need, and
//! then have replay make those again.

mod builder;
mod call;
mod descriptors;
mod files;
mod hidden;
mod inputs;
mod lifecycle;
mod memory;
mod names;
mod pcap;
mod processes;
mod scan;
mod sockets;
mod state;
mod transfers;
mod wire;

use cordon_base::Result;

pub use self::files::files;
pub use self::pcap::write_pcap;
use crate::history::History;
use crate::index;
use crate::investigation::Investigation;
use crate::run_data::RunData;

/// From the index, or else by a scan.
pub fn history(investigation: Investigation) -> Result<History> {
    index::load_or_build(investigation, scan::history)
}

pub fn run_data(investigation: Investigation) -> Result<RunData> {
    let scanned = scan::in_detail(investigation, u64::MAX)?;
    let processes = scanned.history.programs().filter(|(id, program)| program.process == *id).count();
    Ok(RunData {
        files: files::plan(investigation, &scanned)?,
        workload: ("Processes", processes.to_string()),
        has_causes: true,
        caveat: None,
        connections_used: scanned.socket_events.iter().map(|it| (it.at.event, it.connection)).collect(),
        history: scanned.history,
        tree: Some(scanned.tree),
        variables: scanned.variables,
    })
}
