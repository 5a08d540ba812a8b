//! Sharing the few milliseconds of a box's start between two CPUs.
//!
//! The kernel often queues a new or woken task behind the one that made or woke it, with another CPU idle, and sees
//! to that only at its next tick. So tasks are placed by hand. Failing at that only costs time.

use std::sync::{Barrier, OnceLock};
use std::thread;

use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::{Deserialize, Serialize};

/// The CPUs that this process may use.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Vec<usize>", into = "Vec<usize>")]
pub struct Cpus(Option<CpuSet>);

impl From<Vec<usize>> for Cpus {
    fn from(numbers: Vec<usize>) -> Self {
        let mut set = CpuSet::new();
        for number in numbers {
            set.set(number);
        }
        Self((set.count() > 1).then_some(set))
    }
}

impl From<Cpus> for Vec<usize> {
    fn from(Cpus(set): Cpus) -> Self {
        (0..CpuSet::MAX_CPU).filter(|&number| set.is_some_and(|set| set.is_set(number))).collect()
    }
}

impl Cpus {
    pub fn allowed() -> Self {
        Self(sched_getaffinity(None).ok().filter(|allowed| allowed.count() > 1))
    }

    /// Moves a task off this thread's CPU, and leaves it free to come back.
    pub fn send_away(self, task: Pid) {
        self.keep_off(task, sched_getcpu());
        self.release(Some(task));
    }

    /// Runs `there` on a second thread meanwhile or, if none can be had, afterwards.
    pub fn side_by_side<A, B: Send>(self, here: impl FnOnce() -> A, there: impl Fn() -> B + Sync) -> (A, B) {
        let (second, parted) = (OnceLock::new(), Barrier::new(2));
        let elsewhere = || {
            second.get_or_init(gettid);
            parted.wait();
            there()
        };
        thread::scope(|scope| {
            let cpu = sched_getcpu();
            let Ok(other) = thread::Builder::new().spawn_scoped(scope, elsewhere) else { return (here(), there()) };
            self.stay_on(cpu);
            self.keep_off(*second.wait(), cpu);
            parted.wait();
            let both = (here(), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            self.release(None);
            both
        })
    }

    fn stay_on(self, cpu: usize) {
        self.place(None, |allowed| {
            allowed.clear();
            allowed.set(cpu);
        });
    }

    fn keep_off(self, task: Pid, cpu: usize) {
        self.place(Some(task), |allowed| allowed.unset(cpu));
    }

    fn release(self, task: Option<Pid>) {
        self.place(task, |_| ());
    }

    fn place(self, task: Option<Pid>, narrow: impl FnOnce(&mut CpuSet)) {
        if let Some(mut allowed) = self.0 {
            narrow(&mut allowed);
            // A task that stays where it is only runs later.
            let _ = sched_setaffinity(task, &allowed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_share_no_cpu_and_the_caller_gets_all_of_them_back() {
        let allowed = || sched_getaffinity(None).unwrap();
        let usual = allowed();
        let (here, there) = Cpus::allowed().side_by_side(allowed, allowed);
        let shared = (0..CpuSet::MAX_CPU).filter(|it| here.is_set(*it) && there.is_set(*it)).count();
        assert_eq!(shared, usize::from(usual.count() == 1));
        assert_eq!(allowed(), usual);
    }
}
