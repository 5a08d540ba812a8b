//! Those whom a supervisor serves.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open};
use rustix::stdio::dup2_stderr;

use super::live::Leader;
use super::protocol::{Ending, Job, Reply, Request};
use crate::channel::Channel;
use crate::inside::leader::Order;

pub(super) type Caller = Channel<Reply, Request>;

/// A client, a command, or a client and its command.
pub(super) struct Peer {
    pub caller: Option<Caller>,
    pub role: Role,
    pub is_founder: bool,
}

pub(super) enum Role {
    /// Has asked for nothing that lasts.
    Visitor,
    /// Is about to run a command.
    Joined,
    Running(Run),
    /// Is to be told this when it is known whether the box stops too.
    Ended(Ending),
    AwaitingStop,
}

pub(super) struct Run {
    pub leader: Leader,
    pub has_terminal: bool,
    /// The job, if this is the service.
    pub service: Option<Box<Job>>,
}

impl Peer {
    pub fn tell(&self, reply: &Reply) {
        // A caller that is gone shows as a hang-up in the loop.
        let _ = self.caller.as_ref().map(|caller| caller.send(reply));
    }

    pub fn run(&self) -> Option<&Run> {
        if let Role::Running(run) = &self.role { Some(run) } else { None }
    }

    /// Ends the conversation. The founder's standard error goes first, or a pipe on it would never close.
    pub fn dismiss(&mut self, reply: &Reply) {
        if std::mem::take(&mut self.is_founder) {
            let _ = null().map(dup2_stderr);
        }
        self.tell(reply);
        self.caller = None;
    }
}

impl Run {
    pub fn signal(&self, number: i32, to_group: bool) {
        // A leader that is gone shows as a hang-up in the loop.
        let _ = self.leader.send(&Order::Signal { number, to_group });
    }
}

pub(super) fn null() -> io::Result<OwnedFd> {
    Ok(open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
}
