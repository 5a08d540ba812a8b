//! Where a machine attaches to a supervisor. Its box lends it a network and terminals, and runs nothing itself.

use std::os::fd::AsFd;
use std::time::Duration;

use cordon_base::Result;

use super::outfit::{Killer, Parting, Siren};
use crate::channel::Channel;
use crate::inside::Refusal;
use crate::inside::leader::{Order, Report};
use crate::{Launch, Stdio};

/// An operating system that takes the place of a box's processes.
pub trait Guest {
    /// Called once the network is connected. When the guest is down, for whatever reason, it must kill the box.
    fn start(&mut self, killer: Killer, siren: Siren) -> Result<()>;

    /// As [`super::Watcher::doing`], if it runs one command and cannot be joined.
    fn watched(&self) -> Option<&'static str>;

    /// As [`super::Watcher::may_restart`]. Whoever outfits it keeps its disk.
    fn may_restart(&self) -> bool;

    /// It must return promptly, and do its work on a thread of its own.
    fn launch(&mut self, launch: Launch, stdio: Stdio, is_service: bool, command: GuestCommand) -> Result<()>;

    fn set_suspended(&mut self, is_suspended: bool);

    /// `service` is the job that is running as such, if one is.
    fn snapshot(&mut self, tag: &str, service: Option<&super::Job>) -> Result<()>;

    /// Asks its processes to end, kills them after `grace`, and puts its disk away.
    fn terminate(&mut self, grace: Duration);

    /// Ends it at once, and every command with it.
    fn kill(&mut self);

    /// Called last, when the network is closed.
    fn finish(self: Box<Self>) -> Parting;
}

/// Plays the part of a command's leader. If the supervisor has gone, so has the machine, and nobody need be told.
pub struct GuestCommand(pub(super) Channel<Report, Order>);

impl GuestCommand {
    /// Waits for a signal's number, and whether it is for the whole process group. `None` after the end.
    pub fn next_signal(&self) -> Option<(i32, bool)> {
        match self.0.receive()? {
            Order::Signal { number, to_group } => Some((number, to_group)),
            Order::Launch { .. } => None,
        }
    }

    pub fn started(&self, wants_keyboard: bool) {
        let _ = self.0.send(&Report::Started);
        let _ = wants_keyboard.then(|| self.0.send(&Report::TookTerminal));
    }

    pub fn ended(&self, status: u8) {
        self.conclude(&Report::Ended(status));
    }

    /// With an explanation.
    pub fn failed(&self, status: u8, message: String) {
        self.conclude(&Report::NotStarted(Refusal { status, message }));
    }

    fn conclude(&self, report: &Report) {
        let _ = self.0.send(report);
        let _ = rustix::net::shutdown(self.0.as_fd(), rustix::net::Shutdown::Read);
    }
}
