//! Which pages of an address space have been touched.

use std::ops::Range;
use std::os::fd::AsFd;

use cordon_sys::trace::memory::{Sweep, marked};

use crate::{DirtyPages, Doing, Result, Tid, procfs};

const USER_SPACE: Range<u64> = 0..0x7fff_ffff_f000;

/// The pages that are in memory or in swap, in order.
pub fn resident_pages(tid: Tid) -> Result<Vec<Range<u64>>> {
    scan(tid, Sweep::All)?.map_or_else(|| DirtyPages::without_marks().peek(tid, USER_SPACE), Ok)
}

/// Does the same as [`resident_pages`], without the pages that are a file's or shared.
pub fn private_pages(tid: Tid) -> Result<Vec<Range<u64>>> {
    scan(tid, Sweep::AllPrivate)?.map_or_else(|| DirtyPages::without_marks().peek_private(tid, USER_SPACE), Ok)
}

/// Returns `None` before Linux 6.7, which has no marks either, so that a tracker counts every page.
fn scan(tid: Tid, sweep: Sweep) -> Result<Option<Vec<Range<u64>>>> {
    match marked(procfs::pagemap(tid)?.as_fd(), USER_SPACE, sweep) {
        Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => Ok(None),
        other => other.map(Some).doing("find a process's pages"),
    }
}
