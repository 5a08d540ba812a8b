//! A recording under investigation, and the bounds on the work that it may cause.

use std::time::{Duration, Instant};

use cordon_base::{Diagnostic, Result, Size};
use cordon_log::Recording;
use cordon_replay::Limits;

const CHECK_EVERY: Duration = Duration::from_millis(50);
/// Looking at the clock costs as much as a tenth of an event.
const STEPS_UNTIMED: u32 = 16;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub recording: &'a Recording,
    pub limits: Limits,
    pub progress: &'a dyn Progress,
}

/// Told how long work is getting on. `()` tells nobody.
pub trait Progress {
    fn show(&self, activity: &'static str, done: u64, total: u64);
}

impl Progress for () {
    fn show(&self, _: &'static str, _: u64, _: u64) {}
}

/// Shows the progress of one activity, and ends it if it takes too much memory.
pub(crate) struct Pace<'a> {
    case: Case<'a>,
    activity: &'static str,
    total: u64,
    steps: u32,
    checked: Instant,
}

impl<'a> Pace<'a> {
    pub fn new(case: Case<'a>, activity: &'static str, total: u64) -> Self {
        Self { case, activity, total, steps: 0, checked: Instant::now() }
    }

    /// Cheap enough to call at each step of any work whose length a recording chooses.
    pub fn step(&mut self, done: u64) -> Result<()> {
        self.steps = (self.steps + 1) % STEPS_UNTIMED;
        if self.steps != 0 || self.checked.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        self.checked = Instant::now();
        self.case.progress.show(self.activity, done, self.total);
        if resident_bytes() > self.case.limits.memory {
            let cause = format!("{} needs more than {} of memory", self.activity, Size(self.case.limits.memory));
            return Err(Diagnostic::new(cause, "if you trust the recording, allow it more with --memory SIZE"));
        }
        Ok(())
    }
}

fn resident_bytes() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0) * cordon_abi::PAGE
}
