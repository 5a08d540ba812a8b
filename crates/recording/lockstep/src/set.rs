//! The followers of one of the leader's address spaces, and when they may run.

use std::time::Duration;

use cordon_abi::lockstep::may_lead;
use cordon_abi::nr;
use cordon_monitor::{Result, now};
use cordon_record::lockstep::{SyncPoint, TaskIds};
use cordon_tracee::{Extended, Signal, Stop, Stopped, wait_for};

use crate::activity::{Activity, Mismatch};
use crate::affinity::Affinity;
use crate::band::Band;
use crate::cpu_times::CpuTimes;
use crate::deadline::Deadline;
use crate::feed::LeaderRecord;
use crate::follower::process::Follower;
use crate::follower::{mapping, reads, signal};
use crate::handlers::Handlers;
use crate::pacing::Pacing;
use crate::placement::is_private;
use crate::request::{Request, shape_of};
use crate::sync::SyncState;
use crate::temporary_names::TemporaryNames;
use crate::timers::Timers;

#[derive(Debug)]
pub struct FollowerSet {
    /// Variants 1 and up, in order.
    pub followers: Vec<Follower>,
    pub sync: SyncState,
    pub pacing: Pacing,
    pub handlers: Handlers,
    pub timers: Timers,
    pub names: TemporaryNames,
    /// The leader has made private memory executable other than by mapping a file.
    pub generates_code: bool,
    leaders_band: Band,
    /// The leader's task that has the turn or had it last, until that ends.
    leader: Option<TaskIds>,
    /// What the leader came to last.
    leaders_point: SyncPoint,
    /// A copy of the leader's ring.
    records: Vec<u8>,
    deadline: Deadline,
    affinity: Affinity,
}

fn cpu_times(leader: Option<TaskIds>, followers: &[Follower]) -> CpuTimes {
    CpuTimes::of(leader.map(|it| it.process).into_iter().chain(followers.iter().map(Follower::tid)))
}

/// What a stopped follower is doing.
pub fn activity_of(follower: &Follower) -> Activity {
    let Some(point) = follower.thread.point else { return Activity::Computing };
    let (number, args) = follower.syscall().unwrap_or_default();
    Activity::at(point, || Request::read(number, args, &follower.memory))
}

impl FollowerSet {
    /// `blank` is the state of the vector registers in which programs and handlers start.
    pub fn new(followers: Vec<Follower>, leaders_band: Band, leader: TaskIds, blank: Extended) -> Self {
        Self {
            followers,
            sync: SyncState::AT_RENDEZVOUS,
            pacing: Pacing::default(),
            handlers: Handlers::new(blank),
            timers: Timers::default(),
            names: TemporaryNames::default(),
            generates_code: false,
            leaders_band,
            leader: Some(leader),
            leaders_point: SyncPoint::Syscall,
            records: Vec::new(),
            deadline: Deadline::default(),
            affinity: Affinity::default(),
        }
    }

    pub fn leader(&self) -> Option<TaskIds> {
        self.leader
    }

    pub fn leaders_band(&self) -> &Band {
        &self.leaders_band
    }

    pub fn leaders_point(&self) -> SyncPoint {
        self.leaders_point
    }

    /// Whether a follower can get no further until the leader comes to the recorder.
    pub fn any_waits(&self) -> bool {
        self.followers.iter().any(Follower::is_waiting)
    }

    pub fn all_wait(&self) -> bool {
        self.followers.iter().all(Follower::is_waiting)
    }

    /// Whether a follower waits at a syscall that the leader's agent could make by itself.
    pub fn any_awaits_a_read(&self) -> bool {
        let mut syscalls = self.followers.iter().filter_map(Follower::syscall);
        syscalls.any(|(number, args)| may_lead(number, &shape_of(number, &args)))
    }

    /// Takes records that the leader's agent has made.
    pub fn add_records(&mut self, records: &[u8]) {
        if !records.is_empty() {
            self.records.extend(records);
            self.pacing.leader_read();
        }
    }

    /// Whether every follower has made all the syscalls that the leader's agent has.
    pub fn has_consumed_records(&self) -> bool {
        self.followers.iter().all(|follower| follower.feed.cursor() >= self.records.len())
    }

    /// Starts every copy of the ring again. The variants must be in sync.
    pub fn empty_ring(&mut self) {
        self.records.clear();
        for follower in &mut self.followers {
            follower.feed.empty();
        }
    }

    /// The leader is about to run, from a place where the variants are in sync.
    pub fn leader_leaving(&mut self) {
        let now = now();
        self.pacing.leader_leaving(now);
        self.deadline.begin(self.handlers.depth(), now);
    }

    /// The leader has come to `point`, so the followers are to come too.
    pub fn leader_arrived(&mut self, point: SyncPoint) -> Result<()> {
        self.leaders_point = point;
        self.release()
    }

    /// All have come to the same place.
    pub fn end_waits(&mut self) {
        self.pacing.all_arrived();
        self.deadline.end_waits(self.handlers.depth());
    }

    /// All have agreed on what the leader does next.
    pub fn agreed(&mut self) {
        self.sync = SyncState::AT_RENDEZVOUS;
        self.handlers.forget_model();
        self.end_waits();
        self.affinity.restore(&self.followers);
    }

    /// All are about to resume a computation that a signal has interrupted.
    pub fn spread_over_cpus(&mut self) {
        self.affinity.spread(self.leader.map(|it| it.tid), &self.followers);
    }

    /// Lets each follower go as far as it can.
    pub fn release(&mut self) -> Result<()> {
        self.sync.release(self.all_wait());
        self.advance()
    }

    /// Does for each follower what needs no rendezvous, and resumes it if it may run.
    pub fn advance(&mut self) -> Result<()> {
        if self.leader.is_none() {
            return Ok(());
        }
        for follower in &mut self.followers {
            let (was_waiting, depth) = (follower.is_waiting(), follower.handler_depth);
            match follower.syscall() {
                Some((nr::rt_sigreturn, _)) if depth > 0 => {
                    signal::leave_handler(follower)?;
                    self.deadline.end_waits(depth);
                }
                // This does not end a wait, since it can go on for ever.
                Some((number, args)) if is_private(number, &args, &follower.image.layout) => {
                    let result = mapping::change(follower, number, &args)?;
                    follower.complete_syscall(result)?;
                }
                _ => {
                    let cursor = follower.feed.cursor();
                    reads::catch_up(follower, &self.records, &self.names)?;
                    // Nor does a syscall that it has made alone.
                    if was_waiting && !follower.is_waiting() && follower.feed.cursor() > cursor {
                        self.deadline.end_waits(depth);
                    }
                }
            }
            if !follower.is_waiting() && self.sync.are_followers_released() {
                follower.feed.send(&self.records, &follower.memory);
                follower.resume()?;
                if was_waiting {
                    self.pacing.end_variant_wait();
                }
            }
        }
        Ok(())
    }

    /// Takes a follower's stop, and leaves it stopped.
    pub fn take_stop(&mut self, stopped: Stopped, stop: Stop) -> Result<()> {
        let follower = self.followers.iter_mut().find(|follower| follower.tid() == stopped.tid());
        follower.map_or(Ok(()), |follower| follower.take_stop(stopped, stop))
    }

    /// Stops the followers wherever they are.
    pub fn halt(&mut self) -> Result<()> {
        self.sync.halt();
        for follower in self.followers.iter().filter(|it| it.is_running()) {
            follower.tid().interrupt()?;
        }
        for follower in self.followers.iter_mut().filter(|it| it.is_running()) {
            let (stopped, stop) = wait_for(follower.tid())?;
            follower.take_stop(stopped, stop)?;
        }
        Ok(())
    }

    /// Halts the followers, and returns whether all are between the same two syscalls as the leader.
    pub fn halt_level(&mut self) -> Result<bool> {
        self.halt()?;
        self.advance()?;
        let is_level =
            |it: &Follower| it.feed.cursor() == self.records.len() && it.handler_depth == self.handlers.depth();
        Ok(self.followers.iter().all(|follower| is_level(follower) && !follower.is_in_agent()))
    }

    /// Has the followers play the task that has the turn, unless they do.
    pub fn switch_to(&mut self, task: TaskIds) -> Result<()> {
        if self.leader == Some(task) {
            return Ok(());
        }
        // They are out of sync only if the task that they played was killed.
        if !std::mem::replace(&mut self.sync, SyncState::AT_RENDEZVOUS).is_in_sync() {
            self.halt()?;
            for follower in &mut self.followers {
                follower.feed.move_to(self.records.len());
                follower.handler_depth = self.handlers.depth();
            }
        }
        self.handlers.forget_task();
        let from = self.leader.replace(task).map(|from| from.inner_tid);
        self.followers.iter_mut().try_for_each(|follower| follower.switch_task(from, task.inner_tid))
    }

    /// Follows the syscall that has made `child`, and returns the set of a new address space, if there is one. `stored`
    /// is what the kernel has stored for the parent.
    pub fn spawn(&mut self, child: TaskIds, flags: u64, stored: &[u8]) -> Result<Option<Self>> {
        let mut forks = Vec::new();
        for follower in &mut self.followers {
            forks.extend(follower.spawn(child.inner_tid, flags, stored)?);
        }
        Ok((!forks.is_empty()).then(|| Self {
            records: self.records.clone(),
            handlers: self.handlers.clone(),
            names: self.names.clone(),
            generates_code: self.generates_code,
            ..Self::new(forks, self.leaders_band.clone(), child, Extended::default())
        }))
    }

    /// Ends a task in every follower, unless that has been done.
    pub fn end_task(&mut self, id: u32) {
        let is_played = self.leader.take_if(|leader| leader.inner_tid == id).is_some();
        for follower in &mut self.followers {
            follower.end_task(id, is_played);
        }
    }

    /// How much longer a signal is to wait for a rendezvous.
    pub fn signal_delay(&mut self, signal: &Signal) -> u64 {
        let is_leader_awaited = self.any_waits();
        self.pacing.signal_delay(signal.is_timer(), is_leader_awaited, || cpu_times(self.leader, &self.followers))
    }

    /// Whether a variant has waited for so long that a signal should no longer wait too.
    pub fn is_wait_long(&self) -> bool {
        self.pacing.is_variant_wait_long(|| cpu_times(self.leader, &self.followers))
    }

    /// Whether the leader's task has kept the turn for too long. Call it while another waits.
    pub fn is_turn_overdue(&mut self, window: Duration) -> bool {
        self.pacing.is_turn_overdue(window, cpu_times(self.leader, &self.followers))
    }

    /// Whether a variant has kept another waiting for too long. Call it at each tick that finds one waiting.
    pub fn is_variant_overdue(&mut self, window: Duration) -> bool {
        let clock = || cpu_times(self.leader, &self.followers);
        self.pacing.begin_variant_wait(clock);
        let waiters = self.followers.iter().filter(|it| it.is_waiting());
        let depth = waiters.map(|it| it.handler_depth).min().unwrap_or(self.handlers.depth());
        self.deadline.is_overdue(depth, now(), clock(), window)
    }

    /// The earliest point at which the variants diverge, given what the leader is doing. The followers must be stopped.
    pub fn mismatch(&self, leaders: Activity) -> Mismatch {
        let earliest = self.followers.iter().map(|follower| follower.feed.cursor()).min().unwrap_or_default();
        let leaders = match LeaderRecord::at(earliest, &self.records) {
            Some(record) => Activity::ReadAhead(Box::new(Request::recorded(&record))),
            None => leaders,
        };
        let followers =
            self.followers.iter().map(|it| if it.feed.cursor() > earliest { leaders.clone() } else { activity_of(it) });
        Mismatch { leader: self.leader, activities: [leaders.clone()].into_iter().chain(followers).collect() }
    }

    /// The mismatch of the `failed` variants, if there are any, which agreed and then could not go on for this
    /// `reason`.
    pub fn failure(&self, failed: &[usize], reason: &'static str) -> Option<Mismatch> {
        let activity = |variant| Activity::Agreed(failed.contains(&variant).then_some(reason));
        let activities = || (0..=self.followers.len()).map(activity).collect();
        (!failed.is_empty()).then(|| Mismatch { leader: self.leader, activities: activities() })
    }
}
