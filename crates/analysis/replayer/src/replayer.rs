//! What can be done with any recording.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use cordon_alarm::Alarm;
use cordon_base::Result;
use cordon_inspect::extract::Written;
use cordon_inspect::witnesses::Statement;
use cordon_inspect::{Captured, Files, History, Investigation, Progress, RunData};
use cordon_log::Recording;
use cordon_replay::{Limits, ReplayHooks, Replayed};
use cordon_store::{BoxName, BoxOptions, Home};

/// Replays, debugs and investigates one recording.
///
/// Every method works on the calling thread. Any that may replay needs that to be the process's only thread, with no
/// child whose end it wants to hear of. The recording is hostile: a method fails with
/// [`Unfaithful`](cordon_base::ErrorKind::Unfaithful) if it is damaged or replay diverges, and with another kind if it
/// would exceed the limits. `at` is always the number of an event, and means the moment when that is over.
pub trait Replayer {
    /// What messages call the recording.
    fn name(&self) -> &str;

    /// The recording, with the limits and the progress display that all work on it uses.
    fn investigation(&self) -> Investigation<'_>;

    /// Fails unless the recording shows processes. `what` names the command or the flag that needs them.
    fn require_processes(&self, what: &str) -> Result<()>;

    /// Replays all of it, or one process, and gives the output to `hooks`. A failure names the recording.
    fn replay(&self, pid: Option<u32>, hooks: &mut dyn ReplayHooks) -> Result<Replayed>;

    /// Replays all of it, and holds that to all that its witnesses saw.
    fn verify(&self, _statement: &Statement, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
        self.replay(None, hooks)
    }

    /// Brings a process, or the whole workload, to `at` or else to its start, for a debugger.
    fn debug(&self, pid: Option<u32>, at: Option<u64>) -> Result<Box<dyn DebugTarget>>;

    /// What happened in the run. It replays nothing.
    fn history(&self) -> Result<History>;

    /// The files that the run had changed by `at`, or else by its end.
    fn files(&self, at: Option<u64>) -> Result<Files>;

    /// Writes the run's traffic as pcapng. `path` names `out` in errors, and `scratch` is a directory for temporary
    /// files.
    fn write_pcap(&self, out: &mut dyn Write, path: &Path, scratch: &Path) -> Result<Captured>;

    /// What the HTML report is made from.
    fn run_data(&self) -> Result<RunData>;

    /// The alarms in the log, without their evidence. It replays nothing.
    fn alarms(&self) -> Result<Vec<Alarm>>;

    /// Adds the guilty instruction to an alarm of this run that [needs it](crate::needs_culprit), and writes cores or
    /// dumps to `directory`. Fails if there is no such instruction.
    fn find_culprit(&self, alarm: &mut Alarm, directory: &Path) -> Result<()>;

    /// Makes a box with a fresh name that holds the run as of `at`. A failure leaves no box.
    fn restore_box(&self, home: &Home, at: u64, options: BoxOptions) -> Result<RestoredBox>;
}

/// A replay that stands still, and can speak gdb's remote protocol. It stays on the thread that made it.
pub trait DebugTarget {
    /// What gdb cannot say: where history starts and ends, and how to get beyond that. Each line is a sentence.
    fn introduction(&self) -> Vec<String>;

    /// A file of symbols that gdb cannot get through the protocol. It lasts as long as this does.
    fn symbol_file(&self) -> Option<&Path>;

    /// Returns when the debugger at the other end of `socket` has left. Fails if replay does.
    fn serve(self: Box<Self>, socket: OwnedFd) -> Result<()>;
}

pub enum RestoredBox {
    /// The run's changes to files are the box's own.
    Files { name: BoxName, written: Written },
    /// The box is a machine, and resuming this snapshot lets the recorded guest run on.
    Snapshot { name: BoxName, snapshot: BoxName },
}

/// What every replayer has.
pub struct Opened {
    pub name: String,
    pub recording: Recording,
    pub limits: Limits,
    pub progress: Rc<dyn Progress>,
}

impl Opened {
    pub fn investigation(&self) -> Investigation<'_> {
        Investigation { recording: &self.recording, limits: self.limits, progress: &*self.progress }
    }
}
