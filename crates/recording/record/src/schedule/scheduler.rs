//! All the groups, and what the driver has yet to do about them.

use std::collections::HashMap;

use cordon_tracee::Tid;

use super::group::Group;
use crate::ids::{Stream, TaskIds};

/// How long a task that has been asked to stop has to make a syscall before it is interrupted, in microseconds.
pub const STOP_GRACE: u64 = 300;

#[derive(Debug, Default)]
pub struct Scheduler {
    groups: HashMap<u64, Group>,
    group_of: HashMap<Stream, u64>,
    last_group: u64,
    /// When to look at a task again.
    timers: HashMap<Tid, u64>,
    /// Streams in whose groups the turn may have to change hands.
    to_reschedule: Vec<Stream>,
}

impl Scheduler {
    /// The group of a stream that has tasks.
    pub fn group(&mut self, stream: Stream) -> &mut Group {
        self.find_group(stream).expect("a stream with tasks is in a group")
    }

    pub fn find_group(&mut self, stream: Stream) -> Option<&mut Group> {
        self.groups.get_mut(self.group_of.get(&stream)?)
    }

    /// Adds a task to the group of the stream `beside`, or to a new one.
    pub fn add(&mut self, task: TaskIds, beside: Option<Stream>, now: u64) {
        let group = match beside {
            Some(stream) => self.group_of[&stream],
            None => self.insert(Group::new(now)),
        };
        self.group_of.insert(task.stream, group);
        self.group(task.stream).add(task);
    }

    /// Forgets a task, and passes its turn on if it had it.
    pub fn remove(&mut self, task: TaskIds) {
        self.cancel_timer(task.tid);
        let Some(&id) = self.group_of.get(&task.stream) else { return };
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.remove(task.tid);
        if group.members_in(task.stream).next().is_none() {
            self.group_of.remove(&task.stream);
        }
        if let Some(other) = group.members().first() {
            self.to_reschedule.push(other.stream);
        } else {
            self.groups.remove(&id);
        }
    }

    /// Makes one group of two. Returns false if they were one already.
    pub fn merge(&mut self, stream: Stream, other: Stream) -> bool {
        let (id, other_id) = (self.group_of[&stream], self.group_of[&other]);
        if id == other_id {
            return false;
        }
        let Some(other) = self.groups.remove(&other_id) else { return false };
        self.group_of.extend(other.members().iter().map(|member| (member.stream, id)));
        self.group(stream).absorb(other);
        true
    }

    /// Moves the tasks of a stream to a group of their own, unless they have one.
    pub fn separate(&mut self, stream: Stream) {
        let old = self.group(stream);
        let Some(left) = old.members().iter().map(|member| member.stream).find(|it| *it != stream) else { return };
        let new = old.split_off(stream);
        let id = self.insert(new);
        self.group_of.insert(stream, id);
        self.reschedule(left);
    }

    fn insert(&mut self, group: Group) -> u64 {
        self.last_group += 1;
        self.groups.insert(self.last_group, group);
        self.last_group
    }

    /// Puts a parked task in line for the turn.
    pub fn enqueue(&mut self, task: TaskIds) {
        self.group(task.stream).enqueue(task.tid);
        self.reschedule(task.stream);
    }

    /// Has the driver see whether the turn must change hands in a stream's group.
    pub fn reschedule(&mut self, stream: Stream) {
        self.to_reschedule.push(stream);
    }

    pub fn next_to_reschedule(&mut self) -> Option<Stream> {
        self.to_reschedule.pop()
    }

    /// Has the driver look at a task at `time`, or earlier if its timer is already set for then.
    pub fn set_timer(&mut self, tid: Tid, time: u64) {
        self.timers.entry(tid).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }

    /// The same, but a timer that is set stays as it is.
    pub fn set_timer_if_unset(&mut self, tid: Tid, time: u64) {
        self.timers.entry(tid).or_insert(time);
    }

    pub fn cancel_timer(&mut self, tid: Tid) {
        self.timers.remove(&tid);
    }

    pub fn next_timer(&self) -> Option<u64> {
        self.timers.values().copied().min()
    }

    /// Clears the timers that have expired, and returns their tasks.
    pub fn take_expired(&mut self, now: u64) -> Vec<Tid> {
        self.timers.extract_if(|_, due| *due <= now).map(|(tid, _)| tid).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Task N alone in stream N, with the turn.
    fn processes(count: u32) -> Scheduler {
        let mut scheduler = Scheduler::default();
        for task in (1..=count).map(TaskIds::numbered) {
            scheduler.add(task, None, 0);
            scheduler.enqueue(task);
            assert_eq!(scheduler.next_to_reschedule(), Some(task.stream));
            assert_eq!(scheduler.group(task.stream).grant(0), Some(task.tid));
        }
        scheduler
    }

    #[test]
    fn after_a_merge_nobody_gets_the_turn_until_both_holders_give_it_up() {
        let mut scheduler = processes(2);
        scheduler.group(2).order(2, 7);
        assert!(scheduler.merge(1, 2) && !scheduler.merge(2, 1));
        let group = scheduler.group(1);
        group.release(Tid(1));
        group.enqueue(Tid(1));
        assert_eq!(group.grant(1), None);
        group.release(Tid(2));
        assert_eq!(group.grant(2), Some(Tid(1)));
        assert_eq!(group.order(1, 3), (7, vec![2]));
        assert_eq!(group.order(1, 9), (9, vec![]));
    }

    #[test]
    fn a_stream_that_leaves_takes_its_turn_along() {
        let mut scheduler = processes(2);
        scheduler.merge(1, 2);
        scheduler.separate(2);
        assert_eq!(scheduler.next_to_reschedule(), Some(1));
        assert_eq!(scheduler.group(1).holders(), [Tid(1)]);
        assert_eq!(scheduler.group(2).holders(), [Tid(2)]);
        scheduler.remove(TaskIds::numbered(2));
        assert!(scheduler.find_group(2).is_none() && scheduler.next_to_reschedule().is_none());
    }

    #[test]
    fn the_end_of_a_holder_passes_the_turn_on_and_cancels_its_timer() {
        let mut scheduler = processes(1);
        scheduler.add(TaskIds::numbered(2), Some(1), 0);
        scheduler.group(2).enqueue(Tid(2));
        scheduler.set_timer(Tid(1), 5);
        scheduler.remove(TaskIds::numbered(1));
        assert_eq!((scheduler.next_to_reschedule(), scheduler.next_timer()), (Some(2), None));
        assert_eq!(scheduler.group(2).grant(1), Some(Tid(2)));
    }

    #[test]
    fn a_timer_only_moves_earlier_and_expires_once() {
        let mut scheduler = Scheduler::default();
        for time in [30, 20, 40] {
            scheduler.set_timer(Tid(1), time);
        }
        scheduler.set_timer_if_unset(Tid(1), 10);
        scheduler.set_timer_if_unset(Tid(2), 25);
        assert_eq!(scheduler.next_timer(), Some(20));
        assert_eq!(
            [19, 20, 20, 25].map(|now| scheduler.take_expired(now)),
            [vec![], vec![Tid(1)], vec![], vec![Tid(2)]]
        );
    }
}
