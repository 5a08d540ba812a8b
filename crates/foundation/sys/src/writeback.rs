//! Writing out a file's dirty pages, without the cost or the promise of a sync.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use cordon_base::OrLog;

/// Starts writing a file to disk, so that a later sync has less to wait for. That sync reports any failure.
pub fn start(file: &File) {
    write_pages(file, 0, 0, libc::SYNC_FILE_RANGE_WRITE).or_log("start writing a file to disk");
}

/// Writes out the dirty pages among `length` bytes of a file, and waits for them. Unlike a sync, it costs nothing if
/// there are none, and promises nothing about a power cut.
pub fn wait(file: &File, offset: u64, length: u64) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    write_pages(file, offset, length, flags)
}

/// A `length` of 0 reaches to the end of the file.
fn write_pages(file: &File, offset: u64, length: u64, flags: libc::c_uint) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the descriptor is open for as long as it is borrowed.
    crate::check(unsafe { libc::sync_file_range(file.as_raw_fd(), offset as i64, length as i64, flags) }.into())
        .map(drop)
}
