//! Those whom a supervisor serves.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_base::OrLog;
use cordon_sys::channel::Channel;

use crate::command::{CommandChannel, SendSignal};
use crate::protocol::{Ending, Reply, Request, Service};

pub type Connection = Channel<Reply, Request>;

/// A client, a command, or a client and its command.
pub struct Peer {
    pub client: Option<Connection>,
    pub role: Role,
    /// This client forked the supervisor, which shares its standard error.
    pub is_starter: bool,
}

pub enum Role {
    /// It has asked for nothing that lasts.
    Idle,
    /// It is about to run a command.
    Joined,
    Running(Run),
    /// It looks at the service's terminal.
    Attached,
    /// It is to be told this once it is known whether the box stops too.
    Ended(Ending),
    AwaitingStop,
}

pub struct Run {
    pub channel: CommandChannel,
    pub has_terminal: bool,
    pub service: Option<Box<Service>>,
}

impl Peer {
    pub fn tell(&self, reply: &Reply) {
        self.tell_with(reply, &[]);
    }

    pub fn tell_with(&self, reply: &Reply, descriptors: &[OwnedFd]) {
        if let Some(client) = &self.client {
            let descriptors: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
            if client.send_with(reply, &descriptors).or_log("answer a client").is_none() {
                // A client that is still there would wait for ever. Either way, the loop sees a hang-up next.
                client.hang_up().or_log("hang up on a client");
            }
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Role::Running(run) = &self.role { Some(run) } else { None }
    }

    /// Whether the box must keep running for it.
    pub fn uses_box(&self) -> bool {
        matches!(self.role, Role::Joined | Role::Running(_))
    }

    /// Ends the conversation. The starter's standard error goes first, or a pipe on it would never close.
    pub fn dismiss(&mut self, reply: &Reply) {
        if std::mem::take(&mut self.is_starter) {
            let null = File::options().write(true).open("/dev/null");
            null.and_then(|null| Ok(rustix::stdio::dup2_stderr(null)?)).or_log("close the client's standard error");
        }
        self.tell(reply);
        self.client = None;
    }
}

impl Run {
    pub fn signal(&self, number: i32, to_group: bool) {
        // A command that is gone shows as a hang-up in the loop.
        let _ = self.channel.send(&SendSignal { number, to_group });
    }
}
