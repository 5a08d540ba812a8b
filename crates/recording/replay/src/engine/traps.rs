//! What a debugger can ask of a run, besides reaching the event's point.

use std::collections::BTreeSet;
use std::time::Instant;

use cordon_tracee::Watch;

/// Where to stop.
#[derive(Clone, Debug, Default)]
pub struct Traps {
    pub breakpoints: BTreeSet<u64>,
    /// The CPU has room for four.
    pub watches: Vec<Watch>,
}

/// Counts the times that the running task comes to an instruction, not counting where it starts.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub address: u64,
    pub count: u64,
    /// The task stops when the count reaches this.
    pub limit: u64,
}

/// The reasons for a run to stop short of the event's point.
#[derive(Debug)]
pub struct Steering<'a> {
    pub traps: &'a Traps,
    /// Only one instruction is to run. A `rep` is one, however often it repeats.
    pub step: bool,
    pub counter: Option<Counter>,
    /// The driver must interrupt the task once this has passed; see [`super::Run::deadline`].
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// An event is complete, and the next one's interval has not begun.
    Event,
    /// The step is taken, or the counter has reached its limit.
    Goal,
    Trap,
    /// The deadline has passed. This is the one stop that cannot be repeated.
    Overdue,
}

impl Steering<'_> {
    pub(super) fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The task has moved, and stands before the instruction at `address`. Counts that visit, and says whether to stop.
    pub(super) fn visit(&mut self, address: u64, has_watch_fired: bool) -> Option<StopReason> {
        let mut has_counted_out = false;
        if let Some(counter) = self.counter.as_mut().filter(|counter| counter.address == address) {
            counter.count += 1;
            has_counted_out = counter.count >= counter.limit;
        }
        if self.step || has_counted_out {
            Some(StopReason::Goal)
        } else if has_watch_fired || self.traps.breakpoints.contains(&address) {
            Some(StopReason::Trap)
        } else {
            self.is_overdue().then_some(StopReason::Overdue)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_counts_only_its_own_instruction_even_at_a_breakpoint() {
        let traps = Traps { breakpoints: [7].into(), ..Traps::default() };
        let counter = Some(Counter { address: 7, count: 0, limit: 2 });
        let mut steering = Steering { traps: &traps, step: false, counter, deadline: None };
        assert_eq!(steering.visit(8, false), None);
        assert_eq!(steering.visit(7, false), Some(StopReason::Trap));
        assert_eq!(steering.visit(7, false), Some(StopReason::Goal));
        assert_eq!(steering.counter.unwrap().count, 2);
    }

    #[test]
    fn a_stop_that_can_be_repeated_comes_before_the_deadline() {
        let traps = Traps::default();
        let mut steering = Steering { traps: &traps, step: false, counter: None, deadline: Some(Instant::now()) };
        assert_eq!(steering.visit(1, false), Some(StopReason::Overdue));
        assert_eq!(steering.visit(1, true), Some(StopReason::Trap));
        steering.step = true;
        assert_eq!(steering.visit(1, true), Some(StopReason::Goal));
    }
}
