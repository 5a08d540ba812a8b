//! When checkpoints are due.
//!
//! A new *epoch* begins whenever the whole box has used so much CPU time, and each group is saved at its first event in
//! it. So an idle box stores nothing, and whatever is running has a checkpoint in the recent part of the log.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use cordon_tracee::{Result, Tid};

/// How often in an epoch the processes' times are read, if they run flat out.
const POLLS_PER_EPOCH: u64 = 8;
const LONGEST_BETWEEN_POLLS: u64 = 1_000_000;
/// What a fork or an exec counts as, since a process may come and go between two polls.
const COST_OF_A_STREAM: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Clock {
    every: Duration,
    epoch: u64,
    spent: Duration,
    next_poll: u64,
    /// What each process had used at the latest poll, and how many streams had begun.
    used: HashMap<Tid, Duration>,
    streams: u32,
}

impl Clock {
    pub fn new(every: Duration) -> Self {
        Self { every, epoch: 0, spent: Duration::ZERO, next_poll: 0, used: HashMap::new(), streams: 0 }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether a space is due that was saved in the epoch `saved`. One that has had no event is not.
    pub fn is_due(&self, saved: Option<u64>) -> bool {
        saved.is_some_and(|epoch| epoch != self.epoch)
    }

    /// Now and then, counts the time that `processes` have used, and returns those that have been busy. `cpu_time`
    /// gives `None` for one that has gone. `streams` is how many have begun in the whole run.
    pub fn poll(
        &mut self,
        now: u64,
        processes: impl Iterator<Item = Tid>,
        streams: u32,
        cpu_time: impl Fn(Tid) -> Result<Option<Duration>>,
    ) -> Result<Vec<Tid>> {
        let mut busy = Vec::new();
        if now < self.next_poll {
            return Ok(busy);
        }
        let interval = u64::try_from(self.every.as_micros()).unwrap_or(u64::MAX) / POLLS_PER_EPOCH;
        self.next_poll = now + interval.min(LONGEST_BETWEEN_POLLS);
        let before = std::mem::take(&mut self.used);
        for process in processes {
            if let Entry::Vacant(unseen) = self.used.entry(process)
                && let Some(total) = cpu_time(process)?
            {
                let used = total.saturating_sub(before.get(&process).copied().unwrap_or_default());
                self.spent += used;
                unseen.insert(total);
                if !used.is_zero() {
                    busy.push(process);
                }
            }
        }
        self.spent += COST_OF_A_STREAM * (streams - std::mem::replace(&mut self.streams, streams));
        if self.spent >= self.every {
            self.epoch += 1;
            self.spent = Duration::ZERO;
        }
        Ok(busy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls at `second`, with two threads of a process that has used `millis`, and one that has used nothing.
    fn poll(clock: &mut Clock, second: u64, millis: u64, streams: u32) -> Vec<Tid> {
        let cpu_time = |tid| Ok(Some(Duration::from_millis(if tid == Tid(1) { millis } else { 0 })));
        clock.poll(second * 1_000_000, [Tid(1), Tid(1), Tid(2)].into_iter(), streams, cpu_time).unwrap()
    }

    #[test]
    fn epochs_pass_with_cpu_time_and_not_with_idleness() {
        let mut clock = Clock::new(Duration::from_millis(100));
        assert_eq!(poll(&mut clock, 1, 60, 0), [Tid(1)]);
        assert_eq!(poll(&mut clock, 500, 60, 0), []);
        assert!(!clock.is_due(Some(0)));
        poll(&mut clock, 501, 100, 0);
        assert_eq!([Some(0), Some(1), None].map(|saved| clock.is_due(saved)), [true, false, false]);
    }

    #[test]
    fn processes_that_are_too_brief_to_be_seen_still_count() {
        let mut clock = Clock::new(Duration::from_millis(100));
        poll(&mut clock, 1, 0, 100);
        assert_eq!(clock.epoch(), 1);
    }
}
