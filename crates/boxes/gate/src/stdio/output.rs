//! Bytes on their way out of the box. Every one of them passes through [`Outlet::deliver`].

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use cordon_base::OrLog;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionbio, read, retry_on_intr};

use super::escape_filter::EscapeFilter;
use super::observer::Observer;
use super::pty::Tap;
use crate::hold::{Destination, Holdback, Inspector, Piece};

const CHUNK: usize = 64 << 10;

/// The most that a pipe can hold. What comes after that was written, by something left running, after the end.
const LARGEST_BACKLOG: usize = 1 << 20;

pub(super) enum Outlet {
    /// The caller's terminal.
    Screen(File, EscapeFilter, Option<Arc<dyn Tap>>),
    /// Any other standard output or error.
    Stream(File),
    /// A pipe to one of those, in another process.
    Held(File, Arc<dyn Inspector>, Destination, Holdback),
    /// The same, with no inspector.
    Passed(File),
}

impl Outlet {
    /// With no `bytes`, it passes on what it has kept back, if that is due or these are the last.
    fn deliver(&mut self, bytes: &mut Vec<u8>, is_last: bool, stop: &PipeReader) -> io::Result<()> {
        match self {
            Self::Screen(screen, filter, tap) => {
                let bytes = &filter.sift(bytes);
                if let Some(tap) = tap
                    && !bytes.is_empty()
                {
                    tap.shown(bytes);
                }
                // A terminal that has hung up sends SIGHUP. A command that ignores that must not block on its output.
                match write_all(screen, bytes, None) {
                    Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
                    other => other,
                }
            }
            Self::Stream(stream) => write_all(stream, bytes, None),
            Self::Passed(pipe) => write_all(pipe, bytes, Some(stop)),
            Self::Held(pipe, inspector, destination, holdback) => {
                holdback.begin(bytes, is_last);
                if bytes.is_empty()
                    || !inspector.admit(&[Piece { destination: *destination, before: holdback.before(), bytes }])
                {
                    return Ok(());
                }
                holdback.keep_partial_match(bytes, &**inspector);
                write_all(pipe, bytes, Some(stop))
            }
        }
    }

    /// Returns how long it can wait for more bytes before it must pass on those that it has kept back.
    fn timeout(&self) -> Option<Timespec> {
        let Self::Held(.., holdback) = self else { return None };
        holdback.due()?.saturating_duration_since(Instant::now()).try_into().ok()
    }
}

/// A stream that has shown nothing yet. Many never do, and need no thread.
pub(super) struct IdleStream {
    pub from: OwnedFd,
    pub outlet: Outlet,
}

impl IdleStream {
    /// Polls again, because one `poll` can report a hang-up and miss the bytes that came just before it.
    pub fn has_output(&self) -> io::Result<bool> {
        let mut waiting = [PollFd::new(&self.from, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, Some(&Timespec::default())))?;
        Ok(waiting[0].revents().contains(PollFlags::IN))
    }
}

/// Copies `from` to `outlet` on a new thread, until the box closes it, or `stop` closes and it has been drained.
pub(super) fn pump(
    from: OwnedFd,
    outlet: Outlet,
    observer: Observer,
    stop: PipeReader,
) -> io::Result<JoinHandle<io::Result<()>>> {
    ioctl_fionbio(&from, true)?;
    if let Outlet::Held(pipe, ..) | Outlet::Passed(pipe) = &outlet {
        ioctl_fionbio(pipe, true)?;
    }
    thread::Builder::new().name("output".into()).spawn(move || match copy(&from, outlet, observer, &stop) {
        // Closing `from` passes this on: the command gets its own SIGPIPE.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    })
}

/// Waits for every pump to end, and returns the first failure.
pub(super) fn join_all(pumps: Vec<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    let mut outcome = Ok(());
    for pump in pumps {
        outcome = outcome.and(pump.join().unwrap_or_else(|_| Err(io::Error::other("its thread has panicked"))));
    }
    outcome
}

fn copy(from: &OwnedFd, mut outlet: Outlet, mut observer: Observer, stop: &PipeReader) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    let mut since_stop = 0;
    while since_stop < LARGEST_BACKLOG {
        let mut waiting = [PollFd::new(from, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, outlet.timeout().as_ref()))?;
        let is_stopping = !waiting[1].revents().is_empty();
        chunk.clear();
        match read(from, rustix::buffer::spare_capacity(&mut chunk)) {
            Err(Errno::AGAIN) if !is_stopping => {}
            // A pty says EIO where a pipe says end of file.
            Ok(0) | Err(Errno::IO | Errno::AGAIN) => break,
            Ok(length) => since_stop += if is_stopping { length } else { 0 },
            Err(error) => return Err(error.into()),
        }
        observer(&chunk);
        outlet.deliver(&mut chunk, false, stop)?;
    }
    outlet.deliver(&mut Vec::new(), true, stop)
}

/// Writes it all, even to a descriptor that someone else has made non-blocking.
///
/// Given `stop`, it is a pipe, which is then enlarged to take the rest: a box must stop even if its reader has stalled.
fn write_all(to: &mut File, mut bytes: &[u8], mut stop: Option<&PipeReader>) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let mut waiting = vec![PollFd::new(to, PollFlags::OUT)];
                waiting.extend(stop.map(|stop| PollFd::new(stop, PollFlags::IN)));
                retry_on_intr(|| poll(&mut waiting, None))?;
                if stop.take_if(|_| !waiting[1].revents().is_empty()).is_some() {
                    rustix::pipe::fcntl_setpipe_size(&*to, LARGEST_BACKLOG).or_log("enlarge a pipe of held output");
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whether two streams lead to one file, so that the order of their writes matters.
pub(super) fn is_same_file(one: impl AsFd, other: impl AsFd) -> io::Result<bool> {
    let (one, other) = (fstat(one)?, fstat(other)?);
    // Two streams that are both thrown away have no order to keep.
    let is_device = FileType::from_raw_mode(one.st_mode) == FileType::CharacterDevice;
    Ok(!is_device && (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))
}
