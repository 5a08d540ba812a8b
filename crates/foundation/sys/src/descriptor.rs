//! Descriptors whose numbers matter.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// Makes `file` another descriptor for `to` in one step, for all who share it.
pub fn redirect(file: &File, to: &File) -> io::Result<()> {
    // SAFETY: both descriptors are open while they are borrowed, and both stay open, each with its one owner.
    crate::check(unsafe { libc::dup3(to.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) }.into()).map(drop)
}

/// A duplicate of the descriptor `number`, if this process was started with it. All that cordon opens closes on exec, and
/// nothing that it inherits does.
pub fn inherited(number: RawFd) -> io::Result<Option<OwnedFd>> {
    // SAFETY: the calls change no descriptor that exists, and the one that the second makes has no other owner.
    unsafe {
        if libc::fcntl(number, libc::F_GETFD) != 0 {
            return Ok(None);
        }
        let duplicate = crate::check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0).into())?;
        Ok(Some(OwnedFd::from_raw_fd(duplicate as RawFd)))
    }
}
