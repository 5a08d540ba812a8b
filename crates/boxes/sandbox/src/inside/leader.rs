//! The parent of one run's command, and the leader of its session.
//!
//! Were the command to lead its own session, its process group would be orphaned, and the kernel would ignore Ctrl-Z.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_sys::process::Child;
use cordon_sys::signals::{Signal, SignalSet, Signals};
use rustix::process::{WaitOptions, ioctl_tiocsctty, kill_process, kill_process_group, setsid, waitpid};
use rustix::termios::tcsetpgrp;
use serde::{Deserialize, Serialize};

use super::command::{self, Launch, Refusal, Stdio, Wiring};
use crate::channel::{Channel, readable};
use crate::confine::Confinement;

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The first order. With it come the descriptors of a [`Stdio`] and, in a watched box, the socket to wait on.
    Launch {
        launch: Launch,
        wiring: Wiring,
    },
    Signal {
        number: i32,
        to_group: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Started,
    NotStarted(Refusal),
    /// The command reached for the terminal, and has been given it.
    TookTerminal,
    /// The command was stopped by this signal.
    Paused(i32),
    /// The command's exit status, as a shell would give it.
    Ended(u8),
}

pub(super) fn main(socket: OwnedFd, confinement: Confinement) -> u8 {
    let channel = Channel::<Report, Order>::new(socket);
    let last = lead(&channel, confinement).unwrap_or_else(|error| Report::NotStarted(Refusal::own(error)));
    channel.send(&last).map_or(1, |()| 0)
}

fn lead(channel: &Channel<Report, Order>, confinement: Confinement) -> io::Result<Report> {
    SignalSet::ALL.block();
    let children = Signals::catch(&[Signal::CHILD])?;
    rustix::thread::set_name(c"cordon-leader")?;
    setsid()?;
    let Some((Order::Launch { launch, wiring }, mut descriptors)) = channel.receive_with() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let hold = confinement.tracing.map(|_| descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)).transpose()?;
    let stdio = Stdio::from_parts(wiring, descriptors).ok_or(io::ErrorKind::UnexpectedEof)?;
    let terminal = stdio.terminal.as_ref().map(OwnedFd::try_clone).transpose()?;
    terminal.iter().try_for_each(ioctl_tiocsctty)?;
    if let Ok(nice @ 1..) = rustix::process::getpriority_process(None) {
        // Where sessions are scheduled as groups, only this makes a nice value count against other sessions.
        let _ = std::fs::write("/proc/self/autogroup", nice.to_string());
    }
    let unclaimed = terminal.as_ref().filter(|_| !stdio.in_foreground);
    match command::start(&launch, stdio, hold, confinement)? {
        Ok(command) => {
            channel.send(&Report::Started)?;
            follow(channel, &children, &command, unclaimed).map(Report::Ended)
        }
        Err(refusal) => Ok(Report::NotStarted(refusal)),
    }
}

/// Passes signals to the command and reports on it, until it ends. `unclaimed` is a terminal that it has yet to use.
fn follow(
    channel: &Channel<Report, Order>,
    children: &Signals,
    command: &Child,
    mut unclaimed: Option<&OwnedFd>,
) -> io::Result<u8> {
    loop {
        while children.take().is_some() {}
        if let Some((_, status)) = waitpid(Some(command.pid()), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            let Some(stop) = status.stopping_signal() else {
                return Ok(
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(0) as u8,
                );
            };
            match unclaimed.take_if(|_| stop == libc::SIGTTIN || stop == libc::SIGTTOU) {
                Some(terminal) => {
                    let group = rustix::process::getpgid(Some(command.pid()))?;
                    // Either fails only if the command has left the session or ended.
                    let _ = tcsetpgrp(terminal, group).and(kill_process_group(group, Signal::CONT));
                    channel.send(&Report::TookTerminal)?;
                }
                None => channel.send(&Report::Paused(stop))?,
            }
        }
        if readable(&[channel.as_fd(), children.as_fd()], None)?[0] {
            let Some(Order::Signal { number, to_group }) = channel.receive() else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            let Some(signal) = Signal::from_named_raw(number) else { continue };
            if !to_group || kill_process_group(command.pid(), signal).is_err() {
                let _ = kill_process(command.pid(), signal);
            }
        }
    }
}
