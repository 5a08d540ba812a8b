//! Who may run. Tasks that share memory which any of them can change form a group, and take turns; groups run in
//! parallel. This is only the bookkeeping: it touches no task and reads no clock. Times are microseconds.

use std::collections::{HashMap, VecDeque};

use cordon_tracee::Tid;

use super::Stream;

const SLICE: u64 = 10_000;
const LONGEST_SLICE: u64 = 200_000;
/// A slice that will end in a landmark is at least this many times as long as the last one took to make.
const SLICE_PER_COST: u64 = 25;
/// Tasks that give the turn back sooner than this, having changed nothing, were only polling.
const POLL: u64 = 4_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub tid: Tid,
    /// The id of its process's first thread.
    pub process: Tid,
    pub stream: Stream,
}

#[derive(Debug, Default)]
pub struct Group {
    pub members: Vec<Member>,
    /// More than one only just after a merge, and while the threads of a process end together.
    pub holders: Vec<Tid>,
    pub queue: VecDeque<Tid>,
    granted: u64,
    slice: u64,
    hogs: Vec<Hog>,
    /// The time of the latest event, and the streams that had one since any other did.
    clock: u64,
    recent: Vec<Stream>,
}

/// A task that has had to be stopped by a landmark, and the latest time that it was.
#[derive(Clone, Copy, Debug)]
struct Hog {
    tid: Tid,
    stopped: u64,
    slice: u64,
    cost: u64,
    /// Another task has done something since.
    stirred: bool,
}

impl Hog {
    fn next_slice(&mut self, now: u64) -> u64 {
        let others_only_polled = !self.stirred && now - self.stopped < POLL;
        let slice = if others_only_polled { 2 * self.slice } else { self.slice * 3 / 4 };
        self.slice = slice.max(SLICE_PER_COST * self.cost).clamp(SLICE, LONGEST_SLICE);
        self.slice
    }
}

impl Group {
    pub fn is_shared(&self) -> bool {
        self.members.len() > 1
    }

    /// Whether any task would outlive this process.
    pub fn has_others_than(&self, process: Tid) -> bool {
        self.members.iter().any(|member| member.process != process)
    }

    pub fn holder_in(&self, process: Tid) -> bool {
        self.members.iter().any(|member| member.process == process && self.holders.contains(&member.tid))
    }

    /// Gives the turn to the task that has waited longest, if nobody has it.
    pub fn grant(&mut self, now: u64) -> Option<Tid> {
        let tid = self.holders.is_empty().then(|| self.queue.pop_front())??;
        self.holders.push(tid);
        self.granted = now;
        self.slice = self.hogs.iter_mut().find(|hog| hog.tid == tid).map_or(SLICE, |hog| hog.next_slice(now));
        Some(tid)
    }

    pub fn release(&mut self, tid: Tid) {
        self.holders.retain(|holder| *holder != tid);
    }

    /// From when the holder gives way at its next call, which is cheaper than a landmark.
    pub fn yield_time(&self) -> u64 {
        self.granted + SLICE / 2
    }

    /// Whether a holder that could go on should give way instead.
    pub fn must_yield(&self, now: u64) -> bool {
        self.holders.len() > 1 || !self.queue.is_empty() && now >= self.yield_time()
    }

    /// When the holder is stopped wherever it is.
    pub fn slice_end(&self) -> u64 {
        self.granted + self.slice
    }

    /// Notes that the holder needed a landmark, which took `cost` to make.
    pub fn preempted(&mut self, tid: Tid, now: u64, cost: u64) {
        self.hogs.retain(|hog| hog.tid != tid);
        self.hogs.push(Hog { tid, stopped: now, slice: self.slice, cost, stirred: false });
    }

    /// Notes that a task did more than poll.
    pub fn stir(&mut self) {
        self.hogs.iter_mut().for_each(|hog| hog.stirred = true);
    }

    /// Places an event after all the group's others: gives it a time no earlier, and the streams that it must follow.
    pub fn order(&mut self, stream: Stream, time: u64) -> (u64, Vec<Stream>) {
        self.clock = self.clock.max(time);
        let after = self.recent.iter().copied().filter(|other| *other != stream).collect();
        self.recent.clear();
        self.recent.push(stream);
        (self.clock, after)
    }
}

#[derive(Debug, Default)]
pub struct Turns {
    groups: HashMap<u64, Group>,
    group_of: HashMap<Stream, u64>,
    last_group: u64,
}

impl Turns {
    /// The group of a stream that has tasks.
    pub fn of(&mut self, stream: Stream) -> &mut Group {
        self.find(stream).expect("a stream with tasks is in a group")
    }

    pub fn find(&mut self, stream: Stream) -> Option<&mut Group> {
        self.groups.get_mut(self.group_of.get(&stream)?)
    }

    /// Adds a task to the group of `beside`, or to a new one.
    pub fn add(&mut self, member: Member, beside: Option<Stream>, now: u64) {
        let group = match beside {
            Some(stream) => self.group_of[&stream],
            None => self.open(Group { clock: now, ..Group::default() }),
        };
        self.group_of.insert(member.stream, group);
        self.of(member.stream).members.push(member);
    }

    /// Removes a task. Returns a stream by which its group can still be found, if it has other tasks.
    pub fn remove(&mut self, tid: Tid, stream: Stream) -> Option<Stream> {
        let id = *self.group_of.get(&stream)?;
        let group = self.groups.get_mut(&id)?;
        group.release(tid);
        group.queue.retain(|waiter| *waiter != tid);
        group.members.retain(|member| member.tid != tid);
        group.hogs.retain(|hog| hog.tid != tid);
        if group.members.iter().all(|member| member.stream != stream) {
            self.group_of.remove(&stream);
        }
        let left = group.members.first().map(|member| member.stream);
        if left.is_none() {
            self.groups.remove(&id);
        }
        left
    }

    /// Makes one group of two. Returns false if they were one already.
    pub fn merge(&mut self, stream: Stream, other: Stream) -> bool {
        let (id, other_id) = (self.group_of[&stream], self.group_of[&other]);
        let Some(other) = (id != other_id).then(|| self.groups.remove(&other_id)).flatten() else { return false };
        self.group_of.extend(other.members.iter().map(|member| (member.stream, id)));
        let group = self.of(stream);
        group.members.extend(other.members);
        group.holders.extend(other.holders);
        group.queue.extend(other.queue);
        group.recent.extend(other.recent);
        group.clock = group.clock.max(other.clock);
        // Whoever has the turn should give it up now.
        group.granted = 0;
        true
    }

    /// Moves the tasks of a stream to a group of their own. Returns a stream of the group that they left, if any.
    pub fn separate(&mut self, stream: Stream) -> Option<Stream> {
        let old = self.of(stream);
        let left = old.members.iter().find(|member| member.stream != stream)?.stream;
        let members: Vec<_> = old.members.extract_if(.., |member| member.stream == stream).collect();
        let moves = |tid: &Tid| members.iter().any(|member| member.tid == *tid);
        let (holders, queue);
        (holders, old.holders) = old.holders.iter().copied().partition(moves);
        (queue, old.queue) = old.queue.iter().copied().partition(moves);
        let new = Group { members, holders, queue, recent: old.recent.clone(), hogs: Vec::new(), ..*old };
        let id = self.open(new);
        self.group_of.insert(stream, id);
        Some(left)
    }

    fn open(&mut self, group: Group) -> u64 {
        self.last_group += 1;
        self.groups.insert(self.last_group, group);
        self.last_group
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Task N alone in stream N, with the turn.
    fn processes(count: u32) -> Turns {
        let mut turns = Turns::default();
        for stream in 1..=count {
            let tid = Tid(stream as i32);
            turns.add(Member { tid, process: tid, stream }, None, 0);
            turns.of(stream).queue.push_back(tid);
            assert_eq!(turns.of(stream).grant(0), Some(tid));
        }
        turns
    }

    #[test]
    fn after_a_merge_nobody_gets_the_turn_until_both_holders_give_it_up() {
        let mut turns = processes(2);
        turns.of(2).order(2, 7);
        assert!(turns.merge(1, 2) && !turns.merge(2, 1));
        let group = turns.of(1);
        group.release(Tid(1));
        group.queue.push_back(Tid(1));
        assert_eq!(group.grant(1), None);
        group.release(Tid(2));
        assert_eq!(group.grant(2), Some(Tid(1)));
        assert_eq!(group.order(1, 3), (7, vec![2]));
        assert_eq!(group.order(1, 9), (9, vec![]));
    }

    #[test]
    fn slices_lengthen_only_while_the_others_poll() {
        let mut turns = processes(1);
        let group = turns.of(1);
        let mut slice_after = |away: u64, stirred: bool| {
            let now = group.slice_end();
            group.preempted(Tid(1), now, 100);
            group.release(Tid(1));
            group.queue.push_back(Tid(1));
            if stirred {
                group.stir();
            }
            group.grant(now + away);
            group.slice
        };
        let slices =
            [(50, false), (50, false), (50, true), (50, false), (9_000, false)].map(|(a, b)| slice_after(a, b));
        assert_eq!(slices, [20_000, 40_000, 30_000, 60_000, 45_000]);
    }

    #[test]
    fn each_of_two_busy_tasks_gets_a_slice_that_pays_for_its_landmark() {
        let mut turns = processes(2);
        turns.merge(1, 2);
        let group = turns.of(1);
        for (tid, cost) in [(Tid(1), 2_000), (Tid(2), 3_000)] {
            group.preempted(tid, 0, cost);
            group.release(tid);
            group.queue.push_back(tid);
        }
        for (tid, cost) in [(Tid(1), 2_000), (Tid(2), 3_000)] {
            assert_eq!((group.grant(SLICE), group.slice), (Some(tid), SLICE_PER_COST * cost));
            group.release(tid);
        }
    }

    #[test]
    fn a_stream_that_leaves_takes_its_turn_along() {
        let mut turns = processes(2);
        turns.merge(1, 2);
        assert_eq!(turns.separate(2), Some(1));
        assert_eq!((turns.of(1).holders.clone(), turns.of(2).holders.clone()), (vec![Tid(1)], vec![Tid(2)]));
        assert_eq!(turns.remove(Tid(2), 2), None);
        assert!(turns.find(2).is_none());
    }
}
