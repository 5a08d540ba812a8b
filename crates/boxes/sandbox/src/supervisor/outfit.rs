//! Where the rest of cordon attaches to a supervisor.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_base::Result;
use cordon_sys::process::Child;
use cordon_sys::seccomp::Instruction;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, Signal, pidfd_send_signal};

use crate::channel::Channel;
use crate::{BoxName, Helper, LockedBox, Prelude, Tracing};

/// What a box is started with beyond its own options. It is made in the supervisor's process, which must not yet
/// start a thread. The supervisor blocks SIGTERM, SIGINT and SIGHUP, and waits for no child but its own.
#[derive(Default)]
pub struct Outfit {
    /// Files to show in the box in place of the host's. They are no change unless the box writes them.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub network: Option<Connect>,
    /// Whether its network lets it reach, or be reached from, another machine.
    pub has_way_out: bool,
    /// With a watcher, the box runs one command and cannot be joined.
    pub watcher: Option<Box<dyn Watcher>>,
    pub tally: Option<Tally>,
    /// Needed by a watcher or guest that may restart.
    pub salvage: Option<Salvage>,
    /// Makes the box a machine. It has no watcher then.
    pub guest: Option<Box<dyn super::Guest>>,
    pub prelude: Option<Prelude>,
    pub onlooker: Option<Look>,
}

/// Called before any command starts.
type Look = Box<dyn FnOnce(BoxRoot, &Namespaces) -> Result<Box<dyn Onlooker>>>;

/// Something that shows a running box to the user. It is dropped once the box's processes are gone.
pub trait Onlooker {
    fn set_suspended(&self, is_suspended: bool);
}

/// A running box's files.
pub struct BoxRoot(pub(super) Arc<OwnedFd>);

impl BoxRoot {
    /// Opens a regular file to read, through no link.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat2(
            &self.0,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
        )?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
    }
}

/// Called before any command starts.
type Connect = Box<dyn FnOnce(Namespaces) -> Result<Disconnect>>;

/// Called once the box's processes are gone. Returns lines for the user.
pub(super) type Disconnect = Box<dyn FnOnce() -> Vec<String>>;

/// Counts the changes of a box that has just stopped and is to be kept.
pub(super) type Tally = fn(&LockedBox) -> Result<usize>;

/// Copies a box that is about to be rolled back for a restart, and returns the name of the copy.
pub(super) type Salvage = fn(&LockedBox) -> Result<BoxName>;

pub struct Namespaces {
    pub network: OwnedFd,
    /// `None` for a box of real root's, which has none of its own.
    pub user: Option<OwnedFd>,
}

/// Something that follows a command from its first instruction, such as a recorder or a guard.
pub trait Watcher {
    fn tracing(&self) -> Tracing;

    /// What the box is being, for a message: "recorded", say.
    fn doing(&self) -> &'static str;

    /// Whether its [`Parting`] may ask for a restart, for which the box's files must be kept as they are now.
    fn may_restart(&self) -> bool {
        false
    }

    /// Whether all output is to go by way of [`Self::route`].
    fn holds_output(&self) -> bool {
        false
    }

    /// Returns what the command gets in place of its standard output and error. A `terminal` is the master of its pty,
    /// and a pipe to the caller for what that shows.
    fn route(&mut self, streams: [OwnedFd; 2], _terminal: Option<[OwnedFd; 2]>) -> io::Result<[OwnedFd; 2]> {
        Ok(streams)
    }

    /// Takes charge of the command. It must return promptly, and do its work on a thread of its own.
    fn watch(&mut self, held: Held) -> Result<()>;

    /// Called when the box's processes are gone, and its network is closed.
    fn finish(self: Box<Self>) -> Parting;
}

/// A watcher's last word.
#[derive(Debug, Default)]
pub struct Parting {
    /// What to tell the user, with failures as errors.
    pub notes: Vec<Result<String, String>>,
    pub is_alarmed: bool,
    /// The command is to run again, on the box's files as they were.
    pub wants_restart: bool,
}

/// Tells the supervisor of an alarm while the box is still up.
pub struct Siren(pub(super) Channel<Blast, ()>);

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Blast {
    pub notes: Vec<String>,
    pub is_halted: bool,
}

impl Siren {
    /// The watcher has halted the box for good.
    pub fn sound(&self, notes: Vec<String>) {
        // If the supervisor is gone, so is the box.
        let _ = self.0.send(&Blast { notes, is_halted: true });
    }

    /// The box carries on, and its service's log should say this now.
    pub fn log(&self, note: String) {
        let _ = self.0.send(&Blast { notes: vec![note], is_halted: false });
    }
}

/// The process that will execute the command: single-threaded, traceable, set up, and waiting in a `read`.
/// If this is dropped without [`Self::release`], the process exits.
pub struct Held {
    /// On the host.
    pub pid: Pid,
    pub argv: Vec<std::ffi::OsString>,
    /// The seccomp wall, which is **not installed** under [`Tracing::EveryCall`]: the watcher must then apply it.
    pub wall: Vec<Instruction>,
    /// To be shown each call before it runs.
    pub helper: Option<Helper>,
    pub killer: Killer,
    pub siren: Option<Siren>,
    /// If the command has a terminal. Read it or drop it: the command's output waits for it.
    pub terminal: Option<super::TerminalFeed>,
    pub(super) hold: OwnedFd,
}

impl Held {
    /// Lets the process go on to search `PATH` and execute the command.
    pub fn release(&self) -> io::Result<()> {
        Ok(rustix::io::write(&self.hold, &[0]).map(drop)?)
    }
}

/// Waits for the held process to announce itself. The kernel translates its id. `None` if it failed before that.
pub(super) fn held_pid(hold: &OwnedFd) -> Option<Pid> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    // The end of the stream comes with pid 0, which `Pid` cannot hold: look before asking who sent it.
    rustix::net::recv(hold, &mut [0], RecvFlags::PEEK).ok().filter(|&(_, length)| length == 1)?;
    recvmsg(hold, &mut [io::IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty()).ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmCredentials(credentials) => Some(credentials.pid),
        _ => None,
    })
}

/// Kills every process in a box, from any thread.
#[derive(Clone, Debug)]
pub struct Killer {
    pub(super) init: Arc<Child>,
    pub(super) killed: Arc<AtomicBool>,
    pub(super) abandoned: Arc<AtomicBool>,
}

impl Killer {
    pub fn kill(&self) {
        // First, so that whoever sees a process die of this knows why.
        self.killed.store(true, Ordering::SeqCst);
        // Fails only if init has already ended.
        let _ = pidfd_send_signal(&*self.init, Signal::KILL);
    }

    pub fn is_killed(&self) -> bool {
        self.killed.load(Ordering::SeqCst)
    }

    /// Whether the box was killed because the `cordon run` that started it was.
    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::SeqCst)
    }
}
