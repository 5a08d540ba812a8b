//! The states of a box that is up, and when it may be restarted.

use std::time::{Duration, Instant};

/// How much longer a workload that is saving its state may take to stop, and how often it is asked whether it still is.
const SAVING_TIME: Duration = Duration::from_secs(30);
const SAVING_STEP: Duration = Duration::from_millis(100);

/// A command is not restarted after this many alarms in a minute: it probably raises them by itself.
pub const MOST_ALARMS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    Suspended,
    /// Halted by an alarm. It can only be killed.
    Frozen,
    /// Its processes have been asked to end, and are killed at the deadline. That may yet be put off by `leeway`.
    Stopping {
        deadline: Instant,
        leeway: Duration,
    },
    Killed,
}

/// What a change of phase asks of the workload.
#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Terminate,
    Kill,
}

impl Phase {
    /// Whether the box takes new clients.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Suspended | Self::Frozen)
    }

    /// Begins to stop, or brings the deadline forward. A deadline that a user `has_chosen` is never put off.
    pub fn stop(&mut self, deadline: Instant, has_chosen: bool) -> Step {
        let allowed = if has_chosen { Duration::ZERO } else { SAVING_TIME };
        let (next, step) = match *self {
            Self::Running => (Self::Stopping { deadline, leeway: allowed }, Step::Terminate),
            Self::Stopping { deadline: earlier, leeway } => {
                (Self::Stopping { deadline: deadline.min(earlier), leeway: leeway.min(allowed) }, Step::Nothing)
            }
            // Halted processes cannot end by themselves.
            Self::Suspended | Self::Frozen => (Self::Killed, Step::Kill),
            Self::Killed => (Self::Killed, Step::Nothing),
        };
        *self = next;
        step
    }

    /// Lets time pass. `is_saving` is asked only once the deadline has come.
    pub fn tick(&mut self, now: Instant, is_saving: impl FnOnce() -> bool) -> Step {
        match *self {
            Self::Stopping { deadline, leeway } if deadline <= now => {
                if !leeway.is_zero() && is_saving() {
                    *self = Self::Stopping { deadline: now + SAVING_STEP, leeway: leeway.saturating_sub(SAVING_STEP) };
                    return Step::Nothing;
                }
                *self = Self::Killed;
                Step::Kill
            }
            _ => Step::Nothing,
        }
    }

    /// When the supervisor must wake although nothing has happened.
    pub fn next_wake(self, quota_check: Option<Instant>) -> Option<Instant> {
        match self {
            Self::Running => quota_check,
            Self::Stopping { deadline, .. } => Some(quota_check.map_or(deadline, |check| check.min(deadline))),
            Self::Suspended | Self::Frozen | Self::Killed => None,
        }
    }
}

/// The times at which a supervisor has restarted its box.
#[derive(Default)]
pub struct Restarts(Vec<Instant>);

impl Restarts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, now: Instant) {
        self.0.retain(|&earlier| now - earlier < Duration::from_secs(60));
        self.0.push(now);
    }

    /// Whether an alarm at `now` would be one too many.
    pub fn are_used_up(&self, now: Instant) -> bool {
        self.0.iter().filter(|&&earlier| now - earlier < Duration::from_secs(60)).count() + 1 >= MOST_ALARMS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_second_stop_can_only_bring_the_deadline_forward() {
        let (now, mut phase) = (Instant::now(), Phase::Running);
        assert_eq!(phase.stop(now + 5 * SECOND, true), Step::Terminate);
        assert_eq!(phase.stop(now + 9 * SECOND, true), Step::Nothing);
        assert_eq!(phase.next_wake(None), Some(now + 5 * SECOND));
        assert_eq!(phase.stop(now + SECOND, true), Step::Nothing);
        assert_eq!(phase.tick(now, || unreachable!()), Step::Nothing);
        assert_eq!(phase.tick(now + SECOND, || true), Step::Kill);
        assert_eq!((phase.stop(now, true), phase), (Step::Nothing, Phase::Killed));
    }

    #[test]
    fn saving_puts_a_deadline_off_for_a_bounded_time_and_not_once_a_user_has_asked() {
        let (began, mut phase) = (Instant::now(), Phase::Running);
        phase.stop(began, false);
        let mut hurried = phase;
        let mut now = began;
        while phase.tick(now, || true) == Step::Nothing {
            now = phase.next_wake(None).unwrap();
        }
        assert_eq!(now - began, SAVING_TIME);

        hurried.stop(began + SECOND, true);
        assert_eq!(hurried.tick(began, || true), Step::Kill);
    }

    #[test]
    fn a_halted_box_is_killed_at_once_and_is_never_polled() {
        for mut phase in [Phase::Suspended, Phase::Frozen] {
            assert!(phase.is_open() && phase.next_wake(Some(Instant::now())).is_none());
            assert_eq!(phase.stop(Instant::now() + SECOND, true), Step::Kill);
            assert!(!phase.is_open());
        }
    }

    #[test]
    fn the_tenth_alarm_in_a_minute_ends_the_restarts() {
        let (began, mut restarts) = (Instant::now(), Restarts::default());
        for second in 0..9 {
            assert!(!restarts.are_used_up(began + second * SECOND));
            restarts.add(began + second * SECOND);
        }
        assert!(restarts.are_used_up(began + 59 * SECOND));
        assert!(!restarts.are_used_up(began + 60 * SECOND));
    }
}
