//! The standard streams and the terminal of a box.

use std::io;
use std::os::fd::AsFd;

use cordon_log::schema::Subject;
use rustix::fs::fstat;

use crate::doubt::Doubt;
use crate::findings::Findings;
use crate::stream::{Claim, Stream};
use crate::terminal::Terminal;

/// The major number of the slaves of ptys.
const PTY_SLAVES: u32 = 136;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Input,
    Output,
    Error,
    Terminal,
}

const PIPES: [(Channel, Subject); 3] =
    [(Channel::Input, Subject::Input), (Channel::Output, Subject::Output), (Channel::Error, Subject::Error)];

#[derive(Debug, Default)]
pub struct Stdio {
    /// By channel, the device and inode of the box's end of each pipe, and what has passed through it.
    pipes: [(Option<(u64, u64)>, Stream); 3],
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
            self.pipes[channel as usize].0 = Some((status.st_dev, status.st_ino));
        }
        Ok(())
    }

    /// The channel that a pipe is, by its device and inode.
    pub fn pipe(&self, identity: (u64, u64)) -> Option<Channel> {
        PIPES.iter().map(|(channel, _)| *channel).find(|channel| self.pipes[*channel as usize].0 == Some(identity))
    }

    /// The device that the box's terminal is, if it has one.
    pub fn terminal(&self) -> Option<u64> {
        self.slave
    }

    /// Takes bytes that have left the box, or that are about to be offered to it as input.
    pub fn see(&mut self, channel: Channel, bytes: &[u8]) {
        match self.pipes.get_mut(channel as usize) {
            Some((_, stream)) => stream.see(bytes),
            None => self.terminal.see(bytes),
        }
    }

    pub fn typed(&mut self, keys: &[u8]) {
        self.terminal.typed(keys);
    }

    pub fn claim(&mut self, channel: Channel, claim: Claim) {
        match self.pipes.get_mut(channel as usize) {
            Some((_, stream)) => stream.claim(claim),
            None => self.terminal.claim(claim.data),
        }
    }

    pub fn doubt(&mut self, channel: Channel, doubt: Doubt) {
        match self.pipes.get_mut(channel as usize) {
            Some((_, stream)) => stream.doubt.get_or_insert(doubt),
            None => self.terminal_doubt.get_or_insert(doubt),
        };
    }

    /// Gives the verdicts that are ready. `is_busy` says whether a write to a channel is under way.
    pub fn judge(&mut self, is_busy: impl Fn(Channel) -> bool, findings: &mut Findings) {
        for ((channel, subject), (_, stream)) in PIPES.into_iter().zip(&mut self.pipes) {
            if channel != Channel::Input && !is_busy(channel) {
                stream.expect_all_claimed();
            }
            if let Some((doubt, testimony)) = stream.take_verdict() {
                findings.add(subject, doubt, testimony);
            }
        }
    }

    /// Gives the last verdicts, once the gate has closed. `doubt` holds for them all.
    pub fn finish(&mut self, doubt: Option<Doubt>, findings: &mut Findings) {
        for (_, stream) in &mut self.pipes {
            stream.doubt = stream.doubt.or(doubt);
            stream.end();
        }
        self.pipes[Channel::Input as usize].1.expect_all_seen();
        self.judge(|_| false, findings);
        if let Some(testimony) = self.terminal.unexplained() {
            findings.add(Subject::Terminal, self.terminal_doubt.or(doubt), testimony);
        }
        let [input, output, error] = self.pipes.each_ref().map(|(_, stream)| stream.seen());
        findings.totals.received += input;
        findings.totals.sent += output + error + self.terminal.shown;
    }
}
