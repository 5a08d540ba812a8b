//! Asking the kernel whether a file is open for writing.

use std::fs::File;
use std::os::fd::AsRawFd;

/// NFS and SMB refuse a lease whenever the server has not delegated the file, so their refusal says nothing.
const REMOTE_FILE_SYSTEMS: [u32; 3] = [libc::NFS_SUPER_MAGIC as u32, 0xff53_4d42, 0xfe53_4d42];
const F_SETSIG: i32 = 10;

/// Whether any process has `file` open or mapped for writing, which is when the kernel refuses a read lease.
///
/// `None` if it will not say: the caller neither owns the file nor is root, or the file system has no leases. `file`
/// must be open only for reading.
pub fn has_writers(file: &File) -> Option<bool> {
    let control = |command: i32, argument: i32| {
        // SAFETY: these commands take an integer, and change only the state of this open file.
        crate::check(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }.into())
    };
    // A writer who comes during the lease has its holder signalled. SIGIO would kill; SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(_) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {
            let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
            (!REMOTE_FILE_SYSTEMS.contains(&kind)).then_some(true)
        }
        Err(_) => None,
    }
}
