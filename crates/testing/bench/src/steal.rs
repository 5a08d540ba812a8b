//! How much of a virtual machine's time its host gives to others. Every wake-up of an idle processor then waits, so a row
//! that was measured meanwhile says more of the host than of cordon.

use std::fs;

/// The clock ticks of all processors since boot.
pub struct Ticks {
    all: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Self {
        let stat = fs::read_to_string("/proc/stat").expect("the kernel's statistics");
        // user, nice, system, idle, iowait, irq, softirq, steal
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).map(|it| it.parse().expect("ticks")).collect();
        Self { all: ticks.iter().sum(), stolen: ticks[7] }
    }

    pub fn stolen_percent(&self) -> u64 {
        let now = Self::now();
        100 * (now.stolen - self.stolen) / now.all.saturating_sub(self.all).max(1)
    }
}
