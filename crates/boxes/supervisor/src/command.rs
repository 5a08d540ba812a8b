//! What a supervisor and a workload say to each other about one command.

use cordon_base::{Diagnostic, status};
use cordon_sys::channel::Channel;
use serde::{Deserialize, Serialize};

/// The supervisor's end. If the other end closes before it has reported an end, the command counts as killed.
pub type CommandChannel = Channel<SendSignal, Report>;

/// The workload's end.
pub type CommandReporter = Channel<Report, SendSignal>;

/// The status of a command that went down with its box.
pub const KILLED: u8 = status::killed_by(libc::SIGKILL);

#[derive(Serialize, Deserialize)]
pub struct SendSignal {
    pub number: i32,
    /// Whether it is for the command's whole process group, as a terminal's signals are.
    pub to_group: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started,
    /// The command reached for the terminal, and has been given it.
    TookTerminal,
    /// The command was stopped by this signal.
    Paused(i32),
    /// The last report: the command's exit status, as a shell would give it.
    Ended(u8),
    /// The last report: the command could not be started or followed. The error's kind decides the exit status.
    Failed(Diagnostic),
}
