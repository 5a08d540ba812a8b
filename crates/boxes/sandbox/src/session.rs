//! The parent of one run's command, and the leader of its session.
//!
//! Were the command to lead its own session, its process group would be orphaned, and the kernel would ignore Ctrl-Z.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_base::{Context, Result};
use cordon_supervisor::Stdio;
use cordon_supervisor::command::{CommandReporter, Report, SendSignal};
use cordon_sys::channel::{Channel, readable};
use cordon_sys::process::{Child, fork};
use cordon_sys::signals::{Signal, SignalSet, Signals};
use rustix::fs::{Mode, OFlags};
use rustix::process::{
    Pid, WaitOptions, getpgid, ioctl_tiocsctty, kill_process, kill_process_group, setpgid, setsid, waitpid,
};
use rustix::termios::tcsetpgrp;
use rustix::thread::UnshareFlags;

use crate::exec::Spawn;

/// The first message on `socket` is a [`Spawn`]. From then on it is a command's channel.
pub fn main(socket: OwnedFd) -> u8 {
    let channel = Channel::<(), Spawn>::new(socket);
    let prepared = Session::prepare(&channel).cannot("start the command");
    let channel: CommandReporter = channel.cast();
    let last = prepared.and_then(|session| session.run(&channel)).map_or_else(Report::Failed, Report::Ended);
    channel.send(&last).map_or(1, |()| 0)
}

struct Session {
    spawn: Spawn,
    stdio: Stdio,
    tracer: Option<OwnedFd>,
    /// The leader's own descriptor of the controlling terminal.
    terminal: Option<OwnedFd>,
    children: Signals,
}

impl Session {
    /// Does all that needs no command first, since a leader is started before its command is known.
    fn prepare(channel: &Channel<(), Spawn>) -> io::Result<Self> {
        SignalSet::ALL.block();
        let children = Signals::catch(&[Signal::CHILD])?;
        rustix::thread::set_name(c"cordon-leader")?;
        setsid()?;
        let (spawn, descriptors) = channel.try_receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let descriptors = descriptors.into_iter().map(|descriptor| spawn.wiring.move_aside(descriptor));
        let mut descriptors = descriptors.collect::<io::Result<Vec<_>>>()?;
        let tracer = if spawn.is_traced { Some(descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?) } else { None };
        let stdio = Stdio::from_parts(&spawn.wiring, descriptors).ok_or(io::ErrorKind::InvalidInput)?;
        let terminal = stdio.terminal.as_ref().map(OwnedFd::try_clone).transpose()?;
        if let Some(terminal) = &terminal {
            ioctl_tiocsctty(terminal)?;
        }
        if let Ok(nice @ 1..) = rustix::process::getpriority_process(None) {
            // Where sessions are scheduled as groups, only this makes a nice value count against other sessions.
            // Elsewhere there is no such file. O_EXCL means nothing here but to keep the open from the helper, which may
            // not read this process, and would have to give up on the run's bases.
            let flags = OFlags::WRONLY | OFlags::EXCL | OFlags::CLOEXEC;
            let file = rustix::fs::open("/proc/self/autogroup", flags, Mode::empty());
            let _ = file.and_then(|file| rustix::io::write(file, nice.to_string().as_bytes()));
        }
        Ok(Self { spawn, stdio, tracer, terminal, children })
    }

    /// Returns the command's exit status.
    fn run(self, channel: &CommandReporter) -> Result<u8> {
        let unclaimed = self.terminal.as_ref().filter(|_| !self.stdio.in_foreground);
        let founder = (!self.stdio.leads_group).then(found_group).transpose().cannot("make a process group")?;
        let command = self.spawn.start(self.stdio, self.tracer, founder.as_ref().map(Child::pid))?;
        let group = founder.as_ref().unwrap_or(&command).pid();
        // A shell gives the terminal back to the group that it was started in, so then that group must last.
        if let Some(founder) = founder.filter(|_| self.terminal.is_none()) {
            founder.wait().cannot("make a process group")?;
        }
        channel.send(&Report::Started).cannot("reach the supervisor")?;
        follow(channel, &self.children, &command, group, unclaimed).cannot("follow the command")
    }
}

/// Makes a process group for the command to join, and returns its leader. That ends at once, but holds the group open until
/// it is reaped.
fn found_group() -> io::Result<Child> {
    let founder = fork(UnshareFlags::empty(), &[], || 0)?;
    setpgid(Some(founder.pid()), Some(founder.pid()))?;
    Ok(founder)
}

/// Passes signals to the command and reports on it, until it ends. It was started in the process `group`. `unclaimed` is a
/// terminal that it has yet to use.
fn follow(
    channel: &CommandReporter,
    children: &Signals,
    command: &Child,
    group: Pid,
    mut unclaimed: Option<&OwnedFd>,
) -> io::Result<u8> {
    loop {
        while children.take().is_some() {}
        if let Some((_, status)) = waitpid(Some(command.pid()), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            let Some(stop) = status.stopping_signal() else {
                let killed = status.terminating_signal().map(cordon_base::status::killed_by);
                return killed.or(status.exit_status().map(|code| code as u8)).ok_or(io::ErrorKind::InvalidData.into());
            };
            match unclaimed.take_if(|_| stop == libc::SIGTTIN || stop == libc::SIGTTOU) {
                Some(terminal) => {
                    let group = getpgid(Some(command.pid()))?;
                    // Either fails only if the command has left the session or ended.
                    let _ = tcsetpgrp(terminal, group).and(kill_process_group(group, Signal::CONT));
                    channel.send(&Report::TookTerminal)?;
                }
                None => channel.send(&Report::Paused(stop))?,
            }
        }
        if readable(&[channel.as_fd(), children.as_fd()], None)?[0] {
            let Some(SendSignal { number, to_group }) = channel.receive() else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            let Some(signal) = Signal::from_named_raw(number) else { continue };
            // Each of these fails only if nobody is left to get the signal. The next turn reports the command's end.
            if !to_group {
                let _ = kill_process(command.pid(), signal);
                continue;
            }
            let _ = kill_process_group(group, signal);
            let current = getpgid(Some(command.pid()))?;
            if current != group {
                let _ = kill_process_group(current, signal);
            }
        }
    }
}
