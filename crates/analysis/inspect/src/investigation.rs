//! A recording under investigation, and the bounds on the work that it may cause.

use std::io;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Result, Size};
use cordon_log::Recording;
use cordon_replay::Limits;
use procfs_core::FromRead;
use procfs_core::process::StatM;

const CHECK_EVERY: Duration = Duration::from_millis(50);
/// Looking at the clock costs as much as a tenth of an event.
const STEPS_UNTIMED: u32 = 16;

#[derive(Clone, Copy)]
pub struct Investigation<'a> {
    pub recording: &'a Recording,
    pub limits: Limits,
    pub progress: &'a dyn Progress,
}

/// Told how long work is getting on. `()` tells nobody.
pub trait Progress {
    /// Is called on the working thread, up to twenty times a second. It must start no thread, since replay needs a
    /// process that has only one. `total` is 0 if it is not known.
    fn show(&self, activity: &'static str, done: u64, total: u64);
}

impl Progress for () {
    fn show(&self, _: &'static str, _: u64, _: u64) {}
}

/// Shows the progress of one activity, and ends it if it takes too much memory.
pub(crate) struct WorkMeter<'a> {
    investigation: Investigation<'a>,
    activity: &'static str,
    total: u64,
    steps: u32,
    checked: Instant,
}

impl<'a> WorkMeter<'a> {
    pub fn new(investigation: Investigation<'a>, activity: &'static str, total: u64) -> Self {
        Self { investigation, activity, total, steps: 0, checked: Instant::now() }
    }

    /// Cheap enough to call at each step of any work whose length a recording chooses.
    pub fn step(&mut self, done: u64) -> Result<()> {
        self.steps = (self.steps + 1) % STEPS_UNTIMED;
        if self.steps != 0 || self.checked.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        self.checked = Instant::now();
        self.investigation.progress.show(self.activity, done, self.total);
        if resident_bytes()? > self.investigation.limits.memory {
            let cause =
                format!("{} needs more than {} of memory", self.activity, Size(self.investigation.limits.memory));
            return Err(Diagnostic::new(cause, "if you trust the recording, allow it more with --memory SIZE"));
        }
        Ok(())
    }
}

fn resident_bytes() -> Result<u64> {
    let sizes = StatM::from_file("/proc/self/statm").map_err(io::Error::other).cannot("measure cordon's own memory")?;
    Ok(sizes.resident * cordon_abi::PAGE)
}
