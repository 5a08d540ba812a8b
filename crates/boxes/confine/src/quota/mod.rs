//! Quotas: by cgroup where this user can have one, and otherwise by limits and polling.

mod gauges;
mod meter;
mod plan;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_base::{Context, Note, Result};
use cordon_sys::mount_table::{self, Mount};
use rustix::process::{Pid, Resource, Rlimit, getpriority_process, prlimit, setpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::gauges::Gauges;
use self::meter::{DiskMeter, LONGEST_PAUSE};
pub use self::plan::Quotas;
use self::plan::{Means, Rule};
use crate::Owner;
use crate::cgroup::Limit;
use crate::cgroup::{self, Parent};

/// Polling is as slow as it can be without a program filling the remaining memory in between, at this many bytes a
/// second, but never faster than this.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

const REMEDY: &str = "run it again once that is put right; `ulimit -Hn` shows the limit on open files";

fn rules_for(quotas: &Quotas, mounts: &[Mount]) -> Result<Vec<Rule>> {
    if *quotas == Quotas::default() {
        return Ok(Vec::new());
    }
    let owner = Owner::current();
    let lowest_nice = if owner.privileged { -20 } else { getpriority_process(None).unwrap_or(0) };
    let cgroup_for = |controller: &str| Parent::find(Some(controller), mounts);
    plan::plan(quotas, &Means { cgroup_for: &cgroup_for, is_root: owner.uid == 0, lowest_nice })
}

fn explain(rules: &[Rule]) -> Option<String> {
    let each: Vec<String> = rules.iter().map(|rule| format!("{} by {}", rule.option(), rule.method())).collect();
    (!each.is_empty()).then(|| format!("enforcing {}", each.join(", ")))
}

/// What to tell the user of a box that is killed because its use cannot be measured.
fn unenforceable(rule: &Rule, why: io::Error) -> String {
    format!("the box was stopped, as {} cannot be enforced: {why}\n{REMEDY}", rule.option())
}

/// Says how `quotas` would be enforced, if there are any, or why one cannot be.
pub fn explain_quotas(quotas: &Quotas) -> Result<Option<String>> {
    if *quotas == Quotas::default() {
        return Ok(None);
    }
    Ok(explain(&rules_for(quotas, &mount_table::read()?)?))
}

/// Holds one running box to its quotas.
#[derive(Default)]
pub struct Enforcer {
    rules: Vec<Rule>,
    /// Each rule's group, if it has one, and how many of its breaches have been reported.
    groups: Vec<(Rule, PathBuf, u64)>,
    gauges: Option<Gauges>,
    disk_meter: Option<DiskMeter>,
    /// What the layers held at the start. A box that is over its quota may still run, so that files can be deleted.
    disk_at_start: u64,
    next_check: Option<Instant>,
    /// Breaches that the user has yet to hear of.
    breaches: Vec<String>,
}

impl Enforcer {
    /// Makes the cgroups of the box that has this `name`, and whose layers are in `directory`. This process must have one
    /// thread, or a fork server.
    pub fn new(quotas: &Quotas, name: &str, directory: &Path, owner: &Owner, mounts: &[Mount]) -> Result<Self> {
        let mut enforcer = Self { rules: rules_for(quotas, mounts)?, ..Self::default() };
        if quotas.disk.is_some() {
            enforcer.disk_meter = Some(DiskMeter::start(owner, directory)?);
        }
        for rule in &enforcer.rules {
            let Rule::Cgroup(_, parent) = rule else { continue };
            let group = parent.make_group(name).cannot_at("make a cgroup in", &parent.path)?;
            enforcer.groups.push((rule.clone(), group, 0));
        }
        Ok(enforcer)
    }

    pub fn explanation(&self) -> Option<String> {
        explain(&self.rules)
    }

    /// Whether the CPU quota is an affinity mask.
    pub fn pins(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::Pin(_)))
    }

    /// Whether the box may have only one process or thread besides cordon's own.
    pub fn allows_one_task(&self) -> bool {
        const MOST: u32 = plan::OWN_TASKS + 1;
        self.rules.iter().any(|rule| matches!(rule, Rule::TaskLimit(MOST) | Rule::Cgroup(Limit::Pids(MOST), _)))
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.groups.iter().map(|(_, group, _)| group.clone()).collect()
    }

    /// Puts `init`, which has no child yet, under every rule.
    pub fn apply(&mut self, init: Pid, root: BorrowedFd) -> Result<()> {
        for rule in &self.rules {
            self.impose(rule, init).cannot(format_args!("enforce {} by {}", rule.option(), rule.method()))?;
        }
        if self.rules.iter().any(|rule| matches!(rule, Rule::PollMemory(_) | Rule::PollDisk(_) | Rule::TaskLimit(_))) {
            self.gauges = Some(Gauges::new(init, root).cannot("open the box's /proc")?);
            self.next_check = Some(Instant::now());
        }
        if let Some(meter) = &mut self.disk_meter {
            self.disk_at_start = meter.measure().map_err(io::Error::other).cannot("measure the box for --disk")?;
        }
        Ok(())
    }

    fn impose(&self, rule: &Rule, init: Pid) -> io::Result<()> {
        let limit =
            |resource, value| prlimit(Some(init), resource, Rlimit { current: Some(value), maximum: Some(value) });
        match *rule {
            Rule::Cgroup(limit, Parent { version, .. }) => {
                for (_, group, _) in self.groups.iter().filter(|(owner, ..)| owner == rule) {
                    limit.set(group, version)?;
                    cgroup::enter(group, init)?;
                }
            }
            Rule::Pin(count) => {
                let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
                let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
                // Each box starts somewhere else, so that they do not all share the first CPU.
                let start = init.as_raw_pid() as usize % cpus.len();
                for &cpu in cpus.iter().cycle().skip(start).take(count.min(cpus.len())) {
                    chosen.set(cpu);
                }
                sched_setaffinity(Some(init), &chosen)?;
            }
            Rule::Nice(nice) => {
                setpriority_process(Some(init), nice)?;
                limit(Resource::Nice, 0).and(limit(Resource::Rtprio, 0))?;
            }
            // The kernel counts a user's tasks in each user namespace separately.
            Rule::TaskLimit(count) => {
                let ceiling = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
                limit(Resource::Nproc, ceiling.min(count.into()))?;
            }
            Rule::PollMemory(_) | Rule::PollDisk(_) => {}
        }
        Ok(())
    }

    /// When [`Self::is_breached`] is next worth calling.
    pub fn next_check(&self) -> Option<Instant> {
        self.next_check
    }

    /// Polls, if it is time to. True if the box must be killed.
    pub fn is_breached(&mut self) -> bool {
        let began = Instant::now();
        let Some(gauges) = self.gauges.as_ref().filter(|_| self.next_check.is_some_and(|due| due <= began)) else {
            return false;
        };
        let (mut pause, mut fatal) = (LONGEST_PAUSE, None);
        for rule in &self.rules {
            match *rule {
                Rule::PollMemory(limit) => match gauges.memory(limit).map(|used| limit.checked_sub(used)) {
                    Ok(Some(room)) => pause = pause.min(Duration::from_secs_f64(room as f64 / FASTEST_GROWTH)),
                    Ok(None) => fatal = Some(rule.breach()),
                    Err(why) => fatal = Some(unenforceable(rule, why)),
                },
                Rule::PollDisk(limit) => {
                    let Some(listed) = self.disk_meter.as_mut().and_then(DiskMeter::poll) else { continue };
                    match listed.map_err(io::Error::other).and_then(|listed| Ok(listed + gauges.deleted_files()?)) {
                        Ok(used) if used > limit.max(self.disk_at_start) => fatal = Some(rule.breach()),
                        Ok(_) => {}
                        Err(why) => fatal = Some(unenforceable(rule, why)),
                    }
                }
                // The kernel enforces this one. The count only serves to name a breach.
                Rule::TaskLimit(limit)
                    if gauges.tasks().is_ok_and(|tasks| tasks >= limit.into())
                        && !self.breaches.contains(&rule.breach()) =>
                {
                    self.breaches.push(rule.breach());
                }
                _ => {}
            }
        }
        self.next_check = fatal.is_none().then(|| Instant::now() + pause.max(SHORTEST_PAUSE).max(began.elapsed() * 4));
        self.breaches.extend(fatal);
        self.next_check.is_none()
    }

    /// The breaches to report now that a command has ended with `status`.
    pub fn breaches_after(&mut self, status: u8) -> Vec<String> {
        for (rule, group, reported) in &mut self.groups {
            let Rule::Cgroup(limit, parent) = &*rule else { continue };
            match limit.breaches(group, parent.version) {
                Ok(count) if count > *reported => {
                    *reported = count;
                    self.breaches.push(rule.breach());
                }
                Ok(_) => {}
                Err(why) => self.breaches.push(format!("cannot tell whether the box reached {}: {why}", rule.option())),
            }
        }
        // A refused fork leaves no trace. But a shell exits at once, and the others are still there to be counted.
        for rule in &self.rules {
            if let (Rule::TaskLimit(limit), Some(gauges)) = (rule, &self.gauges)
                && status != 0
                && gauges.tasks().is_ok_and(|tasks| tasks + u64::from(plan::OWN_TASKS) >= u64::from(*limit))
                && !self.breaches.contains(&rule.breach())
            {
                self.breaches.push(rule.breach());
            }
        }
        std::mem::take(&mut self.breaches)
    }

    /// The last breaches, once the box's processes are gone. One that came between two polls is an error, since the
    /// command's own status does not show it.
    pub fn finish(mut self) -> Vec<Note> {
        let was_stopped = self.gauges.is_some() && self.next_check.is_none();
        let mut outcomes = Vec::from_iter(self.breaches_after(0).into_iter().map(Note::Info));
        let Some(mut meter) = self.disk_meter else { return outcomes };
        for rule in &self.rules {
            if let Rule::PollDisk(limit) = *rule
                && !was_stopped
                && self.gauges.is_some()
            {
                match meter.measure() {
                    Ok(used) if used > limit.max(self.disk_at_start) => outcomes.push(Note::Failure(rule.breach())),
                    Ok(_) => {}
                    Err(why) => {
                        outcomes.push(Note::Failure(format!(
                            "cannot tell whether the box kept to {}: {why}\n{REMEDY}",
                            rule.option()
                        )));
                    }
                }
            }
        }
        meter.stop();
        outcomes
    }
}
