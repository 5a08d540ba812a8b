//! Which CPUs followers use while signals interrupt a computation.
//!
//! The recorder wakes all variants at once while it still has a CPU itself. If there is none to spare, the kernel
//! queues two of them on one, and leaves the recorder's idle until its next tick. So the followers are kept off the
//! leader's CPU until their next rendezvous. None of this can be seen from inside, and failing at it only costs time.

use cordon_monitor::now;
use cordon_tracee::{Tid, procfs};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::follower::process::Follower;

/// The time between two checks of where the leader is. A check costs half as much as a directly entered handler.
const PAUSE: u64 = 10_000;

#[derive(Debug, Default)]
pub struct Affinity(Option<Spread>);

#[derive(Debug)]
struct Spread {
    usual: CpuSet,
    leaders_cpu: Option<usize>,
    next_check: u64,
}

impl Affinity {
    /// Keeps the followers off the leader's CPU, if there is just one for each variant. Call it when all are about to
    /// resume a computation.
    pub fn spread(&mut self, leader: Option<Tid>, followers: &[Follower]) {
        if self.0.is_none() {
            match sched_getaffinity(Some(followers[0].tid().as_pid())) {
                Ok(usual) => self.0 = Some(Spread { usual, leaders_cpu: None, next_check: 0 }),
                Err(error) => tracing::debug!("cannot read a follower's CPUs: {error}"),
            }
        }
        let (Some(spread), Some(leader)) = (&mut self.0, leader) else { return };
        if spread.usual.count() as usize != followers.len() + 1 || now() < spread.next_check {
            return;
        }
        spread.next_check = now() + PAUSE;
        match procfs::last_cpu(leader) {
            Ok(cpu) if spread.leaders_cpu == Some(cpu) => {}
            Ok(cpu) => {
                spread.leaders_cpu = Some(cpu);
                let mut others = spread.usual;
                others.unset(cpu);
                confine(followers, &others);
            }
            Err(error) => tracing::debug!("cannot find the leader's CPU: {error}"),
        }
    }

    /// Gives the followers all their CPUs back.
    pub fn restore(&mut self, followers: &[Follower]) {
        if let Some(Spread { usual, leaders_cpu: Some(_), .. }) = self.0.take() {
            confine(followers, &usual);
        }
    }
}

fn confine(followers: &[Follower], cpus: &CpuSet) {
    for follower in followers {
        if let Err(error) = sched_setaffinity(Some(follower.tid().as_pid()), cpus) {
            tracing::debug!("cannot set a follower's CPUs: {error}");
        }
    }
}
