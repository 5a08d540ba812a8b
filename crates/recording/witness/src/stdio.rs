//! The pipes that a command is started with, and its terminal.

use std::io;
use std::os::fd::{AsFd, RawFd};

use cordon_log::schema::{Subject, Testimony};
use rustix::fs::fstat;

use crate::doubt::Doubt;
use crate::findings::Findings;
use crate::stream::{Claim, Stream};
use crate::terminal::Terminal;

/// The major number of the slaves of ptys.
const PTY_SLAVES: u32 = 136;

/// A pipe is known by the descriptor at which the command gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Input(RawFd),
    Output(RawFd),
    Terminal,
}

#[derive(Debug)]
struct Pipe {
    channel: Channel,
    /// Its device and inode.
    identity: (u64, u64),
    stream: Stream,
}

#[derive(Debug, Default)]
pub struct Stdio {
    pipes: Vec<Pipe>,
    /// Which device the box's end of the terminal is.
    slave: Option<u64>,
    terminal: Terminal,
    terminal_doubt: Option<Doubt>,
}

impl Stdio {
    /// Starts to watch a channel by the box's end of its pipe, or by the master of its terminal.
    pub fn watch(&mut self, channel: Channel, end: impl AsFd) -> io::Result<()> {
        if channel == Channel::Terminal {
            let name = rustix::pty::ptsname(end, Vec::new())?;
            let number = name.to_string_lossy().rsplit('/').next().and_then(|number| number.parse().ok());
            self.slave = Some(rustix::fs::makedev(PTY_SLAVES, number.ok_or(io::ErrorKind::InvalidData)?));
        } else {
            let status = fstat(end)?;
            self.pipes.push(Pipe { channel, identity: (status.st_dev, status.st_ino), stream: Stream::default() });
        }
        Ok(())
    }

    /// The channel that a pipe is, by its device and inode.
    pub fn pipe(&self, identity: (u64, u64)) -> Option<Channel> {
        self.pipes.iter().find(|pipe| pipe.identity == identity).map(|pipe| pipe.channel)
    }

    /// `None` for the terminal.
    fn stream(&mut self, channel: Channel) -> Option<&mut Stream> {
        self.pipes.iter_mut().find(|pipe| pipe.channel == channel).map(|pipe| &mut pipe.stream)
    }

    /// The device that the box's terminal is, if it has one.
    pub fn terminal(&self) -> Option<u64> {
        self.slave
    }

    /// Takes bytes that have left the box, or that are about to be offered to it as input.
    pub fn see(&mut self, channel: Channel, bytes: &[u8]) {
        match self.stream(channel) {
            Some(stream) => stream.see(bytes),
            None => self.terminal.see(bytes),
        }
    }

    pub fn typed(&mut self, keys: &[u8]) {
        self.terminal.typed(keys);
    }

    pub fn claim(&mut self, channel: Channel, claim: Claim) {
        match self.stream(channel) {
            Some(stream) => stream.claim(claim),
            None => self.terminal.claim(claim.data),
        }
    }

    pub fn doubt(&mut self, channel: Channel, doubt: Doubt) {
        match self.stream(channel) {
            Some(stream) => stream.doubt.get_or_insert(doubt),
            None => self.terminal_doubt.get_or_insert(doubt),
        };
    }

    /// Gives the verdicts that are ready. `is_busy` says whether a write to a channel is under way.
    pub fn judge(&mut self, is_busy: impl Fn(Channel) -> bool, findings: &mut Findings) {
        for Pipe { channel, stream, .. } in &mut self.pipes {
            if matches!(channel, Channel::Output(_)) && !is_busy(*channel) {
                stream.expect_claimed(u64::MAX);
            }
            let Some((doubt, testimony)) = stream.take_verdict() else { continue };
            let (subject, name) = match *channel {
                Channel::Input(0) => (Subject::Input, String::new()),
                Channel::Output(2) => (Subject::Error, String::new()),
                Channel::Input(number) => (Subject::Input, format!("/dev/fd/{number}")),
                Channel::Output(number @ 3..) => (Subject::Output, format!("/dev/fd/{number}")),
                _ => (Subject::Output, String::new()),
            };
            findings.add(subject, doubt, Testimony { name: name.into(), ..testimony });
        }
    }

    /// Gives the last verdicts, once the gate has closed. `doubt` holds for them all.
    pub fn finish(&mut self, doubt: Option<Doubt>, findings: &mut Findings) {
        for Pipe { channel, stream, .. } in &mut self.pipes {
            stream.doubt = stream.doubt.or(doubt);
            stream.end();
            if matches!(channel, Channel::Input(_)) {
                stream.expect_all_seen();
                findings.totals.received += stream.seen();
            } else {
                findings.totals.sent += stream.seen();
            }
        }
        self.judge(|_| false, findings);
        if let Some(testimony) = self.terminal.unexplained() {
            findings.add(Subject::Terminal, self.terminal_doubt.or(doubt), testimony);
        }
        findings.totals.sent += self.terminal.shown;
    }
}
