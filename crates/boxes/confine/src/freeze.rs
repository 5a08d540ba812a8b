//! Suspending a box.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use cordon_base::{Context, Diagnostic, OrLog, Result};
use procfs_core::FromRead;
use procfs_core::process::MemoryMaps;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use crate::cgroup;
use crate::processes::{descendants, stat, unless_ended};

/// A process in a slow call may take longer to freeze, and will as soon as the call ends.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(2);

/// The processes of a box, while they are suspended.
pub struct Frozen {
    how: How,
    is_paged_out: bool,
}

enum How {
    /// By the freezer of this cgroup v2, which programs cannot notice. The freezer of v1 is never used, because it
    /// holds off SIGKILL, and the box would outlive its supervisor.
    Cgroup(PathBuf),
    /// By SIGSTOP to these, parents first. What was stopped already is left out, to stay so.
    Signals(Vec<Pid>),
}

impl Frozen {
    /// Suspends everything beneath `init`: by moving it to the cgroup v2 `group` if there is one and that works, and
    /// otherwise by signals. After an error everything is still running.
    pub fn new(init: Pid, group: Option<PathBuf>) -> Result<Self> {
        let how = match group.filter(|group| freeze_cgroup(init, group).or_log("use the cgroup freezer").is_some()) {
            Some(group) => How::Cgroup(group),
            None => How::Signals(stop_all(init).map_err(|error| {
                let remedy = "it is still running: try again, or end it with `cordon stop`";
                Diagnostic::new(format_args!("cannot suspend every process of the box: {error}"), remedy)
            })?),
        };
        Ok(Self { how, is_paged_out: false })
    }

    /// Frees as much of their memory as this user may.
    pub fn page_out(&mut self, init: Pid) {
        let reclaimed = matches!(&self.how, How::Cgroup(group) if cgroup::reclaim(group));
        // The user is told if the memory was left in place.
        let advised =
            descendants(init).unwrap_or_default().into_iter().filter(|&pid| page_out(pid).unwrap_or(false)).count();
        self.is_paged_out = reclaimed || advised > 0;
    }

    pub fn explanation(&self) -> String {
        let how = if matches!(self.how, How::Cgroup(_)) { "the cgroup freezer" } else { "SIGSTOP" };
        let memory = if self.is_paged_out { "paged out as far as swap allows" } else { "left in place" };
        format!("suspended with {how}; its memory is {memory}")
    }

    pub fn thaw(&self) -> Result<()> {
        match &self.how {
            How::Cgroup(group) => fs::write(group.join("cgroup.freeze"), "0").cannot_at("thaw", group),
            How::Signals(stopped) => {
                continue_all(stopped);
                Ok(())
            }
        }
    }
}

fn freeze_cgroup(init: Pid, group: &Path) -> io::Result<()> {
    cgroup::enter(group, init)?;
    fs::write(group.join("cgroup.freeze"), "1")?;
    let is_frozen = || Ok(cgroup::counter(&group.join("cgroup.events"), "frozen")? == 1);
    let gathered = each_process(init, |pid| unless_ended(cgroup::enter(group, pid)).map(drop));
    let frozen = gathered.and_then(|()| wait_until(is_frozen));
    if frozen.is_err() {
        fs::write(group.join("cgroup.freeze"), "0").or_log("undo a freeze that has failed");
    }
    frozen
}

/// Stops every process beneath `init`, and returns those that were not stopped already. If it fails, none is left so.
fn stop_all(init: Pid) -> io::Result<Vec<Pid>> {
    let mut stopped = Vec::new();
    let outcome = each_process(init, |pid| {
        if stat(pid)?.is_none_or(|stat| stat.state == 'T') {
            return Ok(());
        }
        if unless_ended(kill_process(pid, Signal::STOP).map_err(Into::into))?.is_some() {
            stopped.push(pid);
        }
        wait_until(|| Ok(stat(pid)?.is_none_or(|stat| !['R', 'S'].contains(&stat.state))))
    });
    outcome.inspect_err(|_| continue_all(&stopped))?;
    Ok(stopped)
}

fn continue_all(stopped: &[Pid]) {
    // Children first, so that no shell wakes to find its job stopped.
    for &pid in stopped.iter().rev() {
        // What could be stopped can be continued, unless it has been killed.
        let _ = kill_process(pid, Signal::CONT);
    }
}

/// Calls `halt` once for each process beneath `init`, including those that are born meanwhile.
fn each_process(init: Pid, mut halt: impl FnMut(Pid) -> io::Result<()>) -> io::Result<()> {
    let mut seen = HashSet::new();
    loop {
        let new: Vec<Pid> = descendants(init)?.into_iter().filter(|&pid| seen.insert(pid)).collect();
        if new.is_empty() {
            return Ok(());
        }
        new.into_iter().try_for_each(&mut halt)?;
    }
}

fn wait_until(done: impl Fn() -> io::Result<bool>) -> io::Result<()> {
    let deadline = Instant::now() + FREEZE_TIMEOUT;
    while !done()? && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Says whether the kernel paged out any of the process's memory, as it will not for an ordinary user.
fn page_out(pid: Pid) -> io::Result<bool> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let text = fs::read(format!("/proc/{}/maps", pid.as_raw_pid()))?;
    let maps = MemoryMaps::from_read(String::from_utf8_lossy(&text).as_bytes()).map_err(io::Error::other)?;
    let mut is_paged_out = false;
    for map in maps {
        let range = map.address.0 as usize..map.address.1 as usize;
        is_paged_out |= cordon_sys::process::page_out(process.as_fd(), range).is_ok();
    }
    Ok(is_paged_out)
}
