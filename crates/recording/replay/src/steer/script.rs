//! The events that one process needs, in memory.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cordon_abi::nr;
use cordon_base::Size;
use cordon_log::Recording;
use cordon_log::schema::{Act, Event, Fact, Part, Point};
use cordon_monitor::{Error, Result};

use super::survey::{Moment, Outline, Source, Wanted, events};
use crate::{Limits, check_header, damaged};

#[derive(Debug)]
pub struct Cue {
    pub number: u64,
    pub event: Event,
    /// The streams that start from it, if it is a checkpoint.
    pub restores: Vec<u32>,
    /// Its stream is not needed afterwards.
    pub(super) is_last: bool,
}

/// One address space of one process, from its start or from a checkpoint to just before its end.
///
/// A process that is killed may have been in a stretch that no event closes. So after the cues comes the *open stretch*,
/// whose place is [`Script::open`].
#[derive(Debug)]
pub struct Script {
    pub cues: Vec<Cue>,
    pub pid: u32,
    /// The ancestors, and then the stream itself, each with the place of the cue after the one that makes it.
    lineage: Vec<(u32, usize)>,
    pub(super) streams: HashSet<u32>,
    /// The events with which the address space ended.
    ending: Vec<Event>,
    /// The event with which the process's next program begins.
    pub successor: Option<u64>,
    /// The process goes on for longer than a script holds.
    pub is_cut: bool,
}

impl Script {
    pub fn new(recording: &Recording, wanted: &Wanted, limits: Limits) -> Result<Self> {
        check_header(recording.read()?.header())?;
        let outline = Outline::new(recording, wanted)?;
        let mut cues = read_cues(recording, &outline, limits)?;

        let is_own = |cue: &Cue| cue.event.stream == outline.stream;
        let lineage =
            outline.lineage().map(|(stream, it)| (stream, cues.partition_point(|cue| cue.number <= it.number)));
        let mut lineage = Vec::from_iter(lineage);
        lineage.reverse();
        let birth =
            lineage.last().filter(|_| lineage[0].1 > 0).ok_or_else(|| damaged("an event belongs to no process"))?.1;
        let length = cues.iter().rposition(|cue| is_own(cue) && !is_parting(&cue.event)).map_or(0, |last| last + 1);
        let ending = cues.split_off(length.max(birth)).into_iter().filter(is_own).map(|cue| cue.event).collect();

        let mut streams = HashSet::from([outline.stream]);
        for cue in cues.iter_mut().rev() {
            cue.is_last = cue.restores.is_empty() && streams.insert(cue.event.stream);
        }
        let Outline { pid, successor, is_cut, .. } = outline;
        Ok(Self { cues, pid, lineage, streams, ending, successor, is_cut })
    }

    /// The first place at which there is a process to look at, which may be an ancestor.
    pub fn first(&self) -> usize {
        self.lineage[0].1
    }

    /// The first place at which the process itself is there.
    pub fn birth(&self) -> usize {
        self.lineage[self.lineage.len() - 1].1
    }

    pub fn open(&self) -> usize {
        self.cues.len()
    }

    /// The checkpoint that the process or its ancestor starts from, if that is not the start of its program.
    pub fn checkpoint(&self) -> Option<&Cue> {
        self.cues[..self.first()].last().filter(|cue| !cue.restores.is_empty())
    }

    /// The place after the cues that are over at a moment.
    pub fn place(&self, moment: Moment) -> usize {
        self.cues.partition_point(|cue| moment.follows(cue.number, &cue.event))
    }

    /// The stream of the process, or of the ancestor that stands for it, at a place.
    pub fn focus(&self, place: usize) -> u32 {
        self.lineage[self.lineage.partition_point(|(_, start)| *start <= place).saturating_sub(1)].0
    }

    /// The signal that ended the process, if one did.
    pub fn fatal_signal(&self) -> Option<i32> {
        let status = |act: &Act| if let Act::End(end) = act { end.status } else { None };
        let status = self.ending.iter().flat_map(Event::acts).filter_map(status).last()?;
        libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))
    }

    /// For how long the process went on after the last cue, if the log says. It has no limit if it came to a call.
    pub fn time_left(&self) -> Option<Duration> {
        if matches!(self.ending.first()?.point, Some(Point::Call(_))) {
            return Some(Duration::MAX);
        }
        Some(Duration::from_micros(self.ending.first()?.time.saturating_sub(self.cues.last()?.event.time)))
    }

    /// The tasks that may have run in the open stretch, the most likely first. The log does not say who has the turn.
    pub fn runners(&self) -> Vec<u32> {
        let stream = self.focus(self.open());
        if let Some(closing) = self.ending.first().filter(|event| event.point.is_some()) {
            return vec![closing.task];
        }
        if self.cues.last().is_some_and(|cue| self.is_fatal(&cue.event)) {
            return Vec::new();
        }
        // For each task that is in no call, the place from which it has waited.
        let mut ready = HashMap::new();
        for (place, Cue { event, restores, .. }) in self.cues.iter().enumerate() {
            let mut is_own = false;
            for part in event.parts().filter(|_| restores.contains(&stream)) {
                match part {
                    Part::Space(space) => is_own = space.stream == stream,
                    Part::Task(saved) if is_own && saved.call.is_none() => drop(ready.insert(saved.task, place)),
                    _ => {}
                }
            }
            for act in event.acts() {
                ready.extend(if let Act::Spawn(it) = act {
                    (it.stream == stream).then_some((it.task, place))
                } else {
                    None
                });
            }
            if event.stream == stream {
                let sets_registers = event.acts().any(|act| matches!(act, Act::Registers(_)));
                let waits = matches!(event.point, Some(Point::Call(_))) && event.outcome.is_none() && !sets_registers;
                if waits || event.acts().any(|act| matches!(act, Act::End(_))) {
                    ready.remove(&event.task);
                } else if event.point.is_some() || event.outcome.is_some() || sets_registers {
                    ready.insert(event.task, place);
                }
            }
        }
        // The task with the last event went on, unless it was stopped to give way. Then the longest wait is served.
        let last = self.cues.last().map(|cue| &cue.event).filter(|it| !matches!(it.point, Some(Point::Landmark(_))));
        let mut runners = Vec::from_iter(ready.keys().copied());
        runners.sort_by_key(|task| (last.is_none_or(|event| event.task != *task), ready[task], *task));
        runners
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

fn read_cues(recording: &Recording, outline: &Outline, limits: Limits) -> Result<Vec<Cue>> {
    let mut restored = HashMap::<u64, Vec<u32>>::new();
    for (stream, origin) in outline.selection.streams().filter_map(|it| Some((it, outline.origins.get(&it)?))) {
        if matches!(origin.source, Source::Checkpoint { .. }) {
            restored.entry(origin.number).or_default().push(stream);
        }
    }
    let (mut cues, mut weight) = (Vec::new(), 0);
    for numbered in events(recording, outline.start.as_ref())? {
        let (number, event) = numbered?;
        let restores = restored.remove(&number).unwrap_or_default();
        let has_begun = outline.origins.get(&event.stream).is_some_and(|origin| origin.number <= number);
        let is_needed =
            has_begun && outline.selection.includes(event.stream, number) && event.checkpoint_time().is_none();
        if is_needed || !restores.is_empty() {
            weight += event.weight() as u64;
            cues.push(Cue { number, event, restores, is_last: false });
        }
        if weight > limits.memory / 2 {
            let cause = format!("the process's events take more than half of {}", Size(limits.memory));
            return Err(Error::Limit { cause, option: "--memory SIZE" });
        }
        if number >= outline.last {
            break;
        }
    }
    Ok(cues)
}

/// Whether an event at the end of a stream is part of its ending.
fn is_parting(event: &Event) -> bool {
    let is_bare = event.point.is_none() && event.outcome.is_none();
    event.acts().any(|act| matches!(act, Act::End(_)))
        || is_bare && event.acts().all(|act| matches!(act, Act::Release(_)))
}
