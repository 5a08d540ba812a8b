//! Being told of resets.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::{Error, Generation, generation, sys};

/// The page raises no interrupt, so a thread looks this often.
const PERIOD: Duration = Duration::from_millis(50);

/// A descriptor that becomes readable within about 50 ms of a reset, and yields the new generation as eight bytes in
/// native order. It reaches its end if the source fails.
///
/// That is soon enough to drop sessions or renew a lease, but not to protect a nonce. A child of `fork` is not told of
/// the fork, and must make a watch of its own.
#[derive(Debug)]
pub struct Watch(UnixStream);

impl Watch {
    /// Starts a thread, which ends when the descriptor is closed.
    pub fn new() -> Result<Self, Error> {
        let seen = generation()?;
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_read_timeout(Some(PERIOD))?;
        let thread = std::thread::Builder::new().name("cordon-reset".into());
        sys::with_signals_blocked(|| thread.spawn(move || tell(theirs, seen)))?;
        Ok(Self(ours))
    }

    /// Blocks until a reset that this has not yet returned.
    pub fn wait(&mut self) -> Result<Generation, Error> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes)?;
        Ok(Generation(u64::from_ne_bytes(bytes)))
    }
}

fn tell(mut listener: UnixStream, mut seen: Generation) -> Result<(), Error> {
    loop {
        match listener.read(&mut [0; 64]) {
            Ok(0) => return Ok(()),
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Err(error)?,
            _ => {}
        }
        let now = generation()?;
        if std::mem::replace(&mut seen, now) != now {
            listener.write_all(&now.0.to_ne_bytes())?;
        }
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Watch> for OwnedFd {
    fn from(watch: Watch) -> Self {
        watch.0.into()
    }
}
