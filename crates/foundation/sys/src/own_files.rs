//! Access to one's own files, whatever their modes.

use std::fs;
use std::io;

use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Enters a user namespace in which the caller keeps its ids and has every capability. These count only for files that
/// have both of those ids, and all other owners now read as the overflow id. The process must have one thread.
pub fn override_own_file_modes() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: the hazard of `unshare` is a descriptor table that other threads no longer share, and this keeps it.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}
