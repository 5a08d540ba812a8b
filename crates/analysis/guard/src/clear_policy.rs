//! When a scanner clears the dirty marks of the pages that it has read.

use std::ops::Range;
use std::time::{Duration, Instant};

use cordon_abi::PAGE;
use rangemap::RangeSet;

use crate::ranges::intersection;
use crate::trigger::Trigger;

/// Decides when to clear marks. A page that is left marked is read again at each audit; one that is cleared costs the
/// program a fault if it writes there again.
#[derive(Default)]
pub struct ClearPolicy {
    /// Whether the audit under way clears marks.
    pub clears: bool,
    /// How many pages the latest audit read, and all audits since marks were cleared.
    latest: u64,
    spent: u64,
    cleared: RangeSet<u64>,
    cleared_at: Option<Instant>,
    /// How many of those have been written again.
    hot: u64,
}

impl ClearPolicy {
    /// Between epochs nobody waits for the reading, so faults, at 2.5 µs in a virtual machine, may take 2% of the
    /// program's time. A page that is new may or may not be written again, and is waited for only so long.
    const PAUSE_FOR_FAULT: Duration = Duration::from_micros(125);
    const PAUSE_FOR_NEW: Duration = Duration::from_secs(3);
    /// Clearing costs as much as reading this many pages for each page, and this many more at all.
    const COST_PER_PAGE: u64 = 2;
    const FIXED_COST: u64 = 128;

    pub fn decide(&mut self, trigger: Trigger) {
        let pause = |pages: u64| Self::PAUSE_FOR_FAULT * pages as u32;
        let pause = pause(self.hot).max(pause(self.latest).min(Self::PAUSE_FOR_NEW));
        self.clears = match trigger {
            Trigger::Output => self.spent >= Self::COST_PER_PAGE * self.latest + Self::FIXED_COST,
            Trigger::Epoch => self.latest > 0 && self.cleared_at.get_or_insert_with(Instant::now).elapsed() >= pause,
            _ => {
                self.clears = false;
                return;
            }
        };
        self.latest = 0;
        self.hot = 0;
        if self.clears {
            self.spent = 0;
            self.cleared_at = Some(Instant::now());
        }
    }

    pub fn count(&mut self, pages: &[Range<u64>]) {
        let size = |range: Range<u64>| (range.end - range.start) / PAGE;
        let again =
            |range| self.cleared.overlapping(range).filter_map(|it| intersection(it, range)).map(size).sum::<u64>();
        let count: u64 = pages.iter().cloned().map(size).sum();
        self.hot += pages.iter().map(again).sum::<u64>();
        self.latest += count;
        if self.clears {
            self.cleared.extend(pages.iter().cloned());
        } else {
            self.spent += count;
        }
    }
}
