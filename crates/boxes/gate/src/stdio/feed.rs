//! Copying bytes into the box ahead of its reading them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, read, write};

use super::observer::Observer;

pub(super) const CHUNK: usize = 64 << 10;

/// Moves bytes into the box one step at a time, and never waits for either side.
pub(super) trait Inlet {
    /// Returns what must be ready before the next step, or `None` once it has ended.
    fn interest(&self) -> Option<PollFd<'_>>;
    /// Takes one step, on the relay's thread, once its interest is ready. A failure ends the inlet, which keeps the
    /// error.
    fn advance(&mut self);
}

/// The caller's descriptor is shared with other processes and so cannot be made non-blocking; it is read only when
/// `poll` says that it can be.
pub(super) struct Feed {
    from: OwnedFd,
    /// Closed at the end of input.
    to: Option<OwnedFd>,
    pending: Vec<u8>,
    observer: Observer,
    /// What ended it, if that was not the end of input.
    pub failure: Option<io::Error>,
}

impl Feed {
    /// `to` must be non-blocking.
    pub fn new(from: OwnedFd, to: OwnedFd, observer: Observer) -> Self {
        Self { from, to: Some(to), pending: Vec::new(), observer, failure: None }
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.from.as_fd()
    }

    /// How much it has read and not yet written.
    pub fn backlog(&self) -> usize {
        self.pending.len()
    }
}

impl Inlet for Feed {
    fn interest(&self) -> Option<PollFd<'_>> {
        let to = self.to.as_ref()?;
        Some(if self.pending.is_empty() {
            PollFd::new(&self.from, PollFlags::IN)
        } else {
            PollFd::new(to, PollFlags::OUT)
        })
    }

    fn advance(&mut self) {
        let Some(to) = &self.to else { return };
        let moved = if self.pending.is_empty() {
            self.pending.reserve(CHUNK);
            read(&self.from, rustix::buffer::spare_capacity(&mut self.pending))
                .inspect(|_| (self.observer)(&self.pending))
        } else {
            write(to, &self.pending).inspect(|&written| drop(self.pending.drain(..written)))
        };
        if !matches!(moved, Ok(1..) | Err(Errno::AGAIN | Errno::INTR)) {
            self.to = None;
            self.failure = moved.err().map(Into::into);
        }
    }
}
