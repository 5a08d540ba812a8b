//! Showing a witness the bytes of a stream.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

/// Is shown each byte once, in order, before that is passed on.
pub type Observer = Box<dyn FnMut(&[u8]) + Send>;

pub(super) fn nobody() -> Observer {
    Box::new(|_| ())
}

/// Returns an observer, and a socket at which another process can read all that it is shown.
pub(super) fn copier() -> io::Result<(Observer, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    let copy = move |mut bytes: &[u8]| {
        // It fails only if the reader has no use for more, and has closed its end.
        while !bytes.is_empty()
            && let Ok(sent) = retry_on_intr(|| send(&ours, bytes, SendFlags::NOSIGNAL))
        {
            bytes = &bytes[sent..];
        }
    };
    Ok((Box::new(copy), theirs.into()))
}
