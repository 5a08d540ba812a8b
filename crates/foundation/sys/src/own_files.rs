//! Access to one's own files, whatever their modes.
//!
//! That takes a user namespace, in which the user's other groups have no number. So a child stays outside it, to read and
//! set those.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, chownat, fstat, openat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::channel::Channel;
use crate::process::fork;

/// With a request comes a file, which is to be given this group, if any. The answer is its group then, or an errno.
type Request = Option<u32>;
type Answer = Result<u32, i32>;

struct Outside {
    own: (u32, u32),
    child: Mutex<Channel<Request, Answer>>,
}

/// It is set once this process is in the namespace, unless the user has no other group.
static OUTSIDE: OnceLock<Outside> = OnceLock::new();

/// Enters a user namespace in which the caller keeps its ids and has every capability. These count only for files that
/// have both of those ids, and all other owners now read as the overflow id. The process must have one thread.
pub fn override_own_file_modes() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let child = getgroups()?.iter().any(|group| group.as_raw() != gid).then(start_child).transpose()?;
    // SAFETY: the hazard of `unshare` is a descriptor table that other threads no longer share, and this keeps it.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    if let Some(child) = child {
        OUTSIDE.get_or_init(|| Outside { own: (uid, gid), child: Mutex::new(child) });
    }
    Ok(())
}

/// The group of an entry whose owner and group read as `seen`. It is the true one if the entry is the user's.
pub fn true_group(directory: impl AsFd, name: &OsStr, seen: (u32, u32)) -> io::Result<u32> {
    match OUTSIDE.get().filter(|outside| seen.0 == outside.own.0 && seen != outside.own) {
        Some(_) => handle(directory.as_fd(), name, None),
        None => Ok(seen.1),
    }
}

/// Moves an entry of the user's to a group. Returns false if they are not in that.
pub fn set_group(directory: impl AsFd, name: &OsStr, gid: u32) -> io::Result<bool> {
    match handle(directory.as_fd(), name, Some(gid)) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::PERM | Errno::INVAL)) => Ok(false),
        set => set.map(|_| true),
    }
}

fn handle(directory: BorrowedFd, name: &OsStr, request: Request) -> io::Result<u32> {
    let file = openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let Some(outside) = OUTSIDE.get() else { return Ok(carry_out(file.as_fd(), request)?) };
    let child = outside.child.lock();
    child.send_with(&request, &[file.as_fd()])?;
    let (answer, _) = child.try_receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    answer.map_err(io::Error::from_raw_os_error)
}

fn carry_out(file: BorrowedFd, request: Request) -> rustix::io::Result<u32> {
    if let Some(gid) = request {
        chownat(file, "", None, Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?;
    }
    Ok(fstat(file)?.st_gid)
}

/// The child ends with this process, which closes its channel.
fn start_child() -> io::Result<Channel<Request, Answer>> {
    let (channel, far) = Channel::pair()?;
    fork(UnshareFlags::empty(), &[far.as_raw_fd()], || {
        let parent = Channel::<Answer, Request>::new(far);
        while let Some((request, files)) = parent.receive_with()
            && let [file] = &files[..]
            && parent.send(&carry_out(file.as_fd(), request).map_err(Errno::raw_os_error)).is_ok()
        {}
        0
    })?;
    Ok(channel)
}
