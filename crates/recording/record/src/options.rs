//! How a run is to be recorded.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use cordon_log::WorkloadKind;
use cordon_log::schema::{AlarmRecord, Fact, Header, Terminal, path_digest};
use cordon_monitor::arch::CpuModel;
use cordon_monitor::now;
use cordon_tracee::TraceHooks;

use crate::witness::setup::WitnessSetup;

#[derive(Debug)]
pub struct Options {
    /// Whether to log common syscalls inside the process, which is faster but within a hostile program's reach.
    pub agent: bool,
    /// What holds the agent's records to the truth. A run that has a log and the agent needs this.
    pub witnesses: Option<WitnessSetup>,
    /// The CPU that the program is shown.
    pub cpu: CpuModel,
    /// How much CPU time the box uses between checkpoints, if it has any.
    pub checkpoint_every: Option<Duration>,
    /// What the user's terminal is sent, if the program has one.
    pub terminal: Option<Receiver<Terminal>>,
    /// Who comes through the box's published ports, and what leaves the box.
    pub gate: Option<Receiver<Fact>>,
    /// The guard, which is told of all that the tasks do.
    pub trace_hooks: Option<Arc<dyn TraceHooks>>,
    /// The alarms that the run raises, which are logged.
    pub alarms: Option<Receiver<AlarmRecord>>,
    /// The paths that are hidden from the program, so that its attempts on them can be told.
    pub hidden: Vec<PathBuf>,
    /// Events are timed from here, in microseconds of `CLOCK_MONOTONIC`.
    pub began: u64,
}

impl Default for Options {
    /// The options for a run that begins at once.
    fn default() -> Self {
        Self {
            agent: true,
            witnesses: None,
            cpu: CpuModel::native(),
            checkpoint_every: None,
            terminal: None,
            gate: None,
            trace_hooks: None,
            alarms: None,
            hidden: Vec::new(),
            began: now(),
        }
    }
}

impl Options {
    /// The header for a recording with these options.
    pub fn header(&self, command: Vec<Vec<u8>>) -> Header {
        let agent = if self.agent { cordon_abi::agent::VERSION } else { 0 };
        let witness_key = self.witnesses.as_ref().map_or(Vec::new(), |setup| setup.key.0.into());
        // In order, they say nothing of the paths' own order.
        let hidden = BTreeSet::from_iter(self.hidden.iter().map(|path| path_digest(path))).into_iter().collect();
        let mut header = Header { agent, witness_key, hidden, ..Header::new(WorkloadKind::Process, command) };
        self.cpu.describe(&mut header);
        header
    }
}
