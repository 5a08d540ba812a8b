//! The CPU time of each variant.
//!
//! Waits are measured in it, since on a busy machine a variant can be slow through no fault of its own.

use std::time::Duration;

use cordon_sys::trace::cpu::process_cpu_time;
use cordon_tracee::Tid;

/// What each variant had used at some moment.
#[derive(Debug)]
pub struct CpuTimes(Vec<Duration>);

impl CpuTimes {
    pub fn of(processes: impl Iterator<Item = Tid>) -> Self {
        Self(processes.map(|process| process_cpu_time(process.0)).collect())
    }

    /// The most that any variant has used since `earlier`.
    pub fn since(&self, Self(earlier): &Self) -> u64 {
        self.0.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then).as_micros() as u64).max().unwrap_or(0)
    }

    /// The times of an idle variant, and of one that has used `micros`.
    #[cfg(test)]
    pub fn with_busy(micros: u64) -> Self {
        Self(vec![Duration::from_secs(7), Duration::from_micros(micros)])
    }
}
