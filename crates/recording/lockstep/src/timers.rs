//! Timers on CPU time, which run in every variant and expire by vote.
//!
//! A variant's expiry is pending until at least half of them have had it. Then all are given the signal, and a variant
//! that has it later is not given it again.

use std::collections::HashMap;

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{Memory as _, failed, nr};
use cordon_tracee::Signal;
use libc::{SIGALRM, SIGPROF, SIGVTALRM};

use crate::follower::outcome::Outcome;
use crate::follower::process::Follower;
use cordon_monitor::Result;

/// `CLOCK_PROCESS_CPUTIME_ID`, and the same as the C library spells it. A follower's one thread plays all the tasks,
/// so a timer on a thread's own clock is left to the leader.
const PROCESS_CLOCKS: [i32; 2] = [2, -6];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Timer {
    /// One of `setitimer`, by its signal.
    Interval(i32),
    /// One of `timer_create`, by the leader's id.
    Posix(i32),
}

#[derive(Clone, Debug, Default)]
struct Ballot {
    /// How many expiries each variant has had.
    counts: Vec<u64>,
    delivered: u64,
}

impl Ballot {
    fn new(variants: usize) -> Self {
        Self { counts: vec![0; variants], delivered: 0 }
    }

    /// Returns whether this expiry makes one due.
    fn cast(&mut self, variant: usize) -> bool {
        self.counts[variant] += 1;
        let in_favour = self.counts.iter().filter(|count| **count > self.delivered).count();
        let carries = 2 * in_favour >= self.counts.len();
        self.delivered += u64::from(carries);
        carries
    }
}

/// A signal that the followers' votes have made due.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub signal: Signal,
    /// The task that it is for, if it is not for any.
    pub target: Option<u32>,
}

#[derive(Debug)]
struct Running {
    expiry: Expiry,
    ballot: Ballot,
    /// Each follower's id for it.
    ids: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Timers(HashMap<Timer, Running>);

impl Timers {
    /// Does in the followers what a syscall that succeeded has done to such a timer of the leader's.
    pub fn follow(&mut self, followers: &mut [Follower], outcome: &Outcome) -> Result<()> {
        let Some((number, _)) = followers.first().and_then(Follower::syscall) else { return Ok(()) };
        let ([first, flags, ..], ballot) = (outcome.args, || Ballot::new(1 + followers.len()));
        match number {
            nr::setitimer if first as u32 != 0 => {
                let signal = Signal::from_kernel([SIGALRM, SIGVTALRM, SIGPROF][first as u32 as usize % 3]);
                let running = Running { expiry: Expiry { signal, target: None }, ballot: ballot(), ids: Vec::new() };
                self.0.insert(Timer::Interval(signal.number()), running);
                for follower in followers {
                    let (_, args) = follower.syscall().unwrap_or_default();
                    follower.inject(number, &[first, args[1], 0])?;
                }
            }
            nr::timer_create if PROCESS_CLOCKS.contains(&(first as i32)) => self.create(followers, outcome)?,
            nr::timer_settime | nr::timer_delete => {
                let (timer, ballot) = (Timer::Posix(first as i32), ballot());
                let Some(mut running) = self.0.remove(&timer) else { return Ok(()) };
                // The variants' clocks differ, so a time by the leader's is left to the leader too.
                let ends = number == nr::timer_delete || flags as i32 & libc::TIMER_ABSTIME != 0;
                for (follower, id) in followers.iter_mut().zip(&running.ids) {
                    let (_, args) = follower.syscall().unwrap_or_default();
                    follower.inject(if ends { nr::timer_delete } else { number }, &[*id, 0, args[2], 0])?;
                }
                running.ballot = ballot;
                if !ends {
                    self.0.insert(timer, running);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn create(&mut self, followers: &mut [Follower], outcome: &Outcome) -> Result<()> {
        let Some(id) = outcome.written.first().and_then(|(_, id)| id.first_chunk()) else { return Ok(()) };
        let (id, first) = (i32::from_le_bytes(*id), &followers[0]);
        // A `struct sigevent` begins with a value, a signal, a way to notify and a thread.
        let event = first.syscall().map_or(0, |(_, args)| args[1]);
        let [value, signal, way, thread] = match event {
            0 => [id as u64, SIGALRM as u64, libc::SIGEV_SIGNAL as u64, 0],
            _ => [(0, 8), (8, 4), (12, 4), (16, 4)].map(|(at, bytes)| first.memory.number(event + at, bytes)),
        };
        if way as i32 == libc::SIGEV_NONE {
            return Ok(());
        }
        let signal = Signal::from_timer(signal as i32, id, first.image.pointers.leaders(value));
        let expiry = Expiry { signal, target: (way as i32 == libc::SIGEV_THREAD_ID).then_some(thread as u32) };

        let mut ids = Vec::new();
        for follower in followers.iter_mut() {
            follower.memory.force(MONITOR_ARGS, &[id as u64, SIGALRM as u64].map(u64::to_le_bytes).concat())?;
            if failed(follower.inject(nr::timer_create, &[outcome.args[0], MONITOR_ARGS, MONITOR_ARGS])?) {
                return Ok(());
            }
            ids.push(follower.memory.number(MONITOR_ARGS, 4));
        }
        self.0.insert(Timer::Posix(id), Running { expiry, ballot: Ballot::new(1 + followers.len()), ids });
        Ok(())
    }

    /// Counts a signal that the kernel has given the leader, and returns whether the leader is to take it.
    pub fn cast_leaders_vote(&mut self, signal: &Signal) -> bool {
        let timer = signal.timer().map_or(Timer::Interval(signal.number()), |(id, _)| Timer::Posix(id));
        let running = self.0.get_mut(&timer).filter(|_| signal.is_timer());
        running.is_none_or(|running| running.ballot.cast(0))
    }

    /// Counts the signals that the followers have had, and returns those that this makes due.
    pub fn count_votes(&mut self, followers: &mut [Follower]) -> Vec<Expiry> {
        let mut due = Vec::new();
        for follower in followers {
            for signal in follower.take_timer_signals().into_iter().filter(Signal::is_timer) {
                // A follower's timer carries the leader's id.
                let timer = signal.timer().map_or(Timer::Interval(signal.number()), |(_, id)| Timer::Posix(id as i32));
                let running = self.0.get_mut(&timer);
                due.extend(running.and_then(|it| it.ballot.cast(follower.variant).then_some(it.expiry)));
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn one_of_three_is_outvoted_and_the_last_is_absorbed() {
        let mut ballot = Ballot::new(3);
        assert_eq!([0, 0, 1, 2, 2, 1].map(|variant| ballot.cast(variant)), [false, false, true, false, true, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn as_many_are_delivered_as_half_have_had(variants in 2..7usize, votes in prop::collection::vec(0..60usize, 0..80)) {
            let mut ballot = Ballot::new(variants);
            let delivered = votes.iter().filter(|vote| ballot.cast(**vote % variants)).count() as u64;
            ballot.counts.sort();
            prop_assert_eq!(delivered, ballot.counts[variants / 2]);
        }
    }
}
