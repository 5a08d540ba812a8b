//! A box's processes, as the host's `/proc` shows them.

use std::path::PathBuf;
use std::{fs, io};

use rustix::process::Pid;

/// `None` if what was read from `/proc` has ended. No other failure says that.
pub(crate) fn unless_ended<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        other => other.map(Some),
    }
}

/// The paths in a folder of a process's, of which there are none once it has ended.
pub(crate) fn list(folder: impl Into<PathBuf>) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder.into()).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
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
pub(crate) fn descendants(ancestor: Pid) -> io::Result<Vec<Pid>> {
    let mut found = children(ancestor)?;
    let mut visited = 0;
    while let Some(&next) = found.get(visited) {
        found.extend(children(next)?);
        visited += 1;
    }
    Ok(found)
}

/// Whether anything beneath `ancestor` gives itself a name that begins with `stem`.
pub(crate) fn has_descendant_named(ancestor: Pid, stem: &str) -> io::Result<bool> {
    for pid in descendants(ancestor)? {
        let name = unless_ended(fs::read(format!("/proc/{}/comm", pid.as_raw_pid())))?;
        if name.is_some_and(|name| name.starts_with(stem.as_bytes())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Field `number` of `/proc/PID/stat`, as proc(5) counts them, from 3 up. `None` if the process has ended.
pub(crate) fn stat_field(pid: Pid, number: usize) -> io::Result<Option<String>> {
    let Some(stat) = unless_ended(fs::read(format!("/proc/{}/stat", pid.as_raw_pid())))? else { return Ok(None) };
    // The second field is the program's name, which may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    let field = stat.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(number - 3));
    Ok(Some(field.ok_or(io::ErrorKind::InvalidData)?.to_owned()))
}
