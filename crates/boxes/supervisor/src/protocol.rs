//! What clients and supervisors say to each other.
//!
//! A service outlives an upgrade of cordon, so the two may be of different releases. A client therefore begins with
//! [`Request::Hello`], and runs a command only under a supervisor of its own [`VERSION`]. The requests that control a box
//! from outside (`Hello`, `OpenFile`, `Stop`, `Suspend`, `Resume` and `Snapshot`) and their replies (`Hello`, `Done` and
//! `Failed`) are the same in every version, and must stay so.

use std::path::PathBuf;
use std::time::Duration;

use cordon_sys::command::CommandSpec;
use serde::{Deserialize, Serialize};

use crate::{TerminalSize, Wiring};

/// Raise it when a message changes, or when a box comes to guarantee more to the commands that join it.
pub(crate) const VERSION: u32 = 5;

/// The file in a box's directory that holds the [definition](Service::definition) of its service.
pub const SERVICE_FILE: &str = "service.json";

/// A command to run in a box.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: CommandSpec,
    pub removal: Removal,
}

/// A job that outlives its client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub job: Job,
    /// If it is to have a terminal, the size of that until a client attaches.
    pub terminal: Option<TerminalSize>,
    /// What a later client needs in order to start it again. The supervisor stores it once the command has started, so
    /// it must hold no credential.
    pub definition: serde_json::Value,
}

/// Whether to remove the box when it stops, as the run that started it asks. A box with an alarm is never removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    #[default]
    Never,
    IfUnchanged,
    Always,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Asks for the supervisor's [`VERSION`].
    Hello,
    /// Keep the box running until this client has run its command or left.
    Join,
    OpenTerminal,
    OpenFile(PathBuf),
    /// Opens an `Attachment` to the service's terminal. The client is told when the service ends.
    Attach,
    /// With it come the descriptors of a `Stdio`.
    Run(Job, Wiring),
    /// Run this as the service or, given none, just keep running until stopped.
    Serve(Option<Service>),
    Signal {
        number: i32,
        to_group: bool,
    },
    Stop {
        grace: Duration,
    },
    Suspend,
    Resume,
    /// Let the box reach these hosts too, now and in later runs.
    Allow(Vec<String>),
    Snapshot {
        tag: String,
    },
    /// Halts the box, and answers nobody else, until the client hangs up.
    HoldStill,
}

impl Request {
    /// For the log, which must hold no argument or variable of a command.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello => "hello",
            Self::Join => "join",
            Self::OpenTerminal => "open a terminal",
            Self::OpenFile(_) => "open a file",
            Self::Attach => "attach",
            Self::Run(..) => "run",
            Self::Serve(_) => "serve",
            Self::Signal { .. } => "signal",
            Self::Stop { .. } => "stop",
            Self::Suspend => "suspend",
            Self::Resume => "resume",
            Self::Allow(_) => "allow hosts",
            Self::Snapshot { .. } => "snapshot",
            Self::HoldStill => "hold still",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Hello {
        version: u32,
    },
    /// To the client that started the box: things to tell the user now, and what the box cannot see.
    Booted {
        notes: Vec<String>,
        withheld: Vec<String>,
    },
    /// With things to tell the user and, if it opened something, descriptors.
    Done(Vec<String>),
    Failed(String),
    TookTerminal,
    Paused(i32),
    /// The box is about to start again, and the client is to run its command anew.
    Restarting(Vec<String>),
    Ended(Ending),
}

/// How a run ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// The status to exit with.
    pub status: u8,
    /// Things to tell the user: why the command did not start, a quota that was breached, an alarm.
    pub notes: Vec<String>,
    pub is_alarmed: bool,
    /// Whether the box has stopped too, and is no longer locked.
    pub box_stopped: bool,
    pub box_removed: bool,
    /// How many changes the box has, if it stopped and they could be counted.
    pub changes: Option<usize>,
}
