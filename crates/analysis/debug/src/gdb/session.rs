//! What a debugger's commands mean on a timeline: threads, the two ends of history, and the recorder's stubs.

use std::time::Duration;

use cordon_log::Recording;
use cordon_replay::Limits;
use cordon_replay::debugger::{Hit, Moment, Slice, SliceQuery, Traps, WatchHit};

use crate::error::{Error, Result};
use crate::timeline::backward::{self, AnyHit};
use crate::timeline::{Arrival, Position, Timeline};

/// The most instructions that one step passes over because they are not the program's.
const MOST_HIDDEN: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Continue,
    /// Other threads run first if that is how it happened, but with `alone`, stop at no trap.
    Step {
        task: u32,
        alone: bool,
    },
    ReverseContinue,
    ReverseStep {
        task: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Reason {
    Stepped,
    Breakpoint,
    Watch(WatchHit),
    Interrupted,
    Beginning,
    End,
}

/// Why a move ended, and in which task, if that is not the one that runs next.
pub type Outcome = (Reason, Option<u32>);

pub struct Session {
    pub(super) timeline: Timeline,
    /// How long the process runs in the open interval.
    tail: Duration,
}

impl Session {
    /// At the end of the event `at`, or else at the first instruction. `progress` is told how many events are over, of
    /// how many. The calling process must have only one thread.
    pub fn open(
        recording: &Recording,
        pid: Option<u32>,
        at: Option<u64>,
        limits: Limits,
        mut progress: impl FnMut(usize, usize) + 'static,
    ) -> Result<Self> {
        let moment = Moment::Event(at.unwrap_or(0));
        let slice = Slice::new(recording, &SliceQuery { pid, at: moment, from: moment }, limits)?;
        let start = slice.index_after(moment).max(slice.birth());
        // If several threads could have run last, a guess might show what never happened.
        let last_run = <[u32; 1]>::try_from(slice.open_tasks()).ok().zip(slice.time_left());
        let mut timeline = Timeline::new(slice, &recording.store, limits)?;
        timeline.set_open_task(last_run.map(|([task], _)| task));
        timeline.should_stop = Box::new(move |here| {
            progress(here.index, start);
            false
        });
        timeline.seek(&Position::at(start))?;
        timeline.should_stop = Box::new(|_| false);
        Ok(Self { timeline, tail: last_run.map_or(Duration::ZERO, |(_, time)| time) })
    }

    pub fn slice(&self) -> &Slice {
        self.timeline.slice()
    }

    /// The number of the latest event that is over.
    pub fn event(&self) -> u64 {
        self.timeline.event(self.timeline.here().index.saturating_sub(1))
    }

    pub(super) fn go(&mut self, what: Move, traps: &Traps) -> Result<Outcome> {
        let outcome = match what {
            Move::Continue => self.run(traps),
            Move::Step { task, alone: true } => self.step(task, traps, &Traps::default()),
            Move::Step { task, alone: false } => self.step(task, traps, traps),
            Move::ReverseContinue => self.run_back(traps),
            Move::ReverseStep { task } => self.step_back(task, traps),
        };
        let Err(Error::Interrupted) = outcome else { return outcome };
        // The way back may have led through an ancestor.
        while self.timeline.here().index < self.slice().birth() {
            match self.timeline.seek(&Position::at(self.slice().birth())) {
                Ok(()) | Err(Error::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        Ok((Reason::Interrupted, None))
    }

    fn run(&mut self, traps: &Traps) -> Result<Outcome> {
        let open = self.slice().open();
        let mut arrival = self.timeline.advance(open, Duration::MAX, traps)?;
        if matches!(arrival, Arrival::Done) {
            arrival =
                self.timeline.advance(open + 1, self.tail.saturating_sub(self.timeline.time_in_interval()), traps)?;
        }
        Ok(if let Arrival::Hit(hit) = arrival { self.outcome_of(&hit) } else { (Reason::End, None) })
    }

    /// The reason for a hit, and the task that made it.
    fn outcome_of(&self, hit: &Hit) -> Outcome {
        let here = self.timeline.here();
        match hit.watches.last() {
            Some(watch_hit) => (Reason::Watch(*watch_hit), self.task_at(here.index - usize::from(here.is_at_start()))),
            None => (Reason::Breakpoint, None),
        }
    }

    /// The task whose event is at an index.
    fn task_at(&self, index: usize) -> Option<u32> {
        let event = self.slice().entries.get(index).map(|entry| &entry.event);
        event.filter(|it| it.stream == self.slice().focus(index)).map(|it| it.task).or(self.timeline.turn(index))
    }

    /// `others` are the traps for other tasks.
    fn step(&mut self, task: u32, traps: &Traps, others: &Traps) -> Result<Outcome> {
        for _ in 0..MOST_HIDDEN {
            if let Some(outcome) = self.await_turn(task, others)? {
                return Ok(outcome);
            }
            let hit = self.timeline.step(traps)?;
            if !hit.watches.is_empty() {
                return Ok(self.outcome_of(&hit));
            }
            // A call is not over until the task goes on.
            if self.timeline.here().is_at_start()
                && self.next_turn(task).is_some()
                && let Some(outcome) = self.await_turn(task, others)?
            {
                return Ok(outcome);
            }
            let view = self.timeline.view()?;
            if !view.tasks().contains(&task) {
                return self.run(others);
            }
            if !view.is_in_stub(task) {
                break;
            }
        }
        Ok((Reason::Stepped, Some(task)))
    }

    fn next_turn(&self, task: u32) -> Option<usize> {
        (self.timeline.here().index..=self.slice().open()).find(|index| self.timeline.turn(*index) == Some(task))
    }

    /// Goes on until the task is about to run. Returns whatever stops that first.
    fn await_turn(&mut self, task: u32, traps: &Traps) -> Result<Option<Outcome>> {
        let Some(index) = self.next_turn(task) else { return self.run(traps).map(Some) };
        Ok(match self.timeline.advance(index, Duration::MAX, traps)? {
            Arrival::Hit(hit) => Some(self.outcome_of(&hit)),
            Arrival::Done => None,
        })
    }

    fn run_back(&mut self, traps: &Traps) -> Result<Outcome> {
        let (floor, here) = (self.slice().birth(), self.timeline.here().clone());
        let is_armed = !traps.breakpoints.is_empty() || !traps.watches.is_empty();
        let found =
            if is_armed { backward::last_hit(&mut self.timeline, floor, here, traps, &mut AnyHit)? } else { None };
        let (position, outcome) = match found {
            None => (Position::at(floor), (Reason::Beginning, None)),
            Some((position, hit)) => match hit.watches.last().filter(|_| hit.breakpoint.is_none()) {
                // Going backward, a write is seen when it has been undone.
                Some(watch_hit) => {
                    let before = backward::before(&mut self.timeline, &position)?;
                    let task = self.task_at(before.index);
                    (before, (Reason::Watch(*watch_hit), task))
                }
                None => (position, (Reason::Breakpoint, None)),
            },
        };
        self.timeline.seek(&position).map(|()| outcome)
    }

    fn step_back(&mut self, task: u32, traps: &Traps) -> Result<Outcome> {
        let values = |timeline: &Timeline| {
            timeline.view().map(|view| Vec::from_iter(traps.watches.iter().map(|it| view.value(*it))))
        };
        let registers = |timeline: &Timeline| timeline.view().ok()?.registers(task).ok().map(|(general, _)| general);
        let (later_values, later_registers) = (values(&self.timeline)?, registers(&self.timeline));
        for _ in 0..MOST_HIDDEN {
            let (here, is_turn) = (self.timeline.here(), |index: &usize| self.timeline.turn(*index) == Some(task));
            let goal = match (self.slice().birth()..here.index).rfind(is_turn) {
                _ if !here.is_at_start() && is_turn(&here.index) => here.clone(),
                Some(index) => Position::at(index + 1),
                None => return Ok((Reason::Beginning, Some(task))),
            };
            let before = backward::before(&mut self.timeline, &goal)?;
            self.timeline.seek(&before)?;
            // An instruction that faults ends an interval without having run.
            let is_unmoved = || {
                registers(&self.timeline)
                    .zip(later_registers)
                    .is_some_and(|(now, later)| now.checksum() == later.checksum())
            };
            if !(self.timeline.view()?.is_in_stub(task) || goal.is_at_start() && is_unmoved()) {
                break;
            }
        }
        let both = traps.watches.iter().zip(values(&self.timeline)?.into_iter().zip(later_values));
        let mut undone = both.map(|(watch, (old, new))| WatchHit { watch: *watch, old, new, by_instruction: true });
        Ok((undone.find(|watch_hit| watch_hit.old != watch_hit.new).map_or(Reason::Stepped, Reason::Watch), Some(task)))
    }
}
