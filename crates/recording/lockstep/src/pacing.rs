//! How long signals and other tasks wait for a rendezvous, and who had better run first. This reads no clock.

use std::time::Duration;

use crate::cpu_times::CpuTimes;

/// How much CPU time a signal waits for a rendezvous. A timer's is soon stale, unless a syscall is known to be near.
const TIMER_DELAY: u64 = 300;
const SIGNAL_DELAY: u64 = 20_000;
/// The time between two checks of whether a task that keeps the turn is only spinning.
const FIRST_SPIN_PAUSE: u64 = 10_000;
const LONGEST_SPIN_PAUSE: u64 = 200_000;
/// A leader that comes back to the recorder this soon is quicker to wait for than to run beside.
const BRIEF_RUN: u64 = 400;
/// For how many rendezvous it is remembered that the leader's agent was of use.
const READ_AHEAD_MEMORY: u32 = 8;

#[derive(Debug, Default)]
pub struct Pacing {
    /// When the leader last ran from a place where the variants were in sync, and for how long.
    run_began: u64,
    run_length: u64,
    /// For how many more rendezvous the leader is expected to read ahead.
    read_ahead: u32,
    /// A task has had to be robbed of the turn, so the next is not given the whole window.
    has_forced_turn: bool,
    waits: Waits,
}

/// What each rendezvous ends.
#[derive(Debug, Default)]
struct Waits {
    /// Since when a signal, a variant, and another task have been waiting.
    signal: Option<CpuTimes>,
    variant: Option<CpuTimes>,
    turn: Option<CpuTimes>,
    /// The latest signal had an asynchronous handler, and there has been no syscall since.
    is_computing: bool,
    next_spin_check: u64,
    spin_pause: u64,
}

/// The CPU time used since `start`, which is set to `now` if it is not set.
fn elapsed(start: &mut Option<CpuTimes>, now: CpuTimes) -> u64 {
    let used = start.as_ref().map_or(0, |start| now.since(start));
    start.get_or_insert(now);
    used
}

impl Pacing {
    pub fn leader_leaving(&mut self, now: u64) {
        self.run_began = now;
    }

    pub fn leader_moved(&mut self, now: u64) {
        self.run_length = now - self.run_began;
    }

    pub fn all_arrived(&mut self) {
        self.read_ahead = self.read_ahead.saturating_sub(1);
        self.waits = Waits::default();
    }

    /// The leader has made a syscall that its agent did make or could have.
    pub fn leader_read(&mut self) {
        self.read_ahead = READ_AHEAD_MEMORY;
        self.waits.is_computing = false;
    }

    /// Whether the followers had better let the leader go first.
    pub fn favours_reading_ahead(&self) -> bool {
        self.read_ahead > 0 && self.run_length < BRIEF_RUN
    }

    /// Some variant has been found waiting for another.
    pub fn begin_variant_wait(&mut self, clock: impl FnOnce() -> CpuTimes) {
        self.waits.variant.get_or_insert_with(clock);
    }

    /// That wait has ended, or signals are to treat it as new.
    pub fn end_variant_wait(&mut self) {
        self.waits.variant = None;
    }

    /// Whether a variant has waited for so long that a signal should no longer wait too.
    pub fn is_variant_wait_long(&self, clock: impl FnOnce() -> CpuTimes) -> bool {
        self.waits.variant.as_ref().is_some_and(|start| clock().since(start) > SIGNAL_DELAY)
    }

    /// How much longer a signal is to wait for a rendezvous. `is_leader_awaited` says that a follower is at a sync
    /// point.
    pub fn signal_delay(&mut self, is_timer: bool, is_leader_awaited: bool, clock: impl Fn() -> CpuTimes) -> u64 {
        let is_urgent = is_timer && !is_leader_awaited && self.waits.variant.is_none();
        if is_urgent && self.waits.is_computing || self.is_variant_wait_long(&clock) {
            return 0;
        }
        let delay = if is_urgent { TIMER_DELAY } else { SIGNAL_DELAY };
        delay.saturating_sub(elapsed(&mut self.waits.signal, clock()))
    }

    pub fn signal_delivered(&mut self) {
        self.waits.signal = None;
    }

    /// The leader has returned from an asynchronous handler.
    pub fn resumed_computing(&mut self) {
        self.waits.is_computing = true;
    }

    /// Whether it is time to check for a spin. If so, the next check is put off for longer.
    pub fn take_spin_check(&mut self, now: u64) -> bool {
        let is_due = now >= self.waits.next_spin_check;
        if is_due {
            self.waits.spin_pause = (2 * self.waits.spin_pause).clamp(FIRST_SPIN_PAUSE, LONGEST_SPIN_PAUSE);
            self.waits.next_spin_check = now + self.waits.spin_pause;
        }
        is_due
    }

    pub fn next_spin_check(&self) -> u64 {
        self.waits.next_spin_check
    }

    /// Whether the holder of the turn has kept it for too long. The first call starts the wait.
    pub fn is_turn_overdue(&mut self, window: Duration, now: CpuTimes) -> bool {
        let limit = if self.has_forced_turn { LONGEST_SPIN_PAUSE } else { window.as_micros() as u64 };
        elapsed(&mut self.waits.turn, now) > limit
    }

    pub fn turn_forced(&mut self) {
        self.has_forced_turn = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> impl Fn() -> CpuTimes {
        move || CpuTimes::with_busy(micros)
    }

    #[test]
    fn a_timer_waits_less_than_other_signals_unless_a_rendezvous_is_near() {
        for (is_timer, is_awaited, delay) in
            [(true, false, TIMER_DELAY), (true, true, SIGNAL_DELAY), (false, false, SIGNAL_DELAY)]
        {
            let mut pacing = Pacing::default();
            let delays = [500, 600, 501 + delay].map(|used| pacing.signal_delay(is_timer, is_awaited, at(used)));
            assert_eq!(delays, [delay, delay - 100, 0]);
            pacing.signal_delivered();
            assert_eq!(pacing.signal_delay(is_timer, is_awaited, at(90_000)), delay);
        }
    }

    #[test]
    fn a_timer_that_has_interrupted_a_computation_does_not_wait_again_before_a_syscall() {
        let mut pacing = Pacing::default();
        pacing.resumed_computing();
        assert_eq!(pacing.signal_delay(true, false, || unreachable!("a fast timer must not read the clocks")), 0);
        pacing.leader_read();
        assert_eq!(pacing.signal_delay(true, false, at(0)), TIMER_DELAY);
    }

    #[test]
    fn a_signal_does_not_wait_behind_a_variant_that_has_waited_long() {
        let mut pacing = Pacing::default();
        pacing.begin_variant_wait(at(0));
        pacing.begin_variant_wait(at(SIGNAL_DELAY));
        assert_eq!(pacing.signal_delay(false, true, at(SIGNAL_DELAY + 1)), 0);
        pacing.all_arrived();
        assert_eq!(pacing.signal_delay(false, true, at(SIGNAL_DELAY + 1)), SIGNAL_DELAY);
    }

    #[test]
    fn reading_ahead_is_favoured_for_a_few_brief_runs() {
        let mut pacing = Pacing::default();
        pacing.leader_read();
        for (length, is_favoured) in [(BRIEF_RUN, false), (BRIEF_RUN - 1, true)] {
            pacing.leader_leaving(1_000);
            pacing.leader_moved(1_000 + length);
            assert_eq!(pacing.favours_reading_ahead(), is_favoured);
        }
        for _ in 0..READ_AHEAD_MEMORY {
            assert!(pacing.favours_reading_ahead());
            pacing.all_arrived();
        }
        assert!(!pacing.favours_reading_ahead());
    }

    #[test]
    fn checks_for_a_spin_grow_rarer() {
        let mut pacing = Pacing::default();
        let times = Vec::from_iter((0..=710).filter(|millis| pacing.take_spin_check(millis * 1_000)));
        assert_eq!(times, [0, 10, 30, 70, 150, 310, 510, 710]);
    }

    #[test]
    fn the_turn_is_forced_sooner_once_it_has_had_to_be() {
        let (mut pacing, window) = (Pacing::default(), Duration::from_secs(1));
        let overdue = |pacing: &mut Pacing| [0, 300_000, 1_000_001].map(|it| pacing.is_turn_overdue(window, at(it)()));
        assert_eq!(overdue(&mut pacing), [false, false, true]);
        pacing.turn_forced();
        pacing.all_arrived();
        assert_eq!(overdue(&mut pacing), [false, true, true]);
    }
}
