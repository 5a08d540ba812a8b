//! Ranges of addresses.

use std::ops::Range;

/// The addresses that are in both ranges, if there are any.
pub fn intersection(one: &Range<u64>, other: &Range<u64>) -> Option<Range<u64>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|range| !range.is_empty())
}

/// Splits `range` at each multiple of `size`.
pub fn split_aligned(range: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let blocks = range.start / size..range.end.div_ceil(size);
    blocks.filter_map(move |block| intersection(&range, &(block * size..(block + 1) * size)))
}
