//! The timeline, over a simulated program in which each moment can be told from every other.

use std::time::Duration;

use cordon_replay::debugger::{CounterCost, Hit, Request, StopReason, Traps, Watch, WatchHit};

use super::backward::{AnyHit, before, last_hit};
use super::steppable::Steppable;
use super::{Arrival, Position, Timeline};
use crate::error::{Error, Result};

/// With this, a snapshot is due every 5,000 instructions.
const INSTRUCTION_TIME: Duration = Duration::from_micros(10);
/// The instruction at this address writes what [`WATCH`] watches.
const STORE: u64 = 0x900;
const WATCH: Watch = Watch { address: 8, length: 8, reads: false };

/// The index of an interval, and how many of its instructions have run.
type Moment = (usize, usize);

struct Simulation {
    /// The addresses of each interval's instructions.
    intervals: Vec<Vec<u64>>,
    now: Moment,
    /// How many instructions have run, those that were undone included.
    work: usize,
}

impl Steppable for Simulation {
    type Snapshot = Moment;

    fn index(&self) -> usize {
        self.now.0
    }

    fn clock(&self) -> Duration {
        INSTRUCTION_TIME * (self.intervals[..self.now.0].iter().map(Vec::len).sum::<usize>() + self.now.1) as u32
    }

    fn next_address(&self) -> Option<u64> {
        Some(self.intervals.get(self.now.0)?[self.now.1])
    }

    fn counter_cost(&self, _: u64) -> Option<CounterCost> {
        Some(CounterCost { covers_others: false, guards: 0 })
    }

    fn event_number(&self, index: usize) -> u64 {
        index as u64 + 1
    }

    fn run(&mut self, request: &mut Request) -> Result<(StopReason, Hit)> {
        loop {
            let has_stored = self.next_address() == Some(STORE) && request.traps.watches.contains(&WATCH);
            let (index, done) = (self.now.0, self.now.1 + 1);
            let is_event = done == self.intervals[index].len();
            self.now = if is_event { (index + 1, 0) } else { (index, done) };
            self.work += 1;

            let next = self.next_address();
            let store = WatchHit { watch: WATCH, old: None, new: None, by_instruction: true };
            let breakpoint = next.filter(|address| request.traps.breakpoints.contains(address));
            let hit = Hit { breakpoint, watches: Vec::from_iter(has_stored.then_some(store)) };
            if is_event {
                return Ok((StopReason::Event, hit));
            }
            let mut is_goal = request.step;
            if let Some(counter) = request.counter.as_mut().filter(|counter| next == Some(counter.address)) {
                counter.count += 1;
                is_goal |= counter.count >= counter.limit;
            }
            if is_goal {
                return Ok((StopReason::Goal, hit));
            } else if !hit.is_empty() {
                return Ok((StopReason::Trap, hit));
            } else if self.clock() >= request.deadline {
                return Ok((StopReason::Overdue, hit));
            }
        }
    }

    fn snapshot(&mut self) -> Result<(Moment, u64)> {
        Ok((self.now, 1))
    }

    fn restore(&mut self, snapshot: &mut Moment) -> Result<()> {
        self.now = *snapshot;
        Ok(())
    }
}

/// `rounds` times round a loop of five instructions at `start`.
fn looping(start: u64, rounds: usize) -> Vec<u64> {
    [0, 4, 8, 12, 16].map(|offset| start + offset).repeat(rounds)
}

/// A short interval, and then a long one with two loops, a store between them, and a few instructions to end with.
fn timeline() -> Timeline<Simulation> {
    let long = [looping(0x100, 10_000), vec![STORE], looping(0x200, 10_000), vec![0x300, 0x304, 0x308]].concat();
    over(vec![vec![0x10, 0x14], long])
}

fn over(intervals: Vec<Vec<u64>>) -> Timeline<Simulation> {
    Timeline::over(Simulation { intervals, now: (0, 0), work: 0 }, u64::MAX).unwrap()
}

fn breaking_at(address: u64) -> Traps {
    Traps { breakpoints: [address].into(), ..Traps::default() }
}

#[test]
fn a_stop_has_a_name_that_leads_back_to_it_from_a_near_snapshot() {
    let mut timeline = timeline();
    assert!(matches!(timeline.advance(2, Duration::MAX, &breaking_at(0x304)), Ok(Arrival::Hit(_))));
    let (position, moment) = (timeline.here().clone(), timeline.stepper.now);
    assert_eq!(moment, (1, 100_002));

    timeline.seek(&Position::at(1)).unwrap();
    assert_eq!(timeline.stepper.now, (1, 0));
    timeline.stepper.work = 0;
    timeline.seek(&position).unwrap();
    assert_eq!(timeline.stepper.now, moment);
    assert!(timeline.stepper.work < 10_000, "{}", timeline.stepper.work);
}

#[test]
fn stepping_back_retraces_each_instruction_of_a_loop_and_crosses_an_event() {
    let mut timeline = timeline();
    timeline.advance(2, Duration::MAX, &Traps::default()).unwrap();
    let step_back = |timeline: &mut Timeline<Simulation>| {
        let earlier = before(timeline, &timeline.here().clone()).unwrap();
        timeline.seek(&earlier).unwrap();
        timeline.stepper.now
    };
    for done in (99_980..100_004).rev() {
        assert_eq!(step_back(&mut timeline), (1, done));
    }
    timeline.seek(&Position::at(1)).unwrap();
    assert_eq!([step_back(&mut timeline), step_back(&mut timeline)], [(0, 1), (0, 0)]);
}

#[test]
fn a_search_backward_finds_the_last_hit_however_many_came_before() {
    let mut timeline = timeline();
    timeline.advance(2, Duration::MAX, &Traps::default()).unwrap();
    let mut go_back = |traps: &Traps| {
        let here = timeline.here().clone();
        let (position, _) = last_hit(&mut timeline, 0, here, traps, &mut AnyHit).unwrap()?;
        timeline.seek(&position).unwrap();
        Some(timeline.stepper.now)
    };
    assert_eq!(go_back(&Traps { watches: vec![WATCH], ..Traps::default() }), Some((1, 50_001)));
    assert_eq!(go_back(&breaking_at(0x108)), Some((1, 49_997)));
    assert_eq!(go_back(&breaking_at(0x108)), Some((1, 49_992)));
    assert_eq!(go_back(&breaking_at(0x200)), None);
}

#[test]
fn an_interrupted_move_ends_at_a_position_with_a_name() {
    let mut timeline = timeline();
    timeline.should_stop = Box::new(|here| !here.is_at_start());
    assert!(matches!(timeline.advance(2, Duration::MAX, &Traps::default()), Err(Error::Interrupted)));
    let (position, moment) = (timeline.here().clone(), timeline.stepper.now);
    timeline.should_stop = Box::new(|_| false);
    timeline.snapshots.forget_after(&Position::at(0));
    timeline.return_to(&position).unwrap();
    assert_eq!(timeline.stepper.now, moment);
}

#[test]
fn a_program_that_runs_differently_the_second_time_is_reported() {
    let mut timeline = over(vec![vec![1, 2, 3, 4]]);
    timeline.advance(1, Duration::MAX, &breaking_at(3)).unwrap();
    timeline.stepper.intervals[0][2] = 9;
    assert!(matches!(timeline.return_to(&timeline.here().clone()), Err(Error::Unrepeatable(1))));
}
