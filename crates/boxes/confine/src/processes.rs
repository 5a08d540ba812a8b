//! A box's processes, as the host's `/proc` shows them.

use std::path::PathBuf;
use std::{fs, io};

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::process::Pid;

/// `None` if what was read from `/proc` has ended. No other failure says that.
pub(crate) fn unless_ended<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        other => other.map(Some),
    }
}

/// The paths in a directory of a process's, of which there are none once it has ended.
pub(crate) fn list(directory: impl Into<PathBuf>) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory.into()).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(unless_ended(paths)?.unwrap_or_default())
}

/// The children of all of `parent`'s threads.
fn children(parent: Pid) -> io::Result<Vec<Pid>> {
    let mut children = Vec::new();
    for thread in list(format!("/proc/{}/task", parent.as_raw_pid()))? {
        let Some(listed) = unless_ended(fs::read_to_string(thread.join("children")))? else {
            if !fs::exists("/proc/thread-self/children")? {
                return Err(io::Error::other("this kernel was built without CONFIG_PROC_CHILDREN"));
            }
            continue;
        };
        for pid in listed.split_whitespace() {
            children.extend(Pid::from_raw(pid.parse().map_err(io::Error::other)?));
        }
    }
    Ok(children)
}

/// Everything beneath `ancestor`, parents before their children.
pub fn descendants(ancestor: Pid) -> io::Result<Vec<Pid>> {
    let mut found = children(ancestor)?;
    let mut visited = 0;
    while let Some(&next) = found.get(visited) {
        found.extend(children(next)?);
        visited += 1;
    }
    Ok(found)
}

/// Whether anything beneath `ancestor` gives itself a name that begins with `stem`.
pub fn has_descendant_named(ancestor: Pid, stem: &str) -> io::Result<bool> {
    for pid in descendants(ancestor)? {
        let name = unless_ended(fs::read(format!("/proc/{}/comm", pid.as_raw_pid())))?;
        if name.is_some_and(|name| name.starts_with(stem.as_bytes())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reads `/proc/PID/stat`. `None` if the process has ended.
pub fn stat(pid: Pid) -> io::Result<Option<Stat>> {
    let Some(text) = unless_ended(fs::read(format!("/proc/{}/stat", pid.as_raw_pid())))? else { return Ok(None) };
    Stat::from_read(&text[..]).map(Some).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_imitates_other_fields_does_not_shift_them() {
        let read_own = || {
            rustix::thread::set_name(c"a) T 1\n(\xff").unwrap();
            stat(rustix::thread::gettid()).unwrap().unwrap()
        };
        let own = std::thread::spawn(read_own).join().unwrap();
        assert_eq!((own.state, own.ppid), ('R', std::os::unix::process::parent_id() as i32));
    }
}
