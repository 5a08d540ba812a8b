//! Finding earlier positions.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use cordon_replay::steer::{Counter, Course, Halt, Hit, Traps};

use super::{Position, Stride, Timeline, WALK, with_trap};
use crate::Result;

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

/// What a backward search is after.
pub trait Quarry {
    fn accepts(&mut self, position: &Position, hit: &Hit) -> bool;

    /// Whether to pass over a span with many hits, which starts where the timeline is.
    fn skips(&mut self, _timeline: &Timeline) -> bool {
        false
    }
}

impl Timeline {
    /// The position one instruction before `goal`, or one event before it if that event had no stretch.
    pub fn before(&mut self, goal: &Position) -> Result<Position> {
        let (mut from, stride) = match goal.stride_back() {
            Some((earlier, Stride::Step)) => return Ok(earlier),
            Some((earlier, stride)) => (earlier, Some(stride)),
            None => {
                let start = Position::at(goal.place.saturating_sub(1));
                (self.snapshots.before(goal).filter(|it| it.place == start.place).cloned().unwrap_or(start), None)
            }
        };
        loop {
            match self.approach(&from, stride)? {
                Approach::Adjacent(position) => return Ok(position),
                Approach::Nearer(position) => from = position,
            }
        }
    }

    /// The last hit that the quarry accepts, after the start of the stretch at `floor` and no later than `goal`. A
    /// breakpoint at `goal` itself does not count.
    pub fn last_hit(
        &mut self,
        floor: usize,
        mut goal: Position,
        traps: &Traps,
        quarry: &mut dyn Quarry,
    ) -> Result<Option<(Position, Hit)>> {
        let (floor, mut is_first_span) = (Position::at(floor), true);
        while goal != floor && floor.leads_to(&goal) {
            let from = self.snapshots.before(&goal).filter(|it| floor.leads_to(it)).unwrap_or(&floor).clone();
            self.seek(&from)?;
            let (mut last, mut count) = (None, 0);
            let scan = self.travel(&goal, traps, &mut |position, mut hit| {
                hit.breakpoint.take_if(|_| is_first_span && *position == goal);
                if !hit.is_empty() && quarry.accepts(position, &hit) {
                    last = Some((position.clone(), hit));
                }
                count += 1;
                if count > MOST_HITS { Break(()) } else { Continue(()) }
            })?;
            if scan.is_break() {
                self.seek(&from)?;
                if !quarry.skips(self) {
                    goal = self.halve(&from, goal)?;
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
    fn halve(&mut self, from: &Position, goal: Position) -> Result<Position> {
        let (middle, goal) = match from.halfway_to(&goal) {
            Some(middle) => (middle, goal),
            None => {
                let stride = goal.stride_back().map(|(_, stride)| stride);
                let (Approach::Adjacent(middle) | Approach::Nearer(middle)) = self.approach(from, stride)?;
                let goal = stride.map_or(goal, |stride| middle.then(stride, 1));
                (middle, goal)
            }
        };
        self.seek(&middle)?;
        self.keep().map(|()| goal)
    }

    /// Gets nearer to the end of one stride from `from`, or with none, to the end of the stretch.
    ///
    /// Unless a few steps get there, it picks an instruction from late on the way, and counts the visits to that. The
    /// last of them is later still, and mostly within one round of a loop from the goal.
    fn approach(&mut self, from: &Position, goal: Option<Stride>) -> Result<Approach> {
        self.seek(from)?;
        self.keep()?;
        let approach = self.scout(from, goal);
        self.return_to(from).and(approach)
    }

    /// The machine starts at `from`, and strays.
    fn scout(&mut self, from: &Position, goal: Option<Stride>) -> Result<Approach> {
        let (traps, mut trail) = (with_trap(&Traps::default(), goal), Vec::new());
        if self.walk(goal, &mut trail)? {
            return Ok(Approach::Adjacent(from.then(Stride::Step, trail.len() as u64)));
        }
        let (mut address, walked) = (self.pick(&trail).ok_or_else(|| self.astray())?, self.machine.clock());
        self.machine.run(&mut Course::new(&traps))?;
        let length = self.machine.clock() - walked;
        if length > TOO_SHORT {
            self.return_to(from)?;
            let deadline = self.machine.clock() + length * 3 / 4;
            if self.machine.run(&mut Course { deadline, ..Course::new(&traps) })?.0 == Halt::Overdue {
                trail.clear();
                let has_left = self.walk(goal, &mut trail)? && goal.is_none();
                address = if has_left { trail.last().copied() } else { self.pick(&trail) }.unwrap_or(address);
            }
        }

        self.return_to(from)?;
        let mut counter = Counter { address, count: 0, limit: u64::MAX };
        let mut course = Course { counter: Some(counter), ..Course::new(&traps) };
        let (halt, _) = self.machine.run(&mut course)?;
        counter = course.counter.unwrap_or(counter);
        match counter.count.saturating_sub(self.is_at(&counter, halt).into()) {
            visits if visits > 0 && (halt == Halt::Event) == goal.is_none() => {
                Ok(Approach::Nearer(from.then(Stride::Visit(address), visits)))
            }
            _ => Err(self.astray()),
        }
    }
}
