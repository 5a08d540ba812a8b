//! A box's processes, as the host's `/proc` shows them.

use std::fs;

use rustix::process::Pid;

/// The children of all of `parent`'s threads.
pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<Vec<_>>().join(" ").split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Everything beneath `ancestor`, parents before their children.
pub(crate) fn descendants(ancestor: Pid) -> Vec<Pid> {
    let mut found = children(ancestor);
    let mut visited = 0;
    while let Some(&next) = found.get(visited) {
        found.extend(children(next));
        visited += 1;
    }
    found
}

/// Whether the name that a process gives itself begins with `stem`.
pub(crate) fn is_named(pid: Pid, stem: &str) -> bool {
    fs::read(format!("/proc/{}/comm", pid.as_raw_pid())).is_ok_and(|name| name.starts_with(stem.as_bytes()))
}

/// Field `number` of `/proc/PID/stat`, as proc(5) counts them, from 3 up.
pub(crate) fn stat_field(pid: Pid, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The second field is the program's name, which may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3).map(str::to_owned)
}
