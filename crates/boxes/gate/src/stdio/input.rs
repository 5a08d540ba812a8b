//! Input that is no terminal. What the command does not read is left for whoever reads next, as
//! `while read line; do cordon run ...; done` expects.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, OFlags, SealFlags, SeekFrom, fcntl_add_seals, fcntl_getfl, memfd_create, seek};
use rustix::io::ioctl_fionbio;

use super::error::InputError;
use super::feed::{Feed, Inlet};
use super::observer::Observer;
use super::offer::Offer;
use super::peek::Peekable;
use super::withdraw::withdraw;

pub(super) enum Input {
    Offered(Offer),
    /// A file or a device, with the box's end of the pipe.
    ReadAhead(Feed, PipeReader),
}

impl Input {
    /// Also returns what the command is to have in place of `from`. There is no input if that is not open for reading.
    pub fn new(from: BorrowedFd, observer: Observer) -> io::Result<(Option<Self>, OwnedFd)> {
        if fcntl_getfl(from)? & OFlags::RWMODE == OFlags::WRONLY {
            return Ok((None, unreadable_file()?));
        }
        let (input, inside) = match Peekable::new(from)? {
            Some(source) => {
                let (reader, writer) = pipe_into_box()?;
                (Self::Offered(Offer::new(source, reader.try_clone()?, writer, observer)?), reader.into())
            }
            None => Self::read_ahead(from.try_clone_to_owned()?, observer)?,
        };
        Ok((Some(input), inside))
    }

    /// The same for a source that has a position, or no other reader.
    pub fn read_ahead(from: OwnedFd, observer: Observer) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe_into_box()?;
        Ok((Self::ReadAhead(Feed::new(from, writer.into(), observer), reader.try_clone()?), reader.into()))
    }

    pub fn inlet(&mut self) -> &mut dyn Inlet {
        match self {
            Self::Offered(offer) => offer,
            Self::ReadAhead(feed, _) => feed,
        }
    }

    /// Leaves the caller's input where the command stopped reading.
    pub fn finish(self) -> Result<(), InputError> {
        match self {
            Self::Offered(offer) => offer.finish(),
            Self::ReadAhead(feed, pipe) => rewind(feed, &pipe),
        }
    }
}

fn pipe_into_box() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    ioctl_fionbio(&writer, true)?;
    Ok((reader, writer))
}

fn rewind(feed: Feed, pipe: &PipeReader) -> Result<(), InputError> {
    let unread = withdraw(pipe)? + feed.backlog();
    if unread == 0 {
        // A failure further on than the command has read is none of its concern.
        return feed.failure.map_or(Ok(()), |failure| Err(failure.into()));
    }
    // Some devices have no position.
    if seek(feed.source(), SeekFrom::Current(0)).is_ok() {
        seek(feed.source(), SeekFrom::Current(-(unread as i64))).map_err(|it| InputError::NotRewound(it.into()))?;
    }
    Ok(())
}

/// `nohup` leaves a command such an input on purpose: it is an error only for one that reads it.
fn unreadable_file() -> io::Result<OwnedFd> {
    let empty = memfd_create("input", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fcntl_add_seals(&empty, SealFlags::GROW | SealFlags::SEAL)?;
    Ok(File::options().write(true).open(format!("/proc/self/fd/{}", empty.as_raw_fd()))?.into())
}
