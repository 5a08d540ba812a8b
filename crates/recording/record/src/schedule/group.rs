//! Tasks that take turns.

use std::collections::VecDeque;

use cordon_tracee::Tid;

use crate::ids::{Stream, TaskIds};

const SLICE: u64 = 10_000;
const LONGEST_SLICE: u64 = 200_000;
/// A slice that will end in a landmark is at least this many times as long as the last one took to make.
const SLICE_PER_COST: u64 = 25;
/// Tasks that give the turn back sooner than this, having changed nothing, were only polling.
const POLL: u64 = 4_000;

#[derive(Debug, Default)]
pub struct Group {
    members: Vec<TaskIds>,
    /// There is more than one only just after a merge, and while the threads of a process end together.
    holders: Vec<Tid>,
    queue: VecDeque<Tid>,
    /// When the turn was last granted, and for how long.
    granted: u64,
    slice: u64,
    preemptions: Vec<Preemption>,
    /// The time of the latest event, and the streams that had one since any other did.
    clock: u64,
    recent: Vec<Stream>,
    /// A member has waited for a lock with priority inheritance.
    has_had_pi_waiter: bool,
}

/// The latest time that a task had to be stopped by a landmark.
#[derive(Clone, Copy, Debug)]
struct Preemption {
    tid: Tid,
    time: u64,
    slice: u64,
    cost: u64,
    /// Some task has done more than poll since.
    has_seen_progress: bool,
    /// The task has not had the turn since.
    is_waiting: bool,
}

impl Preemption {
    fn next_slice(&mut self, now: u64) -> u64 {
        self.is_waiting = false;
        let others_only_polled = !self.has_seen_progress && now - self.time < POLL;
        let slice = if others_only_polled { 2 * self.slice } else { self.slice * 3 / 4 };
        self.slice = slice.max(SLICE_PER_COST * self.cost).clamp(SLICE, LONGEST_SLICE);
        self.slice
    }
}

impl Group {
    /// A group with no members, whose events come no earlier than `now`.
    pub(super) fn new(now: u64) -> Self {
        Self { clock: now, ..Self::default() }
    }

    pub fn members(&self) -> &[TaskIds] {
        &self.members
    }

    /// The tasks of one address space.
    pub fn members_in(&self, stream: Stream) -> impl Iterator<Item = TaskIds> {
        self.members.iter().copied().filter(move |member| member.stream == stream)
    }

    pub fn is_shared(&self) -> bool {
        self.members.len() > 1
    }

    /// Whether any task would outlive this process.
    pub fn has_others_than(&self, process: Tid) -> bool {
        self.members.iter().any(|member| member.process != process)
    }

    pub fn holders(&self) -> &[Tid] {
        &self.holders
    }

    pub fn has_holder_in(&self, process: Tid) -> bool {
        self.members.iter().any(|member| member.process == process && self.holders.contains(&member.tid))
    }

    pub fn waiters(&self) -> impl Iterator<Item = Tid> {
        self.queue.iter().copied()
    }

    pub fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Puts a task in line for the turn, unless it is already.
    pub fn enqueue(&mut self, tid: Tid) {
        if !self.queue.contains(&tid) {
            self.queue.push_back(tid);
        }
    }

    /// Gives the turn to the task that has waited longest, if nobody has it.
    pub fn grant(&mut self, now: u64) -> Option<Tid> {
        if !self.holders.is_empty() {
            return None;
        }
        let tid = self.queue.pop_front()?;
        self.holders.push(tid);
        self.granted = now;
        self.slice = self.preemptions.iter_mut().find(|it| it.tid == tid).map_or(SLICE, |it| it.next_slice(now));
        Some(tid)
    }

    /// Gives a task the turn at once, beside anyone else who has it.
    pub fn force_grant(&mut self, tid: Tid) {
        if !self.holders.contains(&tid) {
            self.queue.retain(|waiter| *waiter != tid);
            self.holders.push(tid);
        }
    }

    pub fn release(&mut self, tid: Tid) {
        self.holders.retain(|holder| *holder != tid);
    }

    /// From when the holder gives way at its next syscall, which is cheaper than a landmark.
    ///
    /// Tasks that get somewhere are owed as long as a task that spins has just had, however long that was.
    pub fn yield_time(&self) -> u64 {
        let owing = self.preemptions.iter().filter(|it| it.is_waiting && it.has_seen_progress);
        let owed =
            owing.filter(|it| !self.holders.contains(&it.tid)).map(|it| it.time + it.slice.saturating_sub(SLICE / 2));
        owed.fold(self.granted + SLICE / 2, u64::max)
    }

    /// Whether a holder that could go on should give way instead.
    pub fn must_yield(&self, now: u64) -> bool {
        self.holders.len() > 1 || self.has_waiters() && now >= self.yield_time()
    }

    /// When the holder is stopped wherever it is.
    pub fn slice_end(&self) -> u64 {
        (self.granted + self.slice).max(self.yield_time() + SLICE / 2)
    }

    /// Notes that the holder needed a landmark, which took `cost` to make.
    pub fn note_preemption(&mut self, tid: Tid, now: u64, cost: u64) {
        self.preemptions.retain(|it| it.tid != tid);
        self.preemptions.push(Preemption {
            tid,
            time: now,
            slice: self.slice,
            cost,
            has_seen_progress: false,
            is_waiting: true,
        });
    }

    /// Notes that a task did more than poll.
    pub fn note_progress(&mut self) {
        for preemption in &mut self.preemptions {
            preemption.has_seen_progress = true;
        }
    }

    pub fn note_pi_waiter(&mut self) {
        self.has_had_pi_waiter = true;
    }

    /// At least the members that wait for a lock with priority inheritance.
    pub fn possible_pi_waiters(&self) -> Vec<TaskIds> {
        if self.has_had_pi_waiter { self.members.clone() } else { Vec::new() }
    }

    /// Places an event after all the group's others: gives it a time no earlier, and the streams that it must follow.
    pub fn order(&mut self, stream: Stream, time: u64) -> (u64, Vec<Stream>) {
        self.clock = self.clock.max(time);
        let after = self.recent.iter().copied().filter(|other| *other != stream).collect();
        self.recent.clear();
        self.recent.push(stream);
        (self.clock, after)
    }

    pub(super) fn add(&mut self, task: TaskIds) {
        self.members.push(task);
    }

    pub(super) fn remove(&mut self, tid: Tid) {
        self.release(tid);
        self.queue.retain(|waiter| *waiter != tid);
        self.members.retain(|member| member.tid != tid);
        self.preemptions.retain(|it| it.tid != tid);
    }

    /// Takes in another group. The holders of both keep the turn, but should give it up at once.
    pub(super) fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        self.holders.extend(other.holders);
        self.queue.extend(other.queue);
        self.recent.extend(other.recent);
        self.clock = self.clock.max(other.clock);
        self.has_had_pi_waiter |= other.has_had_pi_waiter;
        self.granted = 0;
    }

    /// Moves the tasks of a stream to a new group, where they keep the turn or their places in line.
    pub(super) fn split_off(&mut self, stream: Stream) -> Self {
        let members = Vec::from_iter(self.members.extract_if(.., |member| member.stream == stream));
        let moves = |tid: &Tid| members.iter().any(|member| member.tid == *tid);
        let (holders, queue);
        (holders, self.holders) = self.holders.iter().copied().partition(moves);
        (queue, self.queue) = self.queue.iter().copied().partition(moves);
        Self { members, holders, queue, recent: self.recent.clone(), preemptions: Vec::new(), ..*self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tasks 1 to `count`, in line in that order.
    fn waiting(count: u32) -> Group {
        let mut group = Group::new(0);
        for task in (1..=count).map(TaskIds::numbered) {
            group.add(task);
            group.enqueue(task.tid);
        }
        group
    }

    #[test]
    fn the_turn_goes_round_in_order_and_nobody_waits_twice() {
        let mut group = waiting(3);
        group.enqueue(Tid(2));
        let order = [(); 5].map(|()| {
            let tid = group.grant(0).unwrap();
            assert_eq!(group.grant(0), None);
            group.release(tid);
            group.enqueue(tid);
            tid.0
        });
        assert_eq!(order, [1, 2, 3, 1, 2]);
    }

    #[test]
    fn a_holder_yields_after_half_a_slice_and_only_to_a_waiter() {
        let mut group = waiting(2);
        group.grant(100);
        assert!(!group.must_yield(99 + SLICE / 2) && group.must_yield(100 + SLICE / 2));
        group.remove(Tid(2));
        assert!(!group.must_yield(u64::MAX));
    }

    #[test]
    fn a_forced_grant_takes_a_task_out_of_the_line() {
        let mut group = waiting(2);
        group.grant(0);
        group.force_grant(Tid(2));
        group.force_grant(Tid(2));
        assert_eq!(group.holders(), [Tid(1), Tid(2)]);
        assert!(!group.has_waiters() && group.must_yield(0));
    }

    #[test]
    fn slices_lengthen_only_while_the_others_poll() {
        let mut group = waiting(1);
        group.grant(0);
        let slice_after = |(away, has_progress): (u64, bool)| {
            let now = group.slice_end();
            group.note_preemption(Tid(1), now, 100);
            group.release(Tid(1));
            group.enqueue(Tid(1));
            if has_progress {
                group.note_progress();
            }
            group.grant(now + away);
            group.slice
        };
        let slices = [(50, false), (50, false), (50, true), (50, false), (9_000, false)].map(slice_after);
        assert_eq!(slices, [20_000, 40_000, 30_000, 60_000, 45_000]);
    }

    #[test]
    fn a_task_that_gets_somewhere_has_as_long_as_one_that_spins() {
        let mut group = waiting(2);
        group.grant(0);
        group.slice = LONGEST_SLICE;
        group.note_preemption(Tid(1), 0, 0);
        group.release(Tid(1));
        group.enqueue(Tid(1));
        group.grant(0);
        assert!(group.must_yield(SLICE));
        group.note_progress();
        assert!(!group.must_yield(LONGEST_SLICE - SLICE) && group.slice_end() == LONGEST_SLICE);
    }

    #[test]
    fn each_of_two_busy_tasks_gets_a_slice_that_pays_for_its_landmark() {
        let mut group = waiting(2);
        let costs = [(Tid(1), 2_000), (Tid(2), 3_000)];
        for (tid, cost) in costs {
            group.grant(0);
            group.note_preemption(tid, 0, cost);
            group.release(tid);
            group.enqueue(tid);
        }
        for (tid, cost) in costs {
            assert_eq!((group.grant(SLICE), group.slice), (Some(tid), SLICE_PER_COST * cost));
            group.release(tid);
        }
    }
}
