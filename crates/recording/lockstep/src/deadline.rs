//! When a variant that keeps another waiting is non-complying. All times are microseconds.
//!
//! A handler that breaks in does not end a wait, though it may have calls and meetings of its own. So there is one account
//! for each depth of loose handlers.

use std::time::Duration;

use super::meeting::{Deed, Quarrel};
use super::patience::Stopwatch;
use super::troupe::Troupe;
use cordon_monitor::arch::CpuModel;
use cordon_monitor::{Result, now};

/// Two looks at a wait that are further apart than this had a long handler between them.
const LONGEST_LAP: u64 = 50_000;
/// A handler that ends in `longjmp` adds to the depth for good, so the outermost accounts must be let go.
const DEPTHS: u32 = 8;

/// The way from one meeting to the next.
#[derive(Debug)]
struct Leg {
    depth: u32,
    began: u64,
    wait: Option<Wait>,
}

#[derive(Debug)]
struct Wait {
    /// How long the first variant took to get to where it waits.
    head_start: u64,
    /// In processor time, up to the latest look.
    length: u64,
    lap: Option<Stopwatch>,
}

#[derive(Debug, Default)]
pub struct Legs(Vec<Leg>);

impl Legs {
    pub fn begin(&mut self, depth: u32) {
        self.0.retain(|leg| (depth.saturating_sub(DEPTHS)..depth).contains(&leg.depth));
        self.0.push(Leg { depth, began: now(), wait: None });
    }

    pub fn end_waits(&mut self, depth: u32) {
        self.0.iter_mut().filter(|leg| leg.depth >= depth).for_each(|leg| leg.wait = None);
    }

    /// A handler that has had no meeting is as far behind as what it broke in on.
    fn wait(&mut self, depth: u32) -> &mut Wait {
        let index = self.0.iter().position(|leg| leg.depth == depth).unwrap_or_else(|| {
            self.0.push(Leg { depth, began: self.0.last().map_or_else(now, |leg| leg.began), wait: None });
            self.0.len() - 1
        });
        let Leg { began, wait, .. } = &mut self.0[index];
        wait.get_or_insert_with(|| Wait { head_start: now() - *began, length: 0, lap: None })
    }
}

impl Troupe {
    /// At each tick that finds a variant waiting. Variants drift apart in a long computation, so one may take as long
    /// again as the first, and the window besides.
    pub fn is_overdue(&mut self, window: Duration) -> bool {
        let waiters = self.followers.iter().filter(|it| it.thread.stand.is_some());
        let depth = waiters.map(|it| it.loose_handlers).min().unwrap_or(self.handlers.loose);
        let time = self.stopwatch();
        let wait = self.legs.wait(depth);
        wait.length += wait.lap.as_ref().map_or(0, |earlier| time.after(earlier).min(LONGEST_LAP));
        wait.lap = Some(time);
        wait.length.saturating_sub(wait.head_start) > window.as_micros() as u64
    }

    /// Halts the followers. One that is late stays so, though the halt may find it at some call.
    pub fn give_up(&mut self, leader: Deed, processor: &mut CpuModel) -> Result<Quarrel> {
        let late = Vec::from_iter(self.followers.iter().filter(|it| it.thread.stand.is_none()).map(|it| it.variant));
        self.halt(processor)?;
        let mut quarrel = self.quarrel(leader);
        late.into_iter().for_each(|variant| quarrel.deeds[variant] = Deed::Computing);
        Ok(quarrel)
    }
}
