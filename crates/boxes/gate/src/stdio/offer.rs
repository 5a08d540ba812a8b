//! Input from a pipe or a socket, to which nothing can be given back.
//!
//! The command is offered a copy of the first bytes that wait, and they are taken from the caller only once it has read
//! them. When it has read them all, it is offered the next.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use cordon_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags};
use rustix::io::ioctl_fionread;

use super::error::InputError;
use super::feed::{CHUNK, Inlet};
use super::observer::Observer;
use super::peek::{Peekable, enlarge};
use super::withdraw::withdraw;

/// Once a command has read this much, the pipes are enlarged, so that the writer has room to work while it reads.
const BULK: usize = 1 << 20;
const BULK_PIPE: usize = 256 << 10;
/// A shell reads a byte at a time, and to be woken for each would slow it. So beyond a few looks at one copy, and one
/// more for each so many bytes read, a look is followed by a nap.
const FREE_LOOKS: usize = 16;
const BYTES_FOR_A_LOOK: usize = 256;
const PAUSE: Duration = Duration::from_micros(250);

pub(super) struct Offer {
    source: Peekable,
    /// Closed at the end of input.
    to: Option<PipeWriter>,
    /// The box's end, to see how much is still there.
    unread: PipeReader,
    /// Tells of each read from that. `poll` would tell only when the pipe ceases to be full.
    reads: Signals,
    copy: Vec<u8>,
    /// How many bytes of the copy there are, and how many have been written to the pipe, read from it, and taken from
    /// the source.
    length: usize,
    written: usize,
    read: usize,
    taken: usize,
    looks: usize,
    /// How much has been read of all earlier copies.
    earlier: usize,
    spare: Vec<u8>,
    observer: Observer,
    failure: Option<InputError>,
}

impl Offer {
    /// `to` must be non-blocking, and this thread must be the one to advance it.
    pub fn new(source: Peekable, unread: PipeReader, to: PipeWriter, observer: Observer) -> io::Result<Self> {
        Ok(Self {
            source,
            reads: Signals::from_pipe(to.as_fd())?,
            to: Some(to),
            unread,
            copy: vec![0; CHUNK],
            length: 0,
            written: 0,
            read: 0,
            taken: 0,
            looks: 0,
            earlier: 0,
            spare: vec![0; CHUNK],
            observer,
            failure: None,
        })
    }

    fn step(&mut self) -> Result<(), InputError> {
        // The signal is taken first, so that any read from now on raises it again.
        self.reads.take();
        self.take_all_but(ioctl_fionread(&self.unread).map_err(io::Error::from)? as usize)?;
        self.looks += 1;
        if self.read == self.length {
            self.copy_next()?;
        } else if self.looks > FREE_LOOKS + self.read / BYTES_FOR_A_LOOK {
            std::thread::sleep(PAUSE);
        }
        if let Some(to) = self.to.as_mut().filter(|_| self.written < self.length) {
            self.written += to.write(&self.copy[self.written..self.length])?;
        }
        Ok(())
    }

    fn copy_next(&mut self) -> io::Result<()> {
        self.earlier += std::mem::take(&mut self.length);
        self.written = 0;
        self.read = 0;
        self.taken = 0;
        self.looks = 0;
        if self.earlier >= BULK && self.copy.len() < BULK_PIPE {
            self.source.enlarge(BULK_PIPE);
            enlarge(self.unread.as_fd(), BULK_PIPE);
            self.copy.resize(BULK_PIPE, 0);
            self.spare.resize(BULK_PIPE, 0);
        }
        self.length = self.source.peek(&mut self.copy)?;
        (self.observer)(&self.copy[..self.length]);
        if self.length == 0 {
            self.to = None;
        }
        Ok(())
    }

    /// Takes from the source what the command has read, given how much is `unread` in its pipe.
    fn take_all_but(&mut self, unread: usize) -> Result<(), InputError> {
        // The box can write to its own pipe.
        self.read = self.read.max(self.written.saturating_sub(unread));
        let end = if self.source.has_messages() && self.read > 0 { self.length } else { self.read };
        while self.taken < end {
            let expected = &self.copy[self.taken..end];
            let count = match self.source.take(&mut self.spare[..expected.len()]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                other => other?,
            };
            if count == 0 || self.spare[..count] != expected[..count] {
                return Err(InputError::Shared);
            }
            self.taken += count;
        }
        Ok(())
    }

    /// Leaves the source where the command stopped reading.
    pub fn finish(mut self) -> Result<(), InputError> {
        let unread = withdraw(&self.unread)?;
        match self.failure.take() {
            Some(failure) => Err(failure),
            None => self.take_all_but(unread),
        }
    }
}

impl Inlet for Offer {
    fn interest(&self) -> Option<PollFd<'_>> {
        let awaited = if self.read == self.length { self.source.as_fd() } else { self.reads.as_fd() };
        self.to.as_ref().map(|_| PollFd::from_borrowed_fd(awaited, PollFlags::IN))
    }

    fn advance(&mut self) {
        match self.step() {
            Ok(()) => {}
            Err(InputError::Unreadable(error))
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(failure) => {
                self.to = None;
                self.failure = Some(failure);
            }
        }
    }
}
