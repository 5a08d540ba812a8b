//! The ranges of generated code that have a right withheld, so that the recorder hears when they are run or written.

use std::ops::Range;

use cordon_monitor::arch::LONGEST;
use cordon_tracee::Signal;
use libc::{PROT_EXEC, PROT_WRITE};

/// How many faults are spent on watching, after which a range gets all its rights.
const FAULTS_FOR_A_RANGE: u32 = 50;
const FAULTS_FOR_A_SPACE: u32 = 400;

#[derive(Clone, Debug)]
pub struct Watch {
    pub range: Range<u64>,
    /// The protection that the program asked for.
    wanted: i32,
    /// The right that it does not have for the moment, or 0 once the watch has ended.
    withheld: i32,
    faults: u32,
}

impl Watch {
    /// A watch for the first jump into a range.
    pub fn new(range: Range<u64>, wanted: i32) -> Self {
        Self { range, wanted, withheld: PROT_EXEC, faults: 0 }
    }

    pub fn withholds(&self, right: i32) -> bool {
        self.withheld == right
    }

    /// The protection that the range is to have.
    pub fn protection(&self) -> i32 {
        self.wanted & !self.withheld
    }
}

/// Names a watch until its [`Watches`] next change.
#[derive(Clone, Copy, Debug)]
pub struct WatchIndex(usize);

/// The watches of one address space.
#[derive(Clone, Debug, Default)]
pub struct Watches {
    active: Vec<Watch>,
    faults: u32,
}

impl Watches {
    pub fn are_spent(&self) -> bool {
        self.faults >= FAULTS_FOR_A_SPACE
    }

    /// Keeps a watch whose protection has been applied, unless it has ended.
    pub fn insert(&mut self, watch: Watch) {
        if watch.withheld != 0 {
            self.active.push(watch);
        }
    }

    /// The watch that caused a fault of the instruction at `ip`, if one did.
    pub fn cause_of(&self, signal: &Signal, ip: u64) -> Option<WatchIndex> {
        const SEGV_ACCERR: i32 = 2;
        if signal.number() != libc::SIGSEGV || signal.code() != SEGV_ACCERR {
            return None;
        }
        let index = self.active.iter().position(|watch| watch.range.contains(&signal.address()))?;
        let is_fetch = signal.address().wrapping_sub(ip) < LONGEST as u64;
        (!self.active[index].withholds(PROT_EXEC) || is_fetch).then_some(WatchIndex(index))
    }

    /// Takes out a watch that has caused a fault, and has it withhold the other right, if any. Also returns whether the
    /// fault was a jump into its range.
    pub fn flip(&mut self, WatchIndex(index): WatchIndex) -> (Watch, bool) {
        let mut watch = self.active.swap_remove(index);
        let was_jump = watch.withholds(PROT_EXEC);
        watch.faults += 1;
        self.faults += 1;
        let is_spent = watch.faults >= FAULTS_FOR_A_RANGE || self.are_spent();
        watch.withheld = if is_spent { 0 } else { (PROT_EXEC | PROT_WRITE) & !watch.withheld & watch.wanted };
        (watch, was_jump)
    }

    /// Takes out the chosen watches, and ends them. Each counts as a fault.
    pub fn end(&mut self, is_chosen: impl Fn(&Watch) -> bool) -> Vec<Watch> {
        let chosen = self.active.extract_if(.., |watch| is_chosen(watch));
        let ended = Vec::from_iter(chosen.map(|watch| Watch { withheld: 0, ..watch }));
        self.faults += ended.len() as u32;
        ended
    }
}

#[cfg(test)]
mod tests {
    use libc::PROT_READ;

    use super::*;

    /// The protection after each fault, until the watch ends.
    fn protections(wanted: i32) -> Vec<i32> {
        let (mut watches, mut protections) = (Watches::default(), Vec::new());
        watches.insert(Watch::new(0x1000..0x2000, wanted));
        while !watches.active.is_empty() {
            let (watch, _) = watches.flip(WatchIndex(0));
            protections.push(watch.protection());
            watches.insert(watch);
        }
        protections
    }

    #[test]
    fn code_that_cannot_be_written_faults_once() {
        assert_eq!(protections(PROT_READ | PROT_EXEC), [PROT_READ | PROT_EXEC]);
    }

    #[test]
    fn writable_code_flips_between_two_rights_and_ends_with_both() {
        let all = protections(PROT_WRITE | PROT_EXEC);
        assert_eq!(all[..3], [PROT_EXEC, PROT_WRITE, PROT_EXEC]);
        assert_eq!(all[FAULTS_FOR_A_RANGE as usize - 1..], [PROT_WRITE | PROT_EXEC]);
    }
}
