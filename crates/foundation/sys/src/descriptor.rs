//! Changing which file a descriptor names.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Makes `file` another descriptor for `to` in one step, for all who share it.
pub fn redirect(file: &File, to: &File) -> io::Result<()> {
    // SAFETY: both descriptors are open while they are borrowed, and both stay open, each with its one owner.
    crate::check(unsafe { libc::dup3(to.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) }.into()).map(drop)
}
