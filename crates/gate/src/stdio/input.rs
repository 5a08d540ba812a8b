//! Bytes on their way into the box.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, write};

const CHUNK: usize = 64 << 10;

/// A copy that never blocks, one step at a time. The caller's descriptor is shared with other processes and so cannot
/// be made non-blocking; it is read only when `poll` says that it can be.
pub(super) struct Feed {
    from: OwnedFd,
    /// Closed at the end of input.
    to: Option<OwnedFd>,
    pending: Vec<u8>,
    /// The box's end of the pipe, kept only for a file, to see afterwards how much was never read.
    unread: Option<OwnedFd>,
}

impl Feed {
    /// `to` must be non-blocking.
    pub fn new(from: OwnedFd, to: OwnedFd) -> Self {
        Self { from, to: Some(to), pending: Vec::new(), unread: None }
    }

    /// A feed into a new pipe, and the end for the box to read.
    pub fn through_pipe(from: BorrowedFd) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        ioctl_fionbio(&writer, true)?;
        let unread = seek(from, SeekFrom::Current(0)).is_ok().then(|| reader.try_clone()).transpose()?.map(Into::into);
        Ok((Self { unread, ..Self::new(from.try_clone_to_owned()?, writer.into()) }, reader.into()))
    }

    /// What must be ready before the next step; nothing once the feed has ended.
    pub fn interest(&self) -> Option<PollFd<'_>> {
        let to = self.to.as_ref()?;
        Some(if self.pending.is_empty() {
            PollFd::new(&self.from, PollFlags::IN)
        } else {
            PollFd::new(to, PollFlags::OUT)
        })
    }

    pub fn advance(&mut self) {
        let Some(to) = &self.to else { return };
        let moved = if self.pending.is_empty() {
            self.pending.reserve(CHUNK);
            read(&self.from, rustix::buffer::spare_capacity(&mut self.pending))
        } else {
            write(to, &self.pending).inspect(|&written| drop(self.pending.drain(..written)))
        };
        if !matches!(moved, Ok(1..) | Err(Errno::AGAIN | Errno::INTR)) {
            self.to = None;
        }
    }

    /// Leaves a file where the command stopped reading, as `while read line; do cordon run ...; done <file` expects.
    pub fn give_back_unread(self) {
        if let Some(Ok(in_pipe)) = self.unread.as_ref().map(|pipe| ioctl_fionread(pipe.as_fd())) {
            let _ = seek(&self.from, SeekFrom::Current(-(in_pipe as i64) - self.pending.len() as i64));
        }
    }
}
