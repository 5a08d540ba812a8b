//! The values that pass between the recorder and lockstep.

use cordon_abi::{Args, Room, Shape};
use cordon_monitor::arch::Trapped;
use cordon_tracee::Signal;

use crate::files::open_file::OpenFile;
use crate::syscall::Syscall;

/// Something that a variant has come to, and cannot do by itself.
#[derive(Clone, Copy, Debug)]
pub enum SyncPoint {
    Syscall,
    /// An instruction whose result differs from one time to the next.
    Instruction(Trapped),
    Fault(Signal),
}

/// What the leader is to do at a [`SyncPoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    /// All variants have come to the same, so the leader does it for all.
    Agreed,
    /// The leader makes this syscall for itself alone.
    Alone,
    /// The leader stays stopped, and asks again when lockstep says so.
    Wait,
    /// The leader is to rewind its syscall, and take a signal first.
    SignalFirst,
}

/// What becomes of a send that the leader's agent has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    /// The leader runs on, and the result reaches the followers among the agent's records.
    Granted,
    /// The same as [`Rendezvous::Wait`].
    Wait,
    /// The syscall must come again in the usual way.
    Refused,
}

/// When a leader may be interrupted, by a signal or by losing the turn, that is not in sync with its followers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// It may be where it stands.
    Now,
    /// The recorder is to stop it at this time, and ask again.
    RetryAt(u64),
    /// It must run on until it stops by itself.
    AtNextEvent,
}

/// A handler that the leader entered without the kernel, and in which it has stopped.
#[derive(Clone, Copy, Debug)]
pub struct OpenHandler {
    /// The signal mask that the kernel would have given it.
    pub mask: u64,
    /// It was about to return. If it has faulted, that was to ask for the kernel's help.
    pub is_returning: bool,
}

/// A syscall of the leader's.
#[derive(Clone, Copy, Debug)]
pub struct LeaderSyscall<'a> {
    pub number: u32,
    /// The arguments as the program gave them.
    pub args: Args,
    pub shape: &'a Shape,
    pub room: Room,
    /// The file that it reads or maps, if that is a regular one.
    pub source: Option<&'a OpenFile>,
    /// The same for the file that it writes.
    pub sink: Option<&'a OpenFile>,
    /// The shared object that this file is, if it is mapped.
    pub object: Option<u32>,
}

impl<'a> LeaderSyscall<'a> {
    pub(crate) fn new(syscall: &'a Syscall) -> Self {
        let Syscall { number, args, shape, room, files, .. } = syscall;
        Self {
            number: *number,
            args: *args,
            shape,
            room: *room,
            source: files.source.as_ref(),
            sink: files.sink.as_ref(),
            object: files.object,
        }
    }
}

/// What has been done to a shared object other than through a mapping.
#[derive(Clone, Copy, Debug)]
pub enum ObjectChange<'a> {
    /// The first change to an object is of this kind, and creates it.
    Resized(u64),
    Written {
        offset: u64,
        bytes: &'a [u8],
    },
}
