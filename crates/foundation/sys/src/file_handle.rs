//! How overlayfs names the files beneath it: by file handle, and by inode number.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;

const MAX_HANDLE_SZ: usize = 128;

/// `struct file_handle`, with room for the longest handle.
#[repr(C)]
struct Handle {
    length: u32,
    kind: i32,
    bytes: [u8; MAX_HANDLE_SZ],
}

/// The file system's own identifier for the entry `name` of `dir`. A link is not followed.
pub fn file_handle(dir: impl AsFd, name: &OsStr) -> io::Result<Vec<u8>> {
    let name = CString::new(name.as_bytes())?;
    let mut handle = Handle { length: MAX_HANDLE_SZ as u32, kind: 0, bytes: [0; MAX_HANDLE_SZ] };
    let mut mount_id = 0i32;
    let dir = dir.as_fd().as_raw_fd();
    // SAFETY: `name` is terminated, and the kernel writes one int to `mount_id` and at most `length` bytes after the
    // header of `handle`. All three outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_name_to_handle_at, dir, name.as_ptr(), &raw mut handle, &raw mut mount_id, 0)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(handle.bytes[..handle.length as usize].to_vec()) }
}

/// Whether two numbers name one inode, where either may have come through an overlay, which numbers its layers in the
/// top bits.
pub fn same_inode(one: u64, other: u64) -> bool {
    const LAYER_BITS: u32 = 4;
    one << LAYER_BITS == other << LAYER_BITS
}
