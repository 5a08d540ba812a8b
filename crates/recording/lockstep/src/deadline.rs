//! When a variant that keeps another waiting is non-complying. This reads no clock.
//!
//! Variants drift apart in a long computation, so one may take as long again as the first, and the window besides. An
//! asynchronous handler does not end a wait, though it may have syscalls and rendezvous of its own. So there is one
//! account for each depth of such handlers.

use std::time::Duration;

use crate::cpu_times::CpuTimes;

/// Two checks of a wait that are further apart than this had a long handler between them.
const LONGEST_BETWEEN_CHECKS: u64 = 50_000;
/// A handler that ends in `longjmp` adds to the depth for good, so the outermost accounts must be let go.
const MOST_DEPTHS: u32 = 8;

/// The way from one rendezvous to the next.
#[derive(Debug)]
struct Account {
    depth: u32,
    began: u64,
    wait: Option<Wait>,
}

#[derive(Debug)]
struct Wait {
    /// How long the first variant took to get to where it waits.
    head_start: u64,
    /// The CPU time that it has lasted, up to the latest check.
    length: u64,
    checked: CpuTimes,
}

#[derive(Debug, Default)]
pub struct Deadline(Vec<Account>);

impl Deadline {
    /// The variants are leaving a rendezvous, within `depth` asynchronous handlers.
    pub fn begin(&mut self, depth: u32, now: u64) {
        self.0.retain(|account| (depth.saturating_sub(MOST_DEPTHS)..depth).contains(&account.depth));
        self.0.push(Account { depth, began: now, wait: None });
    }

    /// Ends the waits at this depth and deeper.
    pub fn end_waits(&mut self, depth: u32) {
        for account in self.0.iter_mut().filter(|account| account.depth >= depth) {
            account.wait = None;
        }
    }

    /// Call this at each tick that finds a variant waiting at `depth`. The first call starts the wait.
    pub fn is_overdue(&mut self, depth: u32, now: u64, times: CpuTimes, window: Duration) -> bool {
        let index = self.0.iter().position(|account| account.depth == depth).unwrap_or_else(|| {
            // A handler that has had no rendezvous is as far behind as what it interrupted.
            self.0.push(Account { depth, began: self.0.last().map_or(now, |outer| outer.began), wait: None });
            self.0.len() - 1
        });
        let account = &mut self.0[index];
        let Some(wait) = &mut account.wait else {
            account.wait = Some(Wait { head_start: now - account.began, length: 0, checked: times });
            return false;
        };
        wait.length += times.since(&wait.checked).min(LONGEST_BETWEEN_CHECKS);
        wait.checked = times;
        wait.length.saturating_sub(wait.head_start) > window.as_micros() as u64
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const WINDOW: Duration = Duration::from_millis(100);

    /// Checks every 10 ms while a variant computes flat out, and returns the millisecond at which it is overdue.
    fn overdue_at(deadline: &mut Deadline, depth: u32, millis: Range<u64>) -> Option<u64> {
        millis.step_by(10).find(|it| deadline.is_overdue(depth, it * 1_000, CpuTimes::with_busy(it * 1_000), WINDOW))
    }

    fn begun() -> Deadline {
        let mut deadline = Deadline::default();
        deadline.begin(0, 0);
        deadline
    }

    #[test]
    fn a_late_variant_gets_as_long_again_as_the_first_and_the_window() {
        assert_eq!(overdue_at(&mut begun(), 0, 0..9_000), Some(110));
        assert_eq!(overdue_at(&mut begun(), 0, 500..9_000), Some(1_110));
    }

    #[test]
    fn a_variant_that_gets_no_cpu_is_not_late() {
        let mut deadline = begun();
        assert!((0..1_000).all(|second| !deadline.is_overdue(0, second * 1_000_000, CpuTimes::with_busy(5), WINDOW)));
    }

    #[test]
    fn a_rendezvous_in_a_handler_does_not_end_the_wait_that_it_interrupted() {
        let mut deadline = begun();
        assert_eq!(overdue_at(&mut deadline, 0, 0..80), None);
        deadline.end_waits(1);
        deadline.begin(1, 80_000);
        assert_eq!(overdue_at(&mut deadline, 0, 80..9_000), Some(110));
        deadline.end_waits(0);
        assert_eq!(overdue_at(&mut deadline, 0, 120..300), None);
    }

    #[test]
    fn a_long_handler_counts_for_little() {
        let mut deadline = begun();
        assert_eq!(overdue_at(&mut deadline, 0, 0..10), None);
        assert_eq!(overdue_at(&mut deadline, 0, 5_000..9_000), Some(5_060));
    }

    #[test]
    fn handlers_that_never_return_leave_only_a_few_accounts() {
        let mut deadline = Deadline::default();
        for depth in 0..100 {
            deadline.begin(depth, 0);
        }
        assert_eq!(deadline.0.len() as u32, MOST_DEPTHS + 1);
    }
}
