//! The free ranges of an address space, indexed so that finding room does not walk the mappings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cordon_abi::PAGE;

#[derive(Clone, Debug)]
pub struct Gaps {
    /// The end of each, by its start. No two touch.
    ends: BTreeMap<u64, u64>,
    /// The length and the start of each.
    by_length: BTreeSet<(u64, u64)>,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { ends: [(0, u64::MAX)].into(), by_length: [(u64::MAX, 0)].into() }
    }
}

impl Gaps {
    pub fn take(&mut self, range: &Range<u64>) {
        let gap = self.remove_touching(range);
        self.add(gap.start..range.start);
        self.add(range.end..gap.end);
    }

    pub fn free(&mut self, range: &Range<u64>) {
        let gap = self.remove_touching(range);
        self.add(gap);
    }

    /// A free place for `length` bytes in `arena`: at the top of the tightest gap between its mappings, or else above
    /// or below them all. It depends on nothing outside the arena.
    pub fn find(&self, arena: &Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        let top_of = |gap: Range<u64>| {
            let place = gap.end.min(arena.end).checked_sub(length)? / alignment * alignment;
            (place >= gap.start.max(arena.start)).then_some(place)
        };
        let around = |address: u64| self.ends.range(..=address).next_back().map(|(start, end)| *start..*end);
        let inner = self.tightest(arena, length.checked_add(alignment - PAGE)?);
        [inner, around(arena.end - 1), around(arena.start)].into_iter().flatten().find_map(top_of)
    }

    /// The highest of the shortest gaps that have `length` bytes and touch neither end of `arena`.
    fn tightest(&self, arena: &Range<u64>, mut length: u64) -> Option<Range<u64>> {
        loop {
            (length, _) = *self.by_length.range((length, 0)..).next()?;
            let limit = arena.end.checked_sub(length).filter(|limit| *limit > arena.start)?;
            if let Some((_, start)) = self.by_length.range((length, arena.start + 1)..(length, limit)).next_back() {
                return Some(*start..start + length);
            }
            length += 1;
        }
    }

    /// Removes the gaps that overlap or touch `range`, and returns the range that spans it and them.
    fn remove_touching(&mut self, range: &Range<u64>) -> Range<u64> {
        let mut span = range.clone();
        while let Some((&start, &end)) = self.ends.range(..=range.end).next_back().filter(|it| *it.1 >= range.start) {
            self.ends.remove(&start);
            self.by_length.remove(&(end - start, start));
            span = span.start.min(start)..span.end.max(end);
        }
        span
    }

    fn add(&mut self, gap: Range<u64>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_length.insert((gap.end - gap.start, gap.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn room_is_found_if_there_is_any_whatever_lies_outside(
            steps in prop::collection::vec((any::<bool>(), 0..58usize, 1..7usize), 0..40),
            wanted in 1..9usize,
        ) {
            let bytes = |pages: Range<usize>| pages.start as u64 * PAGE..pages.end as u64 * PAGE;
            let (mut gaps, mut is_taken) = (Gaps::default(), [false; 64]);
            for (takes, first, count) in steps {
                let range = bytes(first..first + count);
                if takes { gaps.take(&range) } else { gaps.free(&range) }
                is_taken[first..][..count].fill(takes);
            }
            let (arena, length) = (bytes(16..48), wanted as u64 * PAGE);
            let fitting = (16..=48 - wanted).filter(|first| !is_taken[*first..][..wanted].contains(&true));
            let fitting = Vec::from_iter(fitting.map(|first| first as u64 * PAGE));
            let found = gaps.find(&arena, length, PAGE);
            prop_assert!(found.map_or(fitting.is_empty(), |place| fitting.contains(&place)));
            let aligned = gaps.find(&arena, length, 4 * PAGE);
            prop_assert!(aligned.is_none_or(|place| place % (4 * PAGE) == 0 && fitting.contains(&place)));

            gaps.free(&bytes(0..16));
            gaps.take(&bytes(48..64));
            prop_assert_eq!(gaps.find(&arena, length, PAGE), found);
        }
    }
}
