//! Finding earlier positions.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use cordon_replay::debugger::{Counter, Hit, Request, Stepper, StopReason, Traps};

use super::forward::{Timeline, WALK, with_trap};
use super::position::{Position, Stride};
use super::steppable::Steppable;
use crate::error::Result;

/// A span with more hits than this is halved, since each costs a stop and only the last is wanted.
const MOST_HITS: u64 = 2 * WALK;
/// A run that is shorter than this is over before it can be interrupted.
const TOO_SHORT: Duration = Duration::from_micros(250);

/// A position on the way to a goal, with only the last stride to that goal between them.
enum Approach {
    /// One instruction before it.
    Adjacent(Position),
    Nearer(Position),
}

/// What a backward search is after. Its methods are called on the searching thread, and cannot fail.
pub trait HitFilter<S: Steppable = Stepper> {
    /// Is called for each hit in a span, in the order of the run. The spans come latest first, and may be repeated.
    fn accepts(&mut self, position: &Position, hit: &Hit) -> bool;

    /// Whether to pass over a span with many hits, which starts where the timeline is.
    fn skips(&mut self, _timeline: &Timeline<S>) -> bool {
        false
    }
}

pub struct AnyHit;

impl<S: Steppable> HitFilter<S> for AnyHit {
    fn accepts(&mut self, _: &Position, _: &Hit) -> bool {
        true
    }
}

/// The position one instruction before `goal`, or one event before it if that event had no interval.
pub fn before<S: Steppable>(timeline: &mut Timeline<S>, goal: &Position) -> Result<Position> {
    let (mut from, stride) = match goal.stride_back() {
        Some((earlier, Stride::Step)) => return Ok(earlier),
        Some((earlier, stride)) => (earlier, Some(stride)),
        None => {
            let start = Position::at(goal.index.saturating_sub(1));
            (timeline.snapshots.before(goal).filter(|it| it.index == start.index).cloned().unwrap_or(start), None)
        }
    };
    loop {
        match approach(timeline, &from, stride)? {
            Approach::Adjacent(position) => return Ok(position),
            Approach::Nearer(position) => from = position,
        }
    }
}

/// The last hit that the filter accepts, after the start of the interval at `floor` and no later than `goal`. A
/// breakpoint at `goal` itself does not count.
pub fn last_hit<S: Steppable>(
    timeline: &mut Timeline<S>,
    floor: usize,
    mut goal: Position,
    traps: &Traps,
    filter: &mut dyn HitFilter<S>,
) -> Result<Option<(Position, Hit)>> {
    let (floor, mut is_first_span) = (Position::at(floor), true);
    while goal != floor && floor.leads_to(&goal) {
        let from = timeline.snapshots.before(&goal).filter(|it| floor.leads_to(it)).unwrap_or(&floor).clone();
        timeline.seek(&from)?;
        let (mut last, mut count) = (None, 0);
        let scan = timeline.travel(&goal, traps, &mut |position, mut hit| {
            if is_first_span && *position == goal {
                hit.breakpoint = None;
            }
            if !hit.is_empty() && filter.accepts(position, &hit) {
                last = Some((position.clone(), hit));
            }
            count += 1;
            if count > MOST_HITS { Break(()) } else { Continue(()) }
        })?;
        if scan.is_break() {
            timeline.seek(&from)?;
            if !filter.skips(timeline) {
                goal = halve(timeline, &from, goal)?;
                continue;
            }
        } else if last.is_some() {
            return Ok(last);
        }
        (goal, is_first_span) = (from, false);
    }
    Ok(None)
}

/// Takes a snapshot between two positions. Returns the later one, by a way that passes the snapshot.
fn halve<S: Steppable>(timeline: &mut Timeline<S>, from: &Position, goal: Position) -> Result<Position> {
    let (middle, goal) = match from.halfway_to(&goal) {
        Some(middle) => (middle, goal),
        None => {
            let stride = goal.stride_back().map(|(_, stride)| stride);
            let (Approach::Adjacent(middle) | Approach::Nearer(middle)) = approach(timeline, from, stride)?;
            let goal = stride.map_or(goal, |stride| middle.then(stride, 1));
            (middle, goal)
        }
    };
    timeline.seek(&middle)?;
    timeline.keep().map(|()| goal)
}

/// Gets nearer to the end of one stride from `from`, or with none, to the end of the interval.
///
/// Unless a few steps get there, it picks an instruction from late on the way, and counts the visits to that. The
/// last of them is later still, and mostly within one round of a loop from the goal.
fn approach<S: Steppable>(timeline: &mut Timeline<S>, from: &Position, goal: Option<Stride>) -> Result<Approach> {
    timeline.seek(from)?;
    timeline.keep()?;
    let approach = probe_ahead(timeline, from, goal);
    timeline.return_to(from).and(approach)
}

/// The stepper starts at `from`, and strays.
fn probe_ahead<S: Steppable>(timeline: &mut Timeline<S>, from: &Position, goal: Option<Stride>) -> Result<Approach> {
    let (traps, mut trail) = (with_trap(&Traps::default(), goal), Vec::new());
    if timeline.walk(goal, &mut trail)? {
        return Ok(Approach::Adjacent(from.then(Stride::Step, trail.len() as u64)));
    }
    let (mut address, walked) =
        (timeline.pick(&trail).ok_or_else(|| timeline.unrepeatable())?, timeline.stepper.clock());
    timeline.stepper.run(&mut Request::new(&traps))?;
    let length = timeline.stepper.clock() - walked;
    if length > TOO_SHORT {
        timeline.return_to(from)?;
        let deadline = timeline.stepper.clock() + length * 3 / 4;
        if timeline.stepper.run(&mut Request { deadline, ..Request::new(&traps) })?.0 == StopReason::Overdue {
            trail.clear();
            let has_left = timeline.walk(goal, &mut trail)? && goal.is_none();
            address = if has_left { trail.last().copied() } else { timeline.pick(&trail) }.unwrap_or(address);
        }
    }

    timeline.return_to(from)?;
    let mut counter = Counter { address, count: 0, limit: u64::MAX };
    let mut request = Request { counter: Some(counter), ..Request::new(&traps) };
    let (reason, _) = timeline.stepper.run(&mut request)?;
    counter = request.counter.unwrap_or(counter);
    match counter.count.saturating_sub(timeline.is_at(&counter, reason).into()) {
        visits if visits > 0 && (reason == StopReason::Event) == goal.is_none() => {
            Ok(Approach::Nearer(from.then(Stride::Visit(address), visits)))
        }
        _ => Err(timeline.unrepeatable()),
    }
}
