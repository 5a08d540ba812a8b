//! Looking at what waits in a pipe or a socket without taking it. Nothing here blocks.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, fstat};
use rustix::net::sockopt::socket_type;
use rustix::net::{RecvFlags, SocketType, recv};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, splice, tee};

pub struct Peekable {
    from: OwnedFd,
    kind: Kind,
}

enum Kind {
    /// With a pipe of our own, which is empty between calls. The caller's is shared and so cannot be made
    /// non-blocking, but a move from pipe to pipe can.
    Pipe(PipeReader, PipeWriter),
    Stream,
    Messages,
}

impl Peekable {
    /// `None` if it is neither a pipe nor a socket.
    pub fn new(from: BorrowedFd) -> io::Result<Option<Self>> {
        let kind = match FileType::from_raw_mode(fstat(from)?.st_mode) {
            FileType::Fifo => io::pipe().map(|(reader, writer)| Kind::Pipe(reader, writer))?,
            FileType::Socket if socket_type(from)? == SocketType::STREAM => Kind::Stream,
            FileType::Socket => Kind::Messages,
            _ => return Ok(None),
        };
        Ok(Some(Self { from: from.try_clone_to_owned()?, kind }))
    }

    /// Whether the source keeps message boundaries, so that taking any of what was peeked at takes it all.
    pub fn has_messages(&self) -> bool {
        matches!(self.kind, Kind::Messages)
    }

    /// Makes room for `size` bytes to wait, where the kernel allows it.
    pub fn enlarge(&self, size: usize) {
        if let Kind::Pipe(own, _) = &self.kind {
            enlarge(self.as_fd(), size);
            enlarge(own.as_fd(), size);
        }
    }

    /// Copies the first bytes that wait, and returns how many, which is 0 at the end of input.
    pub fn peek(&self, into: &mut [u8]) -> io::Result<usize> {
        match &self.kind {
            Kind::Pipe(reader, writer) => collect(reader, tee(self, writer, into.len(), SpliceFlags::NONBLOCK)?, into),
            _ => Ok(recv(self, into, RecvFlags::DONTWAIT | RecvFlags::PEEK)?.0),
        }
    }

    /// Does as [`Self::peek`], and removes the bytes from the source.
    pub fn take(&self, into: &mut [u8]) -> io::Result<usize> {
        match &self.kind {
            Kind::Pipe(reader, writer) => {
                collect(reader, splice(self, None, writer, None, into.len(), SpliceFlags::NONBLOCK)?, into)
            }
            _ => Ok(recv(self, into, RecvFlags::DONTWAIT)?.0),
        }
    }
}

/// Tries to enlarge a pipe. One that stays as it is will only be slower.
pub(super) fn enlarge(pipe: BorrowedFd, size: usize) {
    if fcntl_getpipe_size(pipe).is_ok_and(|now| now < size)
        && let Err(error) = fcntl_setpipe_size(pipe, size)
    {
        tracing::debug!("cannot enlarge a pipe: {error}");
    }
}

fn collect(mut pipe: &PipeReader, length: usize, into: &mut [u8]) -> io::Result<usize> {
    pipe.read_exact(&mut into[..length]).map(|()| length)
}

impl AsFd for Peekable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.from.as_fd()
    }
}
