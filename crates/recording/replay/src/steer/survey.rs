//! A first reading of the log, to find which stream is wanted, what else it needs, and where each of those starts.

use std::collections::HashMap;

use cordon_log::schema::{Act, Event, Part};
use cordon_log::{Place, Reader, Recording};
use cordon_monitor::{Error, Result};

use crate::selection::{Needs, Selection};

/// A script ends this many events after the moment that is wanted, so that it is made in a time that a user will wait.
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

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// Without it, whichever process has the event `at`.
    pub pid: Option<u32>,
    /// Picks the address space: the one that the process has then, or else the first that it execs, or else its first.
    pub at: Moment,
    /// The script starts no later than this, unless the program does.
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

#[derive(Clone, Copy, Debug)]
struct Choice {
    stream: u32,
    pid: u32,
    /// Nothing after the wanted moment could be a better one.
    is_final: bool,
}

/// What a script is to hold.
pub struct Outline {
    pub start: Option<Place>,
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

impl Outline {
    /// Starts from the latest checkpoint that will do. Each try goes twice as far back as the one before.
    pub fn new(recording: &Recording, wanted: &Wanted) -> Result<Self> {
        let places = recording.checkpoints()?;
        let in_time = places.partition_point(|place| {
            let first = events(recording, Some(place)).ok().and_then(|mut events| events.next()?.ok());
            first.is_some_and(|(number, event)| wanted.from.follows(number, &event))
        });
        for index in (0..usize::BITS).map_while(|power| in_time.checked_sub(1 << power)) {
            let outline = Survey::default().read(recording, wanted, Some(places[index]))?;
            if let Some(outline) = outline.filter(Self::is_whole) {
                return Ok(outline);
            }
        }
        Survey::default().read(recording, wanted, None)?.ok_or(match (wanted.pid, wanted.at) {
            (Some(pid), _) => Error::NoSuchProcess(pid),
            (None, Moment::Event(number) | Moment::Time(number)) => Error::NoSuchEvent(number),
        })
    }

    /// The wanted stream and its ancestors, as far back as the script goes.
    pub fn lineage(&self) -> impl Iterator<Item = (u32, Origin)> {
        let with_origin = |stream: u32| Some((stream, *self.origins.get(&stream)?));
        std::iter::successors(with_origin(self.stream), move |(_, origin)| match origin.source {
            Source::Fork { parent } => with_origin(parent),
            _ => None,
        })
    }

    fn is_whole(&self) -> bool {
        self.selection.streams().all(|stream| self.origins.contains_key(&stream))
            && self.lineage().all(|(_, origin)| origin.source != Source::Checkpoint { is_in_time: false })
    }
}

/// The events from a place on, each with its number.
pub fn events(
    recording: &Recording,
    start: Option<&Place>,
) -> Result<impl Iterator<Item = cordon_base::Result<(u64, Event)>> + use<>> {
    let mut reader: Reader = recording.read()?;
    start.map_or(Ok(()), |place| reader.skip_to(place))?;
    let numbers = start.map_or(0, |place| place.events)..u64::MAX;
    Ok(numbers.zip(reader).map(|(before, event)| Ok((before + 1, event?))))
}

#[derive(Default)]
struct Survey {
    needs: Needs,
    origins: HashMap<u32, Origin>,
    /// For each live stream that has an origin, its tasks and their processes.
    tasks: HashMap<u32, HashMap<u32, u32>>,
    task_count: usize,
    choice: Option<Choice>,
}

impl Survey {
    fn read(mut self, recording: &Recording, wanted: &Wanted, start: Option<Place>) -> Result<Option<Outline>> {
        let (mut last, mut beyond, mut successor, mut has_exited) = (0, 0, None, false);
        for numbered in events(recording, start.as_ref())? {
            let (number, event) = numbered?;
            self.follow(number, &event, wanted);
            self.needs.check_size(self.origins.len() + self.task_count)?;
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
            if choice.is_final && !wanted.at.follows(number, &event) {
                beyond += 1;
                if beyond > HORIZON || !self.tasks.contains_key(&choice.stream) && (has_exited || successor.is_some()) {
                    break;
                }
            }
        }
        let Some(Choice { stream, pid, .. }) = self.choice else { return Ok(None) };
        let (selection, is_cut) =
            (self.needs.select(vec![(stream, last)]), beyond > HORIZON && self.tasks.contains_key(&stream));
        Ok(Some(Outline { start, stream, pid, selection, origins: self.origins, last, successor, is_cut }))
    }

    fn follow(&mut self, number: u64, event: &Event, wanted: &Wanted) {
        let (stream, is_early) = (event.stream, wanted.at.follows(number, event));
        // Each task that the event brings, with its stream and its process.
        let mut arrivals = Vec::new();
        if self.origins.contains_key(&stream) {
            self.needs.note(number, event);
            if event.after.iter().any(|other| !self.origins.contains_key(other)) {
                self.needs.add(stream, OUT_OF_REACH, number);
            }
        }
        for act in event.acts() {
            match act {
                Act::Begin(_) if self.originate(stream, Source::Exec, number) => {
                    arrivals.push((stream, event.task, event.task))
                }
                Act::Spawn(spawn) if self.origins.contains_key(&stream) => {
                    self.originate(spawn.stream, Source::Fork { parent: stream }, number);
                    arrivals.push((spawn.stream, spawn.task, spawn.pid));
                }
                _ => {}
            }
        }
        let mut restored = None;
        for part in event.parts() {
            match part {
                Part::Space(space) => {
                    let source = Source::Checkpoint { is_in_time: wanted.from.follows(number, event) };
                    restored = self.originate(space.stream, source, number).then_some(space.stream);
                }
                Part::Task(saved) => arrivals.extend(restored.map(|stream| (stream, saved.task, saved.pid))),
                _ => {}
            }
        }

        for (stream, task, pid) in arrivals {
            self.task_count += usize::from(self.tasks.entry(stream).or_default().insert(task, pid).is_none());
            let is_new = self.choice.is_none_or(|choice| choice.stream != stream);
            if wanted.pid == Some(pid) && is_new && (is_early || self.choice.is_none_or(|choice| !choice.is_final)) {
                let is_exec =
                    self.origins.get(&stream).is_some_and(|it| (it.source, it.number) == (Source::Exec, number));
                self.choice = Some(Choice { stream, pid, is_final: is_early || is_exec });
            }
        }
        if wanted.pid.is_none() && self.choice.is_none() && stream != 0 && !wanted.at.follows(number + 1, event) {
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

    /// Returns false if the stream has an origin already.
    fn originate(&mut self, stream: u32, source: Source, number: u64) -> bool {
        let is_new = stream != OUT_OF_REACH && !self.origins.contains_key(&stream);
        self.origins.extend(is_new.then_some((stream, Origin { source, number })));
        is_new
    }
}
