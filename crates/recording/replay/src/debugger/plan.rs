//! A first reading of the log, to find which stream is wanted, what else it needs, and where each of those starts.

use std::collections::HashMap;

use cordon_log::schema::{Act, Event, Part};
use cordon_log::{CheckpointPosition, Recording};
use cordon_monitor::{Error, Result};

use crate::selection::{Dependencies, Selection};

/// A slice ends this many events after the moment that is wanted, so that it is made in a time that a user will wait.
const HORIZON: u64 = 4 << 20;
/// Stands for every stream that started before the reading did.
const OUT_OF_REACH: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    /// The end of the event with this number.
    Event(u64),
    /// On the clock of [`Event::time`].
    Time(u64),
}

impl Moment {
    /// Whether an event is over by then.
    pub fn follows(self, number: u64, event: &Event) -> bool {
        match self {
            Self::Event(latest) => number <= latest,
            Self::Time(latest) => event.time <= latest,
        }
    }
}

/// Which process a slice is to be of, and from when.
#[derive(Clone, Copy, Debug)]
pub struct SliceQuery {
    /// Without it, whichever process has the event `at`.
    pub pid: Option<u32>,
    /// Picks the address space: the one that the process has then, or else the first that it execs, or else its first.
    pub at: Moment,
    /// The slice starts no later than this, unless the program does.
    pub from: Moment,
}

/// How a stream comes to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Exec,
    Fork { parent: u32 },
    Checkpoint { is_in_time: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub source: Source,
    pub number: u64,
}

/// The address space that best fits the query so far.
#[derive(Clone, Copy, Debug)]
struct Choice {
    stream: u32,
    pid: u32,
    /// Nothing after the wanted moment could be a better one.
    is_final: bool,
}

/// What a slice is to hold.
pub struct Plan {
    pub start: Option<CheckpointPosition>,
    pub stream: u32,
    pub pid: u32,
    pub selection: Selection,
    pub origins: HashMap<u32, Origin>,
    /// The last event to read, and the one with which the process's next program begins.
    pub last: u64,
    pub successor: Option<u64>,
    /// The stream goes on after `last`.
    pub is_cut: bool,
}

impl Plan {
    /// Starts from the latest checkpoint that will do. Each try goes twice as far back as the one before.
    pub fn new(recording: &Recording, query: &SliceQuery) -> Result<Self> {
        let checkpoints = recording.checkpoints()?;
        let in_time = checkpoints.partition_point(|checkpoint| {
            // A checkpoint that cannot be read is passed over. If the damage matters, the scan reports it.
            let first = recording.events_from(Some(checkpoint)).and_then(|mut events| events.next().transpose());
            matches!(first, Ok(Some((number, event))) if query.from.follows(number, &event))
        });
        for index in (0..usize::BITS).map_while(|power| in_time.checked_sub(1 << power)) {
            let plan = Scan::default().read(recording, query, Some(checkpoints[index]))?;
            if let Some(plan) = plan.filter(Self::is_self_contained) {
                return Ok(plan);
            }
        }
        Scan::default().read(recording, query, None)?.ok_or(match (query.pid, query.at) {
            (Some(pid), _) => Error::NoSuchProcess(pid),
            (None, Moment::Event(number) | Moment::Time(number)) => Error::NoSuchEvent(number),
        })
    }

    /// The wanted stream and its ancestors, as far back as the slice goes.
    pub fn lineage(&self) -> impl Iterator<Item = (u32, Origin)> {
        let with_origin = |stream: u32| Some((stream, *self.origins.get(&stream)?));
        std::iter::successors(with_origin(self.stream), move |(_, origin)| match origin.source {
            Source::Fork { parent } => with_origin(parent),
            _ => None,
        })
    }

    fn is_self_contained(&self) -> bool {
        self.selection.streams().all(|stream| self.origins.contains_key(&stream))
            && self.lineage().all(|(_, origin)| origin.source != Source::Checkpoint { is_in_time: false })
    }
}

struct NewTask {
    stream: u32,
    id: u32,
    pid: u32,
}

#[derive(Default)]
struct Scan {
    dependencies: Dependencies,
    origins: HashMap<u32, Origin>,
    /// For each live stream that has an origin, its tasks and their processes.
    tasks: HashMap<u32, HashMap<u32, u32>>,
    task_count: usize,
    choice: Option<Choice>,
}

impl Scan {
    fn read(
        mut self,
        recording: &Recording,
        query: &SliceQuery,
        start: Option<CheckpointPosition>,
    ) -> Result<Option<Plan>> {
        let (mut last, mut beyond, mut successor, mut has_exited) = (0, 0, None, false);
        for numbered in recording.events_from(start.as_ref())? {
            let (number, event) = numbered?;
            self.follow(number, &event, query);
            self.dependencies.check_size(self.origins.len() + self.task_count)?;
            let Some(choice) = self.choice else { continue };
            last = number;
            for act in event.acts() {
                match act {
                    Act::Begin(begin) if begin.from == choice.stream && event.task == choice.pid => {
                        successor = Some(number)
                    }
                    Act::Begin(_) if event.stream == choice.stream => successor = None,
                    Act::End(end) if event.stream == choice.stream => has_exited = end.status.is_some(),
                    _ => {}
                }
            }
            if choice.is_final && !query.at.follows(number, &event) {
                beyond += 1;
                if beyond > HORIZON || !self.tasks.contains_key(&choice.stream) && (has_exited || successor.is_some()) {
                    break;
                }
            }
        }
        let Some(Choice { stream, pid, .. }) = self.choice else { return Ok(None) };
        let (selection, is_cut) =
            (self.dependencies.select(vec![(stream, last)]), beyond > HORIZON && self.tasks.contains_key(&stream));
        Ok(Some(Plan { start, stream, pid, selection, origins: self.origins, last, successor, is_cut }))
    }

    fn follow(&mut self, number: u64, event: &Event, query: &SliceQuery) {
        let stream = event.stream;
        if self.origins.contains_key(&stream) {
            self.dependencies.note(number, event);
            if event.after.iter().any(|other| !self.origins.contains_key(other)) {
                self.dependencies.add(stream, OUT_OF_REACH, number);
            }
        }
        for task in self.new_tasks(number, event, query) {
            self.task_count +=
                usize::from(self.tasks.entry(task.stream).or_default().insert(task.id, task.pid).is_none());
            if query.pid == Some(task.pid) {
                self.consider(&task, number, query.at.follows(number, event));
            }
        }
        if query.pid.is_none() && self.choice.is_none() && stream != 0 && !query.at.follows(number + 1, event) {
            let pid = self.tasks.get(&stream).and_then(|tasks| tasks.get(&event.task)).map_or(event.task, |pid| *pid);
            self.choice = Some(Choice { stream, pid, is_final: true });
        }
        if event.acts().any(|act| matches!(act, Act::End(_)))
            && let Some(tasks) = self.tasks.get_mut(&stream)
        {
            self.task_count -= usize::from(tasks.remove(&event.task).is_some());
            if tasks.is_empty() {
                self.tasks.remove(&stream);
            }
        }
    }

    /// Notes the origin of each stream that the event starts, and returns the tasks that it brings.
    fn new_tasks(&mut self, number: u64, event: &Event, query: &SliceQuery) -> Vec<NewTask> {
        let (stream, mut tasks) = (event.stream, Vec::new());
        for act in event.acts() {
            match act {
                Act::Begin(_) if self.originate(stream, Source::Exec, number) => {
                    tasks.push(NewTask { stream, id: event.task, pid: event.task });
                }
                Act::Spawn(spawn) if self.origins.contains_key(&stream) => {
                    self.originate(spawn.stream, Source::Fork { parent: stream }, number);
                    tasks.push(NewTask { stream: spawn.stream, id: spawn.task, pid: spawn.pid });
                }
                _ => {}
            }
        }
        let mut restored = None;
        for part in event.parts() {
            match (part, restored) {
                (Part::Space(space), _) => {
                    let source = Source::Checkpoint { is_in_time: query.from.follows(number, event) };
                    restored = self.originate(space.stream, source, number).then_some(space.stream);
                }
                (Part::Task(saved), Some(stream)) => tasks.push(NewTask { stream, id: saved.task, pid: saved.pid }),
                _ => {}
            }
        }
        tasks
    }

    /// The wanted process has a new task at the event `number`. `is_early` says that this is over by the wanted moment.
    fn consider(&mut self, task: &NewTask, number: u64, is_early: bool) {
        if self.choice.is_some_and(|choice| choice.stream == task.stream || choice.is_final && !is_early) {
            return;
        }
        let is_exec = self.origins.get(&task.stream).is_some_and(|it| (it.source, it.number) == (Source::Exec, number));
        self.choice = Some(Choice { stream: task.stream, pid: task.pid, is_final: is_early || is_exec });
    }

    /// Returns false if the stream has an origin already.
    fn originate(&mut self, stream: u32, source: Source, number: u64) -> bool {
        let is_new = stream != OUT_OF_REACH && !self.origins.contains_key(&stream);
        if is_new {
            self.origins.insert(stream, Origin { source, number });
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use cordon_log::schema::{Begin, Spawn};

    use super::*;

    /// Process 5 begins, forks process 6, and that execs twice.
    fn chosen(pid: Option<u32>, at: u64) -> Option<(u32, u32)> {
        let event = |stream, task, act: Act| Event { stream, task, actions: vec![act.into()], ..Event::default() };
        let (exec, fork) = (Act::Begin(Begin::default()), Spawn { stream: 2, task: 6, pid: 6, ..Spawn::default() });
        let events =
            [event(1, 5, exec.clone()), event(1, 5, Act::Spawn(fork)), event(3, 6, exec.clone()), event(4, 6, exec)];
        let (query, mut scan) = (SliceQuery { pid, at: Moment::Event(at), from: Moment::Event(at) }, Scan::default());
        for (number, event) in (1..).zip(&events) {
            scan.follow(number, event, &query);
        }
        scan.choice.map(|choice| (choice.stream, choice.pid))
    }

    #[test]
    fn a_process_is_taken_in_the_address_space_of_the_moment_or_else_of_its_first_exec() {
        assert_eq!([0, 2, 3, 4].map(|at| chosen(Some(6), at).unwrap().0), [3, 2, 3, 4]);
        assert_eq!(chosen(Some(7), 4), None);
    }

    #[test]
    fn without_a_pid_the_event_picks_the_process() {
        assert_eq!([0, 2, 3, 9].map(|at| chosen(None, at)), [Some((1, 5)), Some((1, 5)), Some((3, 6)), None]);
    }
}
