//! Where a recorder or a guard attaches to a sandbox.

use std::ffi::OsString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use cordon_base::Result;
use cordon_boxfs::CopyUpHelper;
use cordon_confine::seccomp::{Filter, Rules};
use cordon_supervisor::{Outcome, TerminalFeed};
use cordon_sys::exec::PassedPipe;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};
use rustix::process::Pid;

use crate::KillSwitch;

/// Follows a command with ptrace from its first instruction. Its methods are called on the supervisor's main thread.
pub trait Tracer {
    /// The answer must be the same each time.
    fn tracing(&self) -> Tracing;

    /// What is being done to the box, for a message: "recorded", say.
    fn activity(&self) -> &'static str;

    /// Whether all output is to go by way of [`Self::route`].
    fn holds_output(&self) -> bool {
        false
    }

    /// Returns what the command gets in place of its standard output and error. A `terminal` is the master of its pty,
    /// and a pipe to the client for what that shows. After an error the command does not start.
    fn route(&mut self, streams: [OwnedFd; 2], _terminal: Option<[OwnedFd; 2]>) -> io::Result<[OwnedFd; 2]> {
        Ok(streams)
    }

    /// The same as [`Self::route`], for a pipe that the command gets besides its standard streams.
    fn route_passed(&mut self, pipe: PassedPipe) -> io::Result<PassedPipe> {
        Ok(pipe)
    }

    /// Takes a socket that gets a `copy` of all that is written to the pipe which the command reads at `number`.
    fn watch_input(&mut self, _number: RawFd, _pipe: BorrowedFd, _copy: OwnedFd) -> io::Result<()> {
        Ok(())
    }

    /// Takes charge of the command, at most once. It must return promptly, and trace on a thread of its own. After an
    /// error the command does not run.
    fn attach(&mut self, command: PendingCommand) -> Result<()>;

    /// Is called when the box's processes are gone and its network is closed, even if no command was started. It must
    /// wait for its threads.
    fn finish(self: Box<Self>) -> Outcome;
}

/// Which of a command's syscalls its tracer sees.
pub enum Tracing {
    /// The tracer applies the box's filter and calls the copy-up helper. In the kernel, the filter's verdict would outrank
    /// the tracer's own, and hide the syscall from it.
    EverySyscall,
    /// The box keeps its own filter, and the command gets these rules too.
    Only(Rules),
}

/// The process that will execute the command: single-threaded, traceable, set up, and waiting in a `read`.
/// If this is dropped without [`Self::release`], the process exits.
pub struct PendingCommand {
    /// Its id on the host.
    pub pid: Pid,
    pub argv: Vec<OsString>,
    /// The box's filter. Under [`Tracing::EverySyscall`] it is **not installed**, and the tracer must apply it.
    pub filter: Filter,
    /// Under [`Tracing::EverySyscall`], it must be shown each syscall before that runs.
    pub helper: Option<CopyUpHelper>,
    pub kill_switch: KillSwitch,
    /// Is there if the command has a terminal. Read it or drop it: the command's output waits for it.
    pub terminal: Option<TerminalFeed>,
    pub(crate) socket: OwnedFd,
}

impl PendingCommand {
    /// Lets the process go on to search `PATH` and execute the command. If it has gone, the tracer hears of that next.
    pub fn release(&self) {
        match retry_on_intr(|| rustix::io::write(&self.socket, &[0])) {
            Ok(_) | Err(Errno::PIPE) => {}
            Err(error) => {
                tracing::error!("cannot let the command start: {error}");
                self.kill_switch.kill();
            }
        }
    }
}

/// Waits for the command's process to write to `socket`, and returns its id, which the kernel translates. `None` if it
/// has failed before that.
pub(crate) fn receive_pid(socket: &OwnedFd) -> io::Result<Option<Pid>> {
    // The end of the stream comes with pid 0, which `Pid` cannot hold. So look before asking who sent it.
    if retry_on_intr(|| recv(socket, &mut [0], RecvFlags::PEEK))?.1 == 0 {
        return Ok(None);
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [io::IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmCredentials(credentials)) => Ok(Some(credentials.pid)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
