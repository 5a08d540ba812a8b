//! Moving through a replay, in both directions.
//!
//! The machine only runs forward, so going back means restoring a snapshot and running to an earlier [`Position`].
//! Snapshots are taken as it goes, which bounds that run. This file goes forward; [`backward`] finds the earlier position.

mod backward;
mod position;
mod snapshots;

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cordon_log::Store;
use cordon_replay::Limits;
use cordon_replay::steer::{Counter, Course, Halt, Hit, Machine, Script, Traps, View};

pub use self::backward::Quarry;
pub use self::position::Position;
use self::position::{Leg, Stride};
use self::snapshots::Snapshots;
use crate::{Error, Result};

/// The time between snapshots, unless they take more than a part in so many of it.
const INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_PER_COST: u32 = 8;
/// How much longer a stretch is given to come to a moment that has a name.
const GRACE: Duration = Duration::from_millis(10);
/// How many instructions are stepped to find one that is worth counting.
const WALK: u64 = 64;

/// Is shown each hit on the way, and may stop there.
type Watcher<'a> = &'a mut dyn FnMut(&Position, Hit) -> ControlFlow<()>;

/// How a move ended.
#[derive(Debug)]
pub enum Arrival {
    Hit(Hit),
    /// It went as far as it was to.
    Done,
}

pub struct Timeline {
    /// Before the machine, which they must not outlive.
    snapshots: Snapshots,
    machine: Machine,
    pub script: Rc<Script>,
    /// Where the machine is, between calls.
    here: Position,
    /// By the machine's clock, when the next snapshot is due, and how long after that the one after.
    due: Duration,
    interval: Duration,
    /// The instruction that is being counted, and the place of its stretch.
    pacer: Option<(usize, u64)>,
    /// Is asked every so often. If it says so, the move ends wherever it is, with [`Error::Interrupted`].
    pub should_stop: Box<dyn FnMut(&Position) -> bool>,
}

impl Timeline {
    /// At [`Script::first`]. The calling process must have only one thread, which becomes the tracer.
    pub fn new(script: Script, store: &Store, limits: Limits) -> Result<Self> {
        let script = Rc::new(script);
        let mut timeline = Self {
            snapshots: Snapshots::new(limits.memory / 2),
            machine: Machine::new(Rc::clone(&script), store, limits)?,
            script,
            here: Position::at(0),
            due: Duration::ZERO,
            interval: INTERVAL,
            pacer: None,
            should_stop: Box::new(|_| false),
        };
        timeline.keep()?;
        timeline.seek(&Position::at(timeline.script.first()))?;
        timeline.keep()?;
        Ok(timeline)
    }

    pub fn here(&self) -> &Position {
        &self.here
    }

    pub fn view(&self) -> Result<View<'_>> {
        Ok(self.machine.view()?)
    }

    /// The task of the script's own process that runs in the stretch at a place, if one does.
    pub fn turn(&self, place: usize) -> Option<u32> {
        self.machine.turn(place)
    }

    /// The number of the event that the stretch at a place leads to, or for the open stretch, of the last event.
    pub fn event(&self, place: usize) -> u64 {
        self.script.cues.get(place).or(self.script.cues.last()).map_or(0, |cue| cue.number)
    }

    /// Says which task runs in the open stretch. The machine must not be beyond the start of that.
    pub fn set_runner(&mut self, task: Option<u32>) {
        self.snapshots.forget_after(&Position::at(self.script.open()));
        (self.machine.runner, self.pacer) = (task, None);
    }

    /// How long the stretch that is under way has run.
    pub fn time_in_stretch(&self) -> Duration {
        self.machine.clock().saturating_sub(self.machine.stretch_began())
    }

    pub fn seek(&mut self, goal: &Position) -> Result<()> {
        let is_nearest =
            self.here.leads_to(goal) && self.snapshots.nearest(goal).is_none_or(|it| it.0.leads_to(&self.here));
        if is_nearest {
            self.travel(goal, &Traps::default(), &mut |_, _| Continue(())).map(drop)
        } else {
            self.return_to(goal)
        }
    }

    /// As [`Timeline::seek`], when the machine has strayed from [`Timeline::here`].
    fn return_to(&mut self, goal: &Position) -> Result<()> {
        let (position, snapshot) = self.snapshots.nearest(goal).expect("the first snapshot leads everywhere");
        self.machine.restore(snapshot)?;
        (self.here, self.due) = (position.clone(), snapshot.clock() + self.interval);
        self.travel(goal, &Traps::default(), &mut |_, _| Continue(())).map(drop)
    }

    /// Runs to the first hit, the start of the stretch at `place`, or the first named moment after `time` has passed.
    pub fn advance(&mut self, place: usize, time: Duration, traps: &Traps) -> Result<Arrival> {
        let mut arrival = Arrival::Done;
        let _ = self.explore(place, self.machine.clock().saturating_add(time), traps, &mut |_, hit| {
            arrival = Arrival::Hit(hit);
            Break(())
        })?;
        Ok(arrival)
    }

    /// Runs one instruction of whichever task is next.
    pub fn step(&mut self, traps: &Traps) -> Result<Hit> {
        let (halt, hit) = self.machine.run(&mut Course { step: true, ..Course::new(traps) })?;
        match halt {
            Halt::Event => self.here = Position::at(self.machine.place()),
            _ => self.here.push(Stride::Step, 1),
        }
        self.keep_if_due().map(|()| hit)
    }

    /// Goes to a position that is on the way from here.
    fn travel(&mut self, goal: &Position, traps: &Traps, watcher: Watcher) -> Result<ControlFlow<()>> {
        if self.explore(goal.place, Duration::MAX, traps, watcher)?.is_break() {
            return Ok(Break(()));
        }
        let way = self.here.way_to(goal).map(Vec::from_iter).ok_or_else(|| self.astray())?;
        for leg in way {
            if self.follow(leg, traps, watcher)?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Goes along a leg that is known to be there.
    fn follow(&mut self, leg: Leg, traps: &Traps, watcher: Watcher) -> Result<ControlFlow<()>> {
        let (start, mut done, mut is_overdue) = (self.here.clone(), 0, false);
        let all =
            if matches!(leg.stride, Stride::Touch(_)) { with_trap(traps, Some(leg.stride)) } else { traps.clone() };
        while done < leg.count {
            let mut course = Course { step: leg.stride == Stride::Step, ..Course::new(&all) };
            if let Stride::Visit(address) = leg.stride {
                course.counter =
                    Some(Counter { address, count: done, limit: if is_overdue { done + 1 } else { leg.count } });
                course.deadline = if is_overdue { Duration::MAX } else { self.due };
            }
            let (halt, mut hit) = self.machine.run(&mut course)?;
            let (count, is_on_leg) = match (halt, leg.stride, course.counter) {
                (Halt::Event, ..) => return Err(self.astray()),
                (_, _, Some(counter)) => (counter.count, self.is_at(&counter, halt)),
                (_, Stride::Touch(watch), _) if hit.touches.iter().all(|it| it.watch != watch) => (done, false),
                _ => (done + 1, true),
            };
            if count > done {
                (self.here, done) = (start.then(leg.stride, count), count);
            }
            is_overdue = halt == Halt::Overdue;
            if !is_on_leg && let Some(stride) = stride_to(&hit) {
                self.here.push(stride, 1);
            }
            hit.touches.retain(|touch| traps.watches.contains(&touch.watch));
            if !hit.is_empty() && watcher(&self.here, hit).is_break() {
                return Ok(Break(()));
            }
            if is_on_leg {
                self.keep_if_due()?;
            }
        }
        Ok(Continue(()))
    }

    /// Goes on to the start of the stretch at `place`, or until the clock shows `limit`, by no known way.
    ///
    /// An interrupt stops the task at a moment that has no name. So in a long stretch one instruction, the *pacer*, is
    /// counted all along, and when a snapshot is due the task stops at its next visit there.
    fn explore(&mut self, place: usize, limit: Duration, traps: &Traps, watcher: Watcher) -> Result<ControlFlow<()>> {
        let mut is_pacer_new = false;
        while self.here.place < place && self.machine.clock() < limit {
            let pacer = self.pacer.filter(|(at, _)| *at == self.here.place);
            let counter = pacer.map(|(_, address)| Counter { address, count: 0, limit: u64::MAX });
            let mut course = Course { counter, until: place, deadline: self.due.min(limit), ..Course::new(traps) };
            if std::mem::take(&mut is_pacer_new) {
                // Its first visit is known to come. Getting that far is progress, however the timing goes.
                (course.counter, course.deadline) = (counter.map(|it| Counter { limit: 1, ..it }), Duration::MAX);
            }
            let (mut halt, mut hit) = self.machine.run(&mut course)?;
            if halt == Halt::Overdue {
                course.counter.iter_mut().for_each(|counter| counter.limit = counter.count + 1);
                course.deadline = self.machine.clock() + GRACE;
                (halt, hit) = self.machine.run(&mut course)?;
            }
            self.name(&course, halt, &hit);
            if halt == Halt::Overdue {
                self.change_pacer()?;
                is_pacer_new = true;
            } else if !hit.is_empty() && watcher(&self.here, hit).is_break() {
                return self.keep_if_due().map(Break);
            }
            self.keep_if_due()?;
        }
        Ok(Continue(()))
    }

    /// Brings [`Timeline::here`] as near to the machine as names allow.
    fn name(&mut self, course: &Course, halt: Halt, hit: &Hit) {
        if self.machine.place() != self.here.place {
            self.here = Position::at(self.machine.place());
        }
        if halt != Halt::Event {
            course.counter.iter().for_each(|counter| self.here.push(Stride::Visit(counter.address), counter.count));
            if !course.counter.is_some_and(|counter| self.is_at(&counter, halt)) {
                stride_to(hit).into_iter().for_each(|stride| self.here.push(stride, 1));
            }
        }
    }

    /// The task no longer comes to the pacer, if there is one. Picks another from where it is now, and goes back to
    /// count from a moment that has a name.
    fn change_pacer(&mut self) -> Result<()> {
        let now = self.machine.next_address().ok_or_else(|| self.astray())?;
        let mut trail = vec![now];
        // If the walk leaves the stretch, so little of it is left that any instruction will do.
        let address = if self.walk(None, &mut trail)? { now } else { self.pick(&trail).unwrap_or(now) };
        self.return_to(&self.here.clone())?;
        self.keep()?;
        self.pacer = Some((self.here.place, address));
        Ok(())
    }

    /// Steps a little way, adding the address of each next instruction to `trail`. Returns whether that came to the
    /// goal: the end of a stride, or with none, of the stretch. The machine strays.
    fn walk(&mut self, goal: Option<Stride>, trail: &mut Vec<u64>) -> Result<bool> {
        let traps = with_trap(&Traps::default(), goal);
        for _ in 0..WALK {
            let (halt, hit) = self.machine.run(&mut Course { step: true, ..Course::new(&traps) })?;
            if halt == Halt::Event && goal.is_some() {
                return Err(self.astray());
            }
            if halt == Halt::Event || !hit.is_empty() {
                return Ok(true);
            }
            trail.extend(self.machine.next_address());
        }
        Ok(false)
    }

    /// The instruction on a trail that is best to count: one that is quick to count, and in the loop that came last.
    fn pick(&self, trail: &[u64]) -> Option<u64> {
        const LONGEST_INSTRUCTION: u64 = 15;
        let merit = |index: &usize| {
            let address = trail[*index];
            // A detour is slow where a jump leads into its midst, which is least likely just after where one leads.
            let was_jumped_to =
                index.checked_sub(1).is_some_and(|it| address.wrapping_sub(trail[it] + 1) >= LONGEST_INSTRUCTION);
            let speed = self.machine.suits_counter(address).map(|is_safe| is_safe || was_jumped_to);
            (speed, trail[..*index].contains(&address), *index)
        };
        (0..trail.len()).max_by_key(merit).map(|index| trail[index])
    }

    /// Whether the machine has halted at a counter's instruction, which it has then counted.
    fn is_at(&self, counter: &Counter, halt: Halt) -> bool {
        matches!(halt, Halt::Goal | Halt::Trap) && self.machine.next_address() == Some(counter.address)
    }

    fn keep(&mut self) -> Result<()> {
        if !self.snapshots.has(&self.here) {
            let started = Instant::now();
            self.snapshots.add(self.here.clone(), self.machine.snapshot()?);
            self.interval = INTERVAL.max(started.elapsed() * INTERVAL_PER_COST);
        }
        self.due = self.machine.clock() + self.interval;
        Ok(())
    }

    fn keep_if_due(&mut self) -> Result<()> {
        if self.machine.clock() < self.due {
            return Ok(());
        }
        self.keep()?;
        if (self.should_stop)(&self.here) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn astray(&self) -> Error {
        Error::Astray(self.event(self.here.place))
    }
}

/// The stride that leads to a hit, from any moment since the one before.
fn stride_to(hit: &Hit) -> Option<Stride> {
    let touch = hit.touches.iter().find(|touch| touch.by_instruction);
    hit.breakpoint.map(Stride::Visit).or(touch.map(|touch| Stride::Touch(touch.watch)))
}

/// `traps`, and the one that ends a stride.
fn with_trap(traps: &Traps, stride: Option<Stride>) -> Traps {
    let mut all = traps.clone();
    match stride {
        Some(Stride::Visit(address)) => drop(all.breakpoints.insert(address)),
        Some(Stride::Touch(watch)) if !all.watches.contains(&watch) => all.watches.push(watch),
        _ => {}
    }
    all
}
