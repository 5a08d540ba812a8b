//! Suspending a box.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use cordon_base::{Context, Diagnostic, Result};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use super::live::LiveBox;
use super::processes::{descendants, stat_field, unless_ended};
use crate::LockedBox;
use crate::quota::cgroup;

/// A process in a slow call may take longer to freeze, and will as soon as the call ends.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Frozen {
    how: How,
    is_paged_out: bool,
}

enum How {
    /// By the freezer of this cgroup v2, which programs cannot notice. The freezer of v1 is never used, because it
    /// holds off SIGKILL, and the box would outlive its supervisor.
    Cgroup(PathBuf),
    /// By SIGSTOP to these, parents first. What was stopped already is left out, to stay so.
    Signals(Vec<Pid>),
    /// By a machine itself.
    Guest,
}

impl Frozen {
    pub fn new(live: &mut LiveBox, locked: &LockedBox) -> Result<Self> {
        if let Some(guest) = &mut live.guest {
            guest.set_suspended(true);
            return Ok(Self { how: How::Guest, is_paged_out: false });
        }
        let init = live.init.pid();
        let how = match freeze_cgroup(live, locked) {
            Some(group) => How::Cgroup(group),
            None => How::Signals(stop_all(init).map_err(|error| {
                let remedy = "it is still running: try again, or end it with `cordon stop`";
                Diagnostic::new(format_args!("cannot suspend every process of the box: {error}"), remedy)
            })?),
        };
        let reclaimed = matches!(&how, How::Cgroup(group) if cgroup::reclaim(group));
        // The user is told if the memory was left in place.
        let advised = descendants(init).unwrap_or_default().into_iter().filter(|&pid| page_out(pid).is_some()).count();
        Ok(Self { how, is_paged_out: reclaimed || advised > 0 })
    }

    pub fn explanation(&self) -> String {
        let how = if matches!(self.how, How::Cgroup(_)) { "the cgroup freezer" } else { "SIGSTOP" };
        let memory = if self.is_paged_out { "paged out as far as swap allows" } else { "left in place" };
        format!("suspended with {how}; its memory is {memory}")
    }

    pub fn thaw(&self, live: &mut LiveBox) -> Result<()> {
        match &self.how {
            How::Guest => {
                live.guest.iter_mut().for_each(|guest| guest.set_suspended(false));
                Ok(())
            }
            How::Cgroup(group) => fs::write(group.join("cgroup.freeze"), "0").cannot_at("thaw", group),
            How::Signals(stopped) => {
                continue_all(stopped);
                Ok(())
            }
        }
    }
}

/// Gathers the box in a cgroup v2, if one can be had, and freezes that.
fn freeze_cgroup(live: &mut LiveBox, locked: &LockedBox) -> Option<PathBuf> {
    let existing = live.remains.cgroups.iter().find(|group| group.join("cgroup.freeze").exists()).cloned();
    let group = existing.or_else(|| cgroup::make_for_freezing(locked.name()))?;
    if !live.remains.cgroups.contains(&group) {
        live.remains.cgroups.push(group.clone());
        live.remains.record(locked).ok()?;
    }
    cgroup::enter(&group, live.init.pid()).ok()?;
    fs::write(group.join("cgroup.freeze"), "1").ok()?;
    let gathered = each_process(live.init.pid(), |pid| unless_ended(cgroup::enter(&group, pid)).map(drop));
    let is_frozen = || Ok(cgroup::counter(&group.join("cgroup.events"), "frozen")? == 1);
    if gathered.and_then(|()| wait_until(is_frozen)).is_ok() {
        return Some(group);
    }
    // Signals are tried next. Should this fail too, the box is at least no less suspended.
    let _ = fs::write(group.join("cgroup.freeze"), "0");
    None
}

/// Stops every process beneath `init`, and returns those that were not stopped already. If it fails, none is left so.
fn stop_all(init: Pid) -> io::Result<Vec<Pid>> {
    let mut stopped = Vec::new();
    let outcome = each_process(init, |pid| {
        if stat_field(pid, 3)?.is_none_or(|state| state == "T") {
            return Ok(());
        }
        if unless_ended(kill_process(pid, Signal::STOP).map_err(Into::into))?.is_some() {
            stopped.push(pid);
        }
        wait_until(|| Ok(stat_field(pid, 3)?.is_none_or(|state| !["R", "S"].contains(&state.as_str()))))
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
    let deadline = Instant::now() + PATIENCE;
    while !done()? && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// `None` if the kernel would page out none of the process's memory, as it will not for an ordinary user.
fn page_out(pid: Pid) -> Option<()> {
    let process: OwnedFd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    let maps = fs::read(format!("/proc/{}/maps", pid.as_raw_pid())).ok()?;
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let ranges: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(range).collect();
    ranges.into_iter().map(|range| cordon_sys::process::page_out(process.as_fd(), range).ok()).fold(None, Option::or)
}
