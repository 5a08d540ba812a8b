//! What a supervisor needs of the thing that it runs.
//!
//! Every method here is called on the supervisor's main thread. While one runs no client is answered, so only `boot`,
//! `snapshot` and those that follow the workload's end may take long.

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Diagnostic, Note, Result};
use cordon_store::{BoxName, LockedBox};
use cordon_sys::command::CommandSpec;

use crate::command::CommandChannel;
use crate::{Notices, OpenedTerminal, Removal, Stdio};

/// Boots the workloads of one supervisor: the first, and one more after each alarm that asks for a restart.
///
/// The value is made by the client, and moves to the supervisor by `fork`. So until its first `boot` it must own no
/// descriptor and no thread. It may keep both from then on.
pub trait Driver {
    /// Whether an [`Outcome`] may ask for a restart. If so, the supervisor starts a fork server before it boots.
    fn may_restart(&self) -> bool;

    /// Brings the box up, with no command yet. An error must leave no process behind.
    ///
    /// SIGTERM, SIGINT and SIGHUP are blocked. The supervisor waits for no child but those that the workload names.
    fn boot(&mut self, locked: &LockedBox, notices: &Notices) -> Result<Booted>;

    /// Copies what the workload that has just stopped had written, if anything, to a new box, and returns its name.
    /// After an error there is no rollback and no restart.
    fn keep_work(&mut self, locked: &LockedBox) -> Result<Option<BoxName>>;

    /// Takes the stopped box back to how it was before the first `boot`. After an error there is no restart.
    fn roll_back(&mut self, locked: &LockedBox) -> Result<()>;

    /// Counts the changes of a box that has stopped for good and is to be kept. `None` if its kind has none to review.
    fn count_changes(&self, locked: &LockedBox) -> Result<Option<usize>>;
}

pub struct Booted {
    pub workload: Box<dyn Workload>,
    /// What to tell the user now.
    pub notes: Vec<String>,
    /// What the box cannot see that the user may have meant it to, to be told after the command.
    pub withheld: Vec<String>,
}

/// What runs in a box, from its boot to its end.
pub trait Workload {
    /// Starts a command, and returns without waiting for it. An error concerns this command alone.
    fn spawn(&mut self, command: CommandSpec, stdio: Stdio, is_service: bool) -> Result<CommandChannel>;

    /// Opens a pty for the next command.
    fn open_terminal(&mut self) -> Result<OpenedTerminal>;

    /// Opens one of the box's regular files to read. This must work while the box is suspended.
    fn open_file(&self, path: &Path) -> Result<File>;

    /// What is being done to the workload that keeps others from joining it, such as "recorded".
    fn monitoring(&self) -> Option<&'static str>;

    /// Whether a command's output may arrive after its end, as late as [`Self::finish`].
    fn holds_output(&self) -> bool {
        false
    }

    /// Halts a workload that is running, and tells the user how. After an error it is still running.
    fn suspend(&mut self, locked: &LockedBox) -> Result<String>;

    /// As [`Self::suspend`], for no more than a moment.
    fn halt(&mut self, locked: &LockedBox) -> Result<()> {
        self.suspend(locked).map(drop)
    }

    /// Undoes [`Self::suspend`] or [`Self::halt`]. After an error it is still suspended.
    fn resume(&mut self) -> Result<()>;

    /// Saves a workload that is running under `tag`, with the definition of its `service`.
    fn snapshot(&mut self, _tag: &str, _service: Option<&serde_json::Value>) -> Result<()> {
        Err(Diagnostic::new("only a machine's memory can be saved", "upgrade cordon"))
    }

    /// Lets it reach `hosts` too, each `HOST[:PORT]`. After an error nothing has changed.
    fn allow(&mut self, hosts: &[String]) -> Result<()>;

    /// When [`Self::is_over_quota`] is next worth calling.
    fn next_quota_check(&self) -> Option<Instant> {
        None
    }

    /// True if the workload must be killed, also because its use cannot be measured. It is called after every event.
    fn is_over_quota(&mut self) -> bool {
        false
    }

    /// What to tell the user, now that a command has ended with `status`.
    fn explain_exit(&mut self, _status: u8) -> Vec<String> {
        Vec::new()
    }

    /// Asks every process to end within `grace`. It is called at most once, and never while suspended.
    fn terminate(&mut self, grace: Duration);

    /// How long the workload needs after the end of its processes, before the supervisor may kill it.
    fn shutdown_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a process that was asked to end is still saving state. Unless a user is waiting, it gets more time.
    fn is_saving_state(&self) -> bool {
        false
    }

    /// Says that the kill which follows is for want of the client that started the box, and no end of the command's own.
    fn abandon(&mut self);

    /// Ends everything at once. It may be called in any state, and more than once.
    fn kill(&mut self);

    /// Becomes readable when the workload is ending, for whatever reason.
    fn exit_event(&self) -> BorrowedFd<'_>;

    /// Kills what is left, waits for it, and puts the box's files on disk unless `removal` makes the box unwanted.
    fn finish(self: Box<Self>, locked: &LockedBox, removal: Removal) -> Stopped;
}

/// How a run went, as whatever watched it saw that.
#[derive(Debug, Default)]
pub struct Outcome {
    pub notes: Vec<Note>,
    pub is_alarmed: bool,
    /// The command is to run again, on the box's files as they were. A failure among the notes prevents that.
    pub wants_restart: bool,
}

/// What is left of a workload.
#[derive(Default)]
pub struct Stopped {
    pub outcome: Outcome,
    /// The box is to be removed.
    pub is_unwanted: bool,
    /// Closing these tears the mounts down, which writes out all that anyone has written to their file system. Nobody
    /// need wait for that.
    pub namespaces: Vec<OwnedFd>,
}
