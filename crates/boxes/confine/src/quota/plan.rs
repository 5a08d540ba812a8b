//! Deciding how each quota is enforced.

use cordon_base::{Diagnostic, Result, Size};
use serde::{Deserialize, Serialize};

use crate::cgroup::{Limit, Parent};

/// What a box may use. Boxes are stored with this, so a field must keep its name and its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    /// In bytes.
    pub memory: Option<u64>,
    /// In CPUs; may be a fraction.
    pub cpus: Option<f64>,
    pub nice: Option<i32>,
    /// Processes and threads.
    pub pids: Option<u32>,
    /// In bytes.
    pub disk: Option<u64>,
}

/// Init and the first session leader, which do not count against the user.
pub(super) const OWN_TASKS: u32 = 2;

const LEAST_MEMORY: u64 = 4 << 20;

/// What this user can do on this machine.
pub(super) struct Means<'a> {
    pub cgroup_for: &'a dyn Fn(&str) -> Option<Parent>,
    /// The kernel exempts root from `RLIMIT_NPROC`.
    pub is_root: bool,
    pub lowest_nice: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    Cgroup(Limit, Parent),
    PollMemory(u64),
    /// To this many CPUs.
    Pin(usize),
    Nice(i32),
    TaskLimit(u32),
    PollDisk(u64),
}

pub(super) fn plan(quotas: &Quotas, means: &Means) -> Result<Vec<Rule>> {
    let by_cgroup = |limit: Limit| (means.cgroup_for)(limit.controller()).map(|parent| Rule::Cgroup(limit, parent));
    let mut rules = Vec::new();
    if let Some(bytes) = quotas.memory {
        if bytes < LEAST_MEMORY {
            return Err(Diagnostic::new(
                format_args!("no program can start within --memory {}", Size(bytes)),
                format_args!("give {} or more; a number without a unit means bytes", Size(LEAST_MEMORY)),
            ));
        }
        rules.push(by_cgroup(Limit::Memory(bytes)).unwrap_or(Rule::PollMemory(bytes)));
    }
    if let Some(cpus) = quotas.cpus {
        let pin = (cpus.fract() == 0.0).then_some(Rule::Pin(cpus as usize));
        rules.push(by_cgroup(Limit::Cpus(cpus)).or(pin).ok_or_else(|| {
            Diagnostic::new(
                format_args!("cannot enforce --cpus {cpus}: a fraction needs a cgroup with the cpu controller"),
                "give a whole number, or run under `systemd-run --user --scope -p CPUWeight=100 -p TasksMax=infinity`",
            )
        })?);
    }
    if let Some(nice) = quotas.nice {
        if nice < means.lowest_nice {
            return Err(Diagnostic::new(
                format_args!("cannot enforce --nice {nice}: only root may raise priority"),
                format_args!("give {} or more", means.lowest_nice),
            ));
        }
        rules.push(Rule::Nice(nice));
    }
    if let Some(count) = quotas.pids.map(|count| count.saturating_add(OWN_TASKS)) {
        let limit = (!means.is_root).then_some(Rule::TaskLimit(count));
        rules.push(by_cgroup(Limit::Pids(count)).or(limit).ok_or_else(|| {
            Diagnostic::new(
                "cannot enforce --pids: for root that needs a cgroup with the pids controller",
                "mount one, run under `systemd-run --scope -p TasksMax=infinity`, or run cordon as an ordinary user",
            )
        })?);
    }
    rules.extend(quotas.disk.map(Rule::PollDisk));
    Ok(rules)
}

impl Rule {
    /// The option, as the user would type it.
    pub fn option(&self) -> String {
        match *self {
            Self::Cgroup(Limit::Memory(bytes), _) | Self::PollMemory(bytes) => format!("--memory {}", Size(bytes)),
            Self::Cgroup(Limit::Cpus(cpus), _) => format!("--cpus {cpus}"),
            Self::Pin(cpus) => format!("--cpus {cpus}"),
            Self::Nice(nice) => format!("--nice {nice}"),
            Self::Cgroup(Limit::Pids(count), _) | Self::TaskLimit(count) => format!("--pids {}", count - OWN_TASKS),
            Self::PollDisk(bytes) => format!("--disk {}", Size(bytes)),
        }
    }

    pub fn method(&self) -> String {
        match self {
            Self::Cgroup(_, parent) => format!("cgroup v{}", parent.version),
            Self::PollMemory(_) | Self::PollDisk(_) => "polling".into(),
            Self::Pin(_) => "processor affinity".into(),
            Self::Nice(_) => "scheduling priority".into(),
            Self::TaskLimit(_) => "RLIMIT_NPROC".into(),
        }
    }

    /// What to tell the user when the box has run into this rule.
    pub fn breach(&self) -> String {
        let (quota, outcome) = match self {
            Self::Cgroup(Limit::Memory(_), _) => ("memory", "the kernel killed a process"),
            Self::PollMemory(_) => ("memory", "was stopped"),
            Self::PollDisk(_) => ("disk", "was stopped"),
            _ => ("process", "could not start more"),
        };
        format!(
            "the box reached its {quota} quota ({}) and {outcome}\nto allow more, run it with a larger value",
            self.option()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_CGROUP: Means = Means { cgroup_for: &|_| None, is_root: false, lowest_nice: 0 };

    #[test]
    fn without_a_cgroup_each_quota_has_another_means() {
        let quotas = Quotas { memory: Some(1 << 30), cpus: Some(2.0), nice: Some(3), pids: Some(4), disk: Some(5) };
        let expected =
            [Rule::PollMemory(1 << 30), Rule::Pin(2), Rule::Nice(3), Rule::TaskLimit(4 + OWN_TASKS), Rule::PollDisk(5)];
        assert_eq!(plan(&quotas, &NO_CGROUP).unwrap(), expected);
    }

    #[test]
    fn a_quota_that_nothing_can_enforce_is_refused() {
        let none = Quotas::default();
        assert!(plan(&Quotas { cpus: Some(0.5), ..none }, &NO_CGROUP).is_err());
        assert!(plan(&Quotas { nice: Some(-1), ..none }, &NO_CGROUP).is_err());
        assert!(plan(&Quotas { pids: Some(9), ..none }, &Means { is_root: true, ..NO_CGROUP }).is_err());
    }
}
