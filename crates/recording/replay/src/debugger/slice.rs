//! The events that one process needs, in memory.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cordon_abi::nr;
use cordon_base::Size;
use cordon_log::Recording;
use cordon_log::schema::{Act, Event, Fact, Part, Point};
use cordon_monitor::{Error, Result};

use super::plan::{Moment, Plan, SliceQuery, Source};
use crate::engine::{Logged, check_header};
use crate::error::no_process;
use crate::limits::Limits;

#[derive(Debug)]
pub struct Entry {
    pub number: u64,
    pub event: Event,
    /// The streams that start from it, if it is a checkpoint.
    pub restores: Vec<u32>,
    /// Its stream is not needed afterwards.
    pub(super) is_last: bool,
}

impl Entry {
    pub(super) fn logged(&self) -> Logged<'_> {
        Logged { number: self.number, event: &self.event }
    }
}

/// One address space of one process, from its start or from a checkpoint to just before its end.
///
/// A process that is killed may have been in an interval that no event closes. So after the entries comes the *open
/// interval*, whose index is [`Slice::open`].
#[derive(Debug)]
pub struct Slice {
    pub entries: Vec<Entry>,
    pub pid: u32,
    /// The ancestors, and then the stream itself, each with the index of the entry after the one that makes it.
    lineage: Vec<(u32, usize)>,
    streams: HashSet<u32>,
    /// The events with which the address space ended.
    ending: Vec<Event>,
    /// The event with which the process's next program begins.
    pub successor: Option<u64>,
    /// The process goes on for longer than a slice holds.
    pub is_cut: bool,
}

impl Slice {
    pub fn new(recording: &Recording, query: &SliceQuery, limits: Limits) -> Result<Self> {
        check_header(recording.read()?.header())?;
        let plan = Plan::new(recording, query)?;
        let mut entries = read_entries(recording, &plan, limits)?;

        let is_own = |entry: &Entry| entry.event.stream == plan.stream;
        let lineage =
            plan.lineage().map(|(stream, it)| (stream, entries.partition_point(|entry| entry.number <= it.number)));
        let mut lineage = Vec::from_iter(lineage);
        lineage.reverse();
        let birth = lineage.last().filter(|_| lineage[0].1 > 0).ok_or_else(no_process)?.1;
        let length =
            entries.iter().rposition(|entry| is_own(entry) && !is_ending(&entry.event)).map_or(0, |last| last + 1);
        let ending = entries.split_off(length.max(birth)).into_iter().filter(is_own).map(|entry| entry.event).collect();

        let mut streams = HashSet::from([plan.stream]);
        for entry in entries.iter_mut().rev() {
            entry.is_last = entry.restores.is_empty() && streams.insert(entry.event.stream);
        }
        let Plan { pid, successor, is_cut, .. } = plan;
        Ok(Self { entries, pid, lineage, streams, ending, successor, is_cut })
    }

    /// The first index at which there is a process to look at, which may be an ancestor.
    pub fn first(&self) -> usize {
        self.lineage[0].1
    }

    /// The first index at which the process itself is there.
    pub fn birth(&self) -> usize {
        self.lineage[self.lineage.len() - 1].1
    }

    pub(super) fn has_stream(&self, stream: u32) -> bool {
        self.streams.contains(&stream)
    }

    /// How long the interval of the entry at `index` took when it was recorded, at most.
    pub(super) fn recorded_time(&self, index: usize) -> Duration {
        let (event, earlier) = (&self.entries[index].event, &self.entries[..index]);
        let began = earlier.iter().rfind(|it| it.event.stream == event.stream).or(earlier.first());
        Duration::from_micros(event.time.saturating_sub(began.map_or(0, |it| it.event.time)))
    }

    /// The index of the open interval.
    pub fn open(&self) -> usize {
        self.entries.len()
    }

    /// The checkpoint that the process or its ancestor starts from, if that is not the start of its program.
    pub fn checkpoint(&self) -> Option<&Entry> {
        self.entries[..self.first()].last().filter(|entry| !entry.restores.is_empty())
    }

    /// The index after the entries that are over at a moment.
    pub fn index_after(&self, moment: Moment) -> usize {
        self.entries.partition_point(|entry| moment.follows(entry.number, &entry.event))
    }

    /// The stream of the process, or of the ancestor that stands for it, at an index.
    pub fn focus(&self, index: usize) -> u32 {
        self.lineage[self.lineage.partition_point(|(_, start)| *start <= index).saturating_sub(1)].0
    }

    /// The signal that ended the process, if one did.
    pub fn fatal_signal(&self) -> Option<i32> {
        let status = |act: &Act| if let Act::End(end) = act { end.status } else { None };
        let status = self.ending.iter().flat_map(Event::acts).filter_map(status).last()?;
        libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))
    }

    /// For how long the process went on after the last entry, if the log says. It has no limit if it came to a call.
    pub fn time_left(&self) -> Option<Duration> {
        if matches!(self.ending.first()?.point, Some(Point::Call(_))) {
            return Some(Duration::MAX);
        }
        Some(Duration::from_micros(self.ending.first()?.time.saturating_sub(self.entries.last()?.event.time)))
    }

    /// The tasks that may have run in the open interval, the most likely first. The log does not say who has the turn.
    pub fn open_tasks(&self) -> Vec<u32> {
        let stream = self.focus(self.open());
        if let Some(closing) = self.ending.first().filter(|event| event.point.is_some()) {
            return vec![closing.task];
        }
        if self.entries.last().is_some_and(|entry| self.is_fatal(&entry.event)) {
            return Vec::new();
        }
        // For each task that is in no call, the index from which it has waited.
        let mut ready = HashMap::new();
        for (index, Entry { event, restores, .. }) in self.entries.iter().enumerate() {
            let mut is_own = false;
            for part in event.parts().filter(|_| restores.contains(&stream)) {
                match part {
                    Part::Space(space) => is_own = space.stream == stream,
                    Part::Task(saved) if is_own && saved.call.is_none() => _ = ready.insert(saved.task, index),
                    _ => {}
                }
            }
            for act in event.acts() {
                if let Act::Spawn(spawn) = act
                    && spawn.stream == stream
                {
                    ready.insert(spawn.task, index);
                }
            }
            if event.stream == stream {
                let sets_registers = event.acts().any(|act| matches!(act, Act::Registers(_)));
                let waits = matches!(event.point, Some(Point::Call(_))) && event.outcome.is_none() && !sets_registers;
                if waits || event.acts().any(|act| matches!(act, Act::End(_))) {
                    ready.remove(&event.task);
                } else if event.point.is_some() || event.outcome.is_some() || sets_registers {
                    ready.insert(event.task, index);
                }
            }
        }
        // The task with the last event went on, unless it was stopped to give way. Then the longest wait is served.
        let last =
            self.entries.last().map(|entry| &entry.event).filter(|it| !matches!(it.point, Some(Point::Landmark(_))));
        let mut tasks = Vec::from_iter(ready.keys().copied());
        tasks.sort_by_key(|task| (last.is_none_or(|event| event.task != *task), ready[task], *task));
        tasks
    }

    /// Whether no instruction ran after this event, which is the last.
    fn is_fatal(&self, event: &Event) -> bool {
        let was_signalled = self.ending.iter().flat_map(Event::facts).any(|fact| matches!(fact, Fact::Signal(_)));
        let broke_pipe = event.outcome.is_some_and(|it| it.result == cordon_abi::errno::result(libc::EPIPE));
        let was_interrupted = event.outcome.is_some_and(|it| cordon_abi::errno::restarts(it.result));
        match &event.point {
            Some(Point::Call(call)) if call.number == nr::exit_group => true,
            Some(Point::Call(call)) if matches!(call.number, nr::kill | nr::tkill | nr::tgkill) => was_signalled,
            Some(Point::Fault(_)) => event.actions.is_empty(),
            _ => was_signalled && broke_pipe || was_interrupted,
        }
    }
}

fn read_entries(recording: &Recording, plan: &Plan, limits: Limits) -> Result<Vec<Entry>> {
    let mut restored = HashMap::<u64, Vec<u32>>::new();
    for (stream, origin) in plan.selection.streams().filter_map(|it| Some((it, plan.origins.get(&it)?))) {
        if matches!(origin.source, Source::Checkpoint { .. }) {
            restored.entry(origin.number).or_default().push(stream);
        }
    }
    let (mut entries, mut weight) = (Vec::new(), 0);
    for numbered in recording.events_from(plan.start.as_ref())? {
        let (number, event) = numbered?;
        let restores = restored.remove(&number).unwrap_or_default();
        let has_begun = plan.origins.get(&event.stream).is_some_and(|origin| origin.number <= number);
        let is_needed = has_begun && plan.selection.includes(event.stream, number) && event.checkpoint_time().is_none();
        if is_needed || !restores.is_empty() {
            weight += event.weight() as u64;
            entries.push(Entry { number, event, restores, is_last: false });
        }
        if weight > limits.memory / 2 {
            let cause = format!("the process's events take more than half of {}", Size(limits.memory));
            return Err(Error::Limit { cause, option: "--memory SIZE" });
        }
        if number >= plan.last {
            break;
        }
    }
    Ok(entries)
}

/// Whether an event at the end of a stream is part of its ending.
fn is_ending(event: &Event) -> bool {
    let is_bare = event.point.is_none() && event.outcome.is_none();
    event.acts().any(|act| matches!(act, Act::End(_)))
        || is_bare && event.acts().all(|act| matches!(act, Act::Release(_)))
}

#[cfg(test)]
mod tests {
    use cordon_log::schema::{Call, Outcome, Spawn};

    use super::*;

    fn slice(events: Vec<Event>) -> Slice {
        let entry = |(number, event)| Entry { number, event, restores: Vec::new(), is_last: false };
        Slice {
            entries: (1..).zip(events).map(entry).collect(),
            pid: 5,
            lineage: vec![(1, 1)],
            streams: [1].into(),
            ending: Vec::new(),
            successor: None,
            is_cut: false,
        }
    }

    fn call(task: u32, number: u32, has_returned: bool) -> Event {
        let point = Some(Point::Call(Call { number, ..Call::default() }));
        Event { stream: 1, task, point, outcome: has_returned.then(Outcome::default), ..Event::default() }
    }

    #[test]
    fn the_open_interval_goes_to_a_task_that_is_in_no_call() {
        let spawn = Act::Spawn(Spawn { stream: 1, task: 6, pid: 5, ..Spawn::default() });
        let after_clone = |last: Event| {
            slice(vec![Event { actions: vec![spawn.clone().into()], ..call(5, nr::clone, true) }, last]).open_tasks()
        };
        assert_eq!(after_clone(call(5, nr::read, true)), [5, 6]);
        assert_eq!(after_clone(call(5, nr::read, false)), [6]);
        let preempted = Event { point: Some(Point::Landmark(Box::default())), ..call(5, 0, false) };
        assert_eq!(after_clone(preempted), [6, 5]);
        assert_eq!(after_clone(call(5, nr::exit_group, false)), [0; 0]);
    }

    #[test]
    fn each_ancestor_stands_for_the_process_until_the_next_is_forked() {
        let slice = Slice { lineage: vec![(1, 1), (4, 3), (9, 7)], ..slice(Vec::new()) };
        assert_eq!([0, 2, 3, 6, 7, 99].map(|index| slice.focus(index)), [1, 1, 4, 4, 9, 9]);
        assert_eq!((slice.first(), slice.birth()), (1, 7));
    }
}
