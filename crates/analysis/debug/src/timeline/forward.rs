//! Going forward, naming each moment on the way, and going to a moment that has a name.

use std::cmp::Reverse;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cordon_log::Store;
use cordon_replay::Limits;
use cordon_replay::debugger::{Counter, Hit, Request, Slice, Stepper, StopReason, Traps, View};

use super::position::{Leg, Position, Stride};
use super::snapshots::{Kept, Snapshots};
use super::steppable::Steppable;
use crate::error::{Error, Result};

/// The time between snapshots, unless they take more than a part in so many of it.
const PERIOD: Duration = Duration::from_millis(50);
const PERIOD_PER_COST: u32 = 8;
/// How much longer an interval is given to come to a moment that has a name.
const GRACE: Duration = Duration::from_millis(10);
/// How many instructions are stepped to find one that is worth counting.
pub(super) const WALK: u64 = 64;

/// Is called with each hit on the way, and may stop there.
type OnHit<'a> = &'a mut dyn FnMut(&Position, Hit) -> ControlFlow<()>;

/// How a move ended.
#[derive(Debug)]
pub enum Arrival {
    Hit(Hit),
    /// It went as far as it was to.
    Done,
}

pub struct Timeline<S: Steppable = Stepper> {
    /// Declared before the stepper, which they must not outlive.
    pub(super) snapshots: Snapshots<S::Snapshot>,
    pub(super) stepper: S,
    /// Where the stepper is, between calls.
    here: Position,
    /// By the stepper's clock, when the next snapshot is due, and how long after that the one after.
    due: Duration,
    period: Duration,
    /// The index of an interval, and the instruction that is being counted in it.
    pacer: Option<(usize, u64)>,
    /// Is asked at each snapshot. If it says so, the move ends wherever it is, with [`Error::Interrupted`].
    pub should_stop: Box<dyn FnMut(&Position) -> bool>,
}

impl Timeline {
    /// At [`Slice::first`]. The calling process must have only one thread, which becomes the tracer.
    pub fn new(slice: Slice, store: &Store, limits: Limits) -> Result<Self> {
        let first = Position::at(slice.first());
        let mut timeline = Self::over(Stepper::new(Rc::new(slice), store, limits)?, limits.memory / 2)?;
        timeline.seek(&first)?;
        timeline.keep()?;
        Ok(timeline)
    }

    pub fn slice(&self) -> &Rc<Slice> {
        self.stepper.slice()
    }

    pub fn view(&self) -> Result<View<'_>> {
        Ok(self.stepper.view()?)
    }

    /// The task of the slice's own process that runs in the interval at an index, if one does.
    pub fn turn(&self, index: usize) -> Option<u32> {
        self.stepper.turn(index)
    }

    /// Says which task runs in the open interval. The stepper must not be beyond the start of that.
    pub fn set_open_task(&mut self, task: Option<u32>) {
        self.snapshots.forget_after(&Position::at(self.slice().open()));
        (self.stepper.open_task, self.pacer) = (task, None);
    }

    /// How long the interval that is under way has run.
    pub fn time_in_interval(&self) -> Duration {
        self.stepper.clock().saturating_sub(self.stepper.interval_began())
    }
}

impl<S: Steppable> Timeline<S> {
    /// `stepper` is at its start. The snapshots may take `room` bytes.
    pub(super) fn over(stepper: S, room: u64) -> Result<Self> {
        let mut timeline = Self {
            snapshots: Snapshots::new(room),
            stepper,
            here: Position::at(0),
            due: Duration::ZERO,
            period: PERIOD,
            pacer: None,
            should_stop: Box::new(|_| false),
        };
        timeline.keep()?;
        Ok(timeline)
    }

    pub fn here(&self) -> &Position {
        &self.here
    }

    /// The number of the event that the interval at an index leads to, or for the open interval, of the last event.
    pub fn event(&self, index: usize) -> u64 {
        self.stepper.event_number(index)
    }

    /// Goes to a position that this timeline has named, from here or from the nearest snapshot.
    pub fn seek(&mut self, goal: &Position) -> Result<()> {
        let is_nearest =
            self.here.leads_to(goal) && self.snapshots.nearest(goal).is_none_or(|it| it.position.leads_to(&self.here));
        if is_nearest {
            self.travel(goal, &Traps::default(), &mut |_, _| Continue(())).map(drop)
        } else {
            self.return_to(goal)
        }
    }

    /// As [`Timeline::seek`], when the stepper has strayed from [`Timeline::here`].
    pub(super) fn return_to(&mut self, goal: &Position) -> Result<()> {
        let Kept { position, snapshot, clock, .. } =
            self.snapshots.nearest(goal).expect("the first snapshot leads everywhere");
        self.stepper.restore(snapshot)?;
        (self.here, self.due) = (position.clone(), *clock + self.period);
        self.travel(goal, &Traps::default(), &mut |_, _| Continue(())).map(drop)
    }

    /// Runs to the first hit, the start of the interval at `index`, or the first named moment after `time` has passed.
    pub fn advance(&mut self, index: usize, time: Duration, traps: &Traps) -> Result<Arrival> {
        let mut arrival = Arrival::Done;
        let _has_hit = self.explore(index, self.stepper.clock().saturating_add(time), traps, &mut |_, hit| {
            arrival = Arrival::Hit(hit);
            Break(())
        })?;
        Ok(arrival)
    }

    /// Runs one instruction of whichever task is next.
    pub fn step(&mut self, traps: &Traps) -> Result<Hit> {
        let (reason, hit) = self.stepper.run(&mut Request { step: true, ..Request::new(traps) })?;
        match reason {
            StopReason::Event => self.here = Position::at(self.stepper.index()),
            _ => self.here.push(Stride::Step, 1),
        }
        self.keep_if_due().map(|()| hit)
    }

    /// Goes to a position that is on the way from here.
    pub(super) fn travel(&mut self, goal: &Position, traps: &Traps, on_hit: OnHit) -> Result<ControlFlow<()>> {
        if self.explore(goal.index, Duration::MAX, traps, on_hit)?.is_break() {
            return Ok(Break(()));
        }
        let way = self.here.way_to(goal).map(Vec::from_iter).ok_or_else(|| self.unrepeatable())?;
        for leg in way {
            if self.follow(leg, traps, on_hit)?.is_break() {
                return Ok(Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Goes along a leg that is known to be there.
    fn follow(&mut self, leg: Leg, traps: &Traps, on_hit: OnHit) -> Result<ControlFlow<()>> {
        let (start, mut done, mut is_overdue) = (self.here.clone(), 0, false);
        let all =
            if matches!(leg.stride, Stride::Watch(_)) { with_trap(traps, Some(leg.stride)) } else { traps.clone() };
        while done < leg.count {
            let mut request = Request { step: leg.stride == Stride::Step, ..Request::new(&all) };
            if let Stride::Visit(address) = leg.stride {
                request.counter =
                    Some(Counter { address, count: done, limit: if is_overdue { done + 1 } else { leg.count } });
                request.deadline = if is_overdue { Duration::MAX } else { self.due };
            }
            let (reason, mut hit) = self.stepper.run(&mut request)?;
            let (count, is_on_leg) = match (reason, leg.stride, request.counter) {
                (StopReason::Event, ..) => return Err(self.unrepeatable()),
                (_, _, Some(counter)) => (counter.count, self.is_at(&counter, reason)),
                (_, Stride::Watch(watch), _) if hit.watches.iter().all(|it| it.watch != watch) => (done, false),
                _ => (done + 1, true),
            };
            if count > done {
                (self.here, done) = (start.then(leg.stride, count), count);
            }
            is_overdue = reason == StopReason::Overdue;
            if !is_on_leg && let Some(stride) = stride_to(&hit) {
                self.here.push(stride, 1);
            }
            hit.watches.retain(|watch_hit| traps.watches.contains(&watch_hit.watch));
            if !hit.is_empty() && on_hit(&self.here, hit).is_break() {
                return Ok(Break(()));
            }
            if is_on_leg {
                self.keep_if_due()?;
            }
        }
        Ok(Continue(()))
    }

    /// Goes on to the start of the interval at `index`, or until the clock shows `limit`, by no known way.
    ///
    /// An interrupt stops the task at a moment that has no name. So in a long interval one instruction, the *pacer*, is
    /// counted all along, and when a snapshot is due the task stops at its next visit there.
    fn explore(&mut self, index: usize, limit: Duration, traps: &Traps, on_hit: OnHit) -> Result<ControlFlow<()>> {
        let mut is_pacer_new = false;
        while self.here.index < index && self.stepper.clock() < limit {
            let pacer = self.pacer.filter(|(at, _)| *at == self.here.index);
            let counter = pacer.map(|(_, address)| Counter { address, count: 0, limit: u64::MAX });
            let mut request = Request { counter, until: index, deadline: self.due.min(limit), ..Request::new(traps) };
            if std::mem::take(&mut is_pacer_new) {
                // Its first visit is known to come. Getting that far is progress, however the timing goes.
                (request.counter, request.deadline) = (counter.map(|it| Counter { limit: 1, ..it }), Duration::MAX);
            }
            let (mut reason, mut hit) = self.stepper.run(&mut request)?;
            if reason == StopReason::Overdue {
                if let Some(counter) = &mut request.counter {
                    counter.limit = counter.count + 1;
                }
                request.deadline = self.stepper.clock() + GRACE;
                (reason, hit) = self.stepper.run(&mut request)?;
            }
            self.update_position(&request, reason, &hit);
            if reason == StopReason::Overdue {
                self.change_pacer()?;
                is_pacer_new = true;
            } else if !hit.is_empty() && on_hit(&self.here, hit).is_break() {
                return self.keep_if_due().map(Break);
            }
            self.keep_if_due()?;
        }
        Ok(Continue(()))
    }

    /// Brings [`Timeline::here`] as near to the stepper as names allow.
    fn update_position(&mut self, request: &Request, reason: StopReason, hit: &Hit) {
        if self.stepper.index() != self.here.index {
            self.here = Position::at(self.stepper.index());
        }
        if reason == StopReason::Event {
            return;
        }
        if let Some(counter) = request.counter {
            self.here.push(Stride::Visit(counter.address), counter.count);
            if self.is_at(&counter, reason) {
                return;
            }
        }
        if let Some(stride) = stride_to(hit) {
            self.here.push(stride, 1);
        }
    }

    /// The task no longer comes to the pacer, if there is one. Picks another from where it is now, and goes back to
    /// count from a moment that has a name.
    fn change_pacer(&mut self) -> Result<()> {
        let now = self.stepper.next_address().ok_or_else(|| self.unrepeatable())?;
        let mut trail = vec![now];
        // If the walk leaves the interval, so little of it is left that any instruction will do.
        let address = if self.walk(None, &mut trail)? { now } else { self.pick(&trail).unwrap_or(now) };
        self.return_to(&self.here.clone())?;
        self.keep()?;
        self.pacer = Some((self.here.index, address));
        Ok(())
    }

    /// Steps a little way, adding the address of each next instruction to `trail`. Returns whether that came to the
    /// goal: the end of a stride, or with none, of the interval. The stepper strays.
    pub(super) fn walk(&mut self, goal: Option<Stride>, trail: &mut Vec<u64>) -> Result<bool> {
        let traps = with_trap(&Traps::default(), goal);
        for _ in 0..WALK {
            let (reason, hit) = self.stepper.run(&mut Request { step: true, ..Request::new(&traps) })?;
            if reason == StopReason::Event && goal.is_some() {
                return Err(self.unrepeatable());
            }
            if reason == StopReason::Event || !hit.is_empty() {
                return Ok(true);
            }
            trail.extend(self.stepper.next_address());
        }
        Ok(false)
    }

    /// The instruction on a trail that is best to count: one that is quick to count, and in the loop that came last.
    pub(super) fn pick(&self, trail: &[u64]) -> Option<u64> {
        const LONGEST_INSTRUCTION: u64 = 15;
        let merit = |index: &usize| {
            let address = trail[*index];
            // A detour is slow where a jump leads into its midst, which is least likely just after where one leads.
            let was_jumped_to =
                index.checked_sub(1).is_some_and(|it| address.wrapping_sub(trail[it] + 1) >= LONGEST_INSTRUCTION);
            // The fewer debug registers its guards take, the likelier that there are enough.
            let cost = self.stepper.counter_cost(address);
            let speed = cost.map(|cost| (!cost.covers_others || was_jumped_to, Reverse(cost.guards)));
            (speed, trail[..*index].contains(&address), *index)
        };
        (0..trail.len()).max_by_key(merit).map(|index| trail[index])
    }

    /// Whether the stepper has stopped at a counter's instruction, which it has then counted.
    pub(super) fn is_at(&self, counter: &Counter, reason: StopReason) -> bool {
        matches!(reason, StopReason::Goal | StopReason::Trap) && self.stepper.next_address() == Some(counter.address)
    }

    /// Takes a snapshot here, unless there is one.
    pub(super) fn keep(&mut self) -> Result<()> {
        if !self.snapshots.has(&self.here) {
            let started = Instant::now();
            let (snapshot, weight) = self.stepper.snapshot()?;
            self.snapshots.add(Kept { position: self.here.clone(), snapshot, clock: self.stepper.clock(), weight });
            self.period = PERIOD.max(started.elapsed() * PERIOD_PER_COST);
        }
        self.due = self.stepper.clock() + self.period;
        Ok(())
    }

    fn keep_if_due(&mut self) -> Result<()> {
        if self.stepper.clock() < self.due {
            return Ok(());
        }
        self.keep()?;
        if (self.should_stop)(&self.here) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(super) fn unrepeatable(&self) -> Error {
        Error::Unrepeatable(self.event(self.here.index))
    }
}

/// The stride that leads to a hit, from any moment since the one before.
fn stride_to(hit: &Hit) -> Option<Stride> {
    let watch_hit = hit.watches.iter().find(|watch_hit| watch_hit.by_instruction);
    hit.breakpoint.map(Stride::Visit).or(watch_hit.map(|watch_hit| Stride::Watch(watch_hit.watch)))
}

/// `traps`, and the one that ends a stride.
pub(super) fn with_trap(traps: &Traps, stride: Option<Stride>) -> Traps {
    let mut all = traps.clone();
    match stride {
        Some(Stride::Visit(address)) => _ = all.breakpoints.insert(address),
        Some(Stride::Watch(watch)) if !all.watches.contains(&watch) => all.watches.push(watch),
        _ => {}
    }
    all
}
