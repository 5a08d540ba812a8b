//! The traps that fired at a stop.

use cordon_tracee::Watch;

#[derive(Clone, Debug, Default)]
pub struct Hit {
    /// The next instruction is at this one.
    pub breakpoint: Option<u64>,
    pub watches: Vec<WatchHit>,
}

impl Hit {
    pub fn is_empty(&self) -> bool {
        self.breakpoint.is_none() && self.watches.is_empty()
    }
}

/// A watch that has just fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WatchHit {
    pub watch: Watch,
    /// What its bytes held before and after, if they were mapped.
    pub old: Option<u64>,
    pub new: Option<u64>,
    /// Otherwise they were changed by the event that is just over, or through shared memory on the way to it.
    pub by_instruction: bool,
}

/// Follows the watched values through one run, and then through the event that it may have come to.
pub(super) struct WatchedValues<'a> {
    watches: &'a [Watch],
    /// Each value as it was last reported, or else before the run.
    known: Vec<Option<u64>>,
    pub hits: Vec<WatchHit>,
}

impl<'a> WatchedValues<'a> {
    pub fn new(watches: &'a [Watch], read: impl Fn(Watch) -> Option<u64>) -> Self {
        Self { watches, known: watches.iter().copied().map(read).collect(), hits: Vec::new() }
    }

    /// `fired` has a bit for each watch that the CPU has reported.
    pub fn after_run(&mut self, fired: u8, read: impl Fn(Watch) -> Option<u64>) {
        for index in (0..self.watches.len()).filter(|index| fired >> index & 1 == 1) {
            self.report(index, read(self.watches[index]), true);
        }
    }

    pub fn after_event(&mut self, read: impl Fn(Watch) -> Option<u64>) {
        for index in 0..self.watches.len() {
            let new = read(self.watches[index]);
            if new != self.known[index] {
                self.report(index, new, false);
            }
        }
    }

    fn report(&mut self, index: usize, new: Option<u64>, by_instruction: bool) {
        let old = std::mem::replace(&mut self.known[index], new);
        self.hits.push(WatchHit { watch: self.watches[index], old, new, by_instruction });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_the_instructions_if_the_cpu_saw_it_and_otherwise_the_events() {
        let watches = [0, 8, 16].map(|address| Watch { address, length: 8, reads: false });
        let memory = |values: [u64; 3]| move |watch: Watch| Some(values[watch.address as usize / 8]);
        let mut watched = WatchedValues::new(&watches, memory([1, 1, 1]));
        watched.after_run(0b001, memory([2, 5, 1]));
        watched.after_event(memory([3, 5, 1]));
        let hit = |index: usize, old, new, by_instruction| WatchHit {
            watch: watches[index],
            old: Some(old),
            new: Some(new),
            by_instruction,
        };
        assert_eq!(watched.hits, [hit(0, 1, 2, true), hit(0, 2, 3, false), hit(1, 1, 5, false)]);
    }
}
