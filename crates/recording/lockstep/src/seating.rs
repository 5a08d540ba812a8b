//! Which processors followers use while signals break in on a computation.
//!
//! The monitor wakes all variants at once while it still has a processor itself. If there is none to spare, the kernel
//! queues two of them on one, and leaves the monitor's idle until its next tick. So the followers are kept off the
//! leader's processor until they next meet. None of this can be seen from inside, and failing at it only costs time.

use cordon_tracee::procfs;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::troupe::Troupe;
use cordon_monitor::now;

/// Between two looks at where the leader is, in microseconds. A look costs half as much as a swift signal.
const PAUSE: u64 = 10_000;

#[derive(Debug)]
pub struct Seating {
    usual: CpuSet,
    leaders: Option<usize>,
    next_look: u64,
}

impl Troupe {
    /// As all are about to go on computing.
    pub(super) fn spread_out(&mut self) {
        if self.seating.is_none() {
            let usual = sched_getaffinity(Pid::from_raw(self.followers[0].tid.0));
            self.seating = usual.ok().map(|usual| Seating { usual, leaders: None, next_look: 0 });
        }
        let has_room = |seating: &&mut Seating| seating.usual.count() as usize == self.followers.len() + 1;
        let Some(seating) = self.seating.as_mut().filter(has_room).filter(|it| it.next_look <= now()) else { return };
        seating.next_look = now() + PAUSE;
        let leaders = self.lead.and_then(|lead| procfs::last_cpu(lead.tid).ok());
        if let Some(leaders) = leaders.filter(|it| seating.leaders.replace(*it) != Some(*it)) {
            let mut others = seating.usual;
            others.unset(leaders);
            self.seat(&others);
        }
    }

    pub(super) fn sit_anywhere(&mut self) {
        if let Some(Seating { usual, leaders: Some(_), .. }) = self.seating.take() {
            self.seat(&usual);
        }
    }

    fn seat(&self, processors: &CpuSet) {
        for follower in &self.followers {
            let _ = sched_setaffinity(Pid::from_raw(follower.tid.0), processors);
        }
    }
}
