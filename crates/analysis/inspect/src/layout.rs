//! Where each byte of a file comes from, after any number of changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::regenerate::{ByteRequest, ByteRequests, Source};

/// No file system has larger files, and no sum of two such sizes overflows.
const LARGEST: u64 = 1 << 62;
/// Each moves all that follows, so their number must be bounded. Real programs make a few.
const MOST_SHIFTS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Without a source, nothing says what the bytes were. `at_position` means at the descriptor's own.
    Put {
        offset: u64,
        length: u64,
        source: Option<Source>,
        at_position: bool,
    },
    /// Some descriptor's position was moved.
    Seek,
    Resize(u64),
    /// To at least this size.
    Extend(u64),
    Zero(Range<u64>),
    Collapse(Range<u64>),
    Insert(Range<u64>),
}

/// What no extent covers is zero.
#[derive(Debug, Default)]
pub struct Layout {
    pub size: u64,
    extents: BTreeMap<u64, Extent>,
}

#[derive(Clone, Copy, Debug)]
struct Extent {
    length: u64,
    source: Option<Source>,
    skip: u64,
}

impl Layout {
    /// `None` if the recording does not say what some of the bytes are.
    pub fn of(original: Option<(Source, u64)>, edits: &[Edit]) -> Option<Self> {
        let mut layout = Self::default();
        if let Some((source, length)) = original {
            layout.put(0, length, Some(source));
        }
        if edits.iter().filter(|edit| matches!(edit, Edit::Collapse(_) | Edit::Insert(_))).count() > MOST_SHIFTS {
            return None;
        }
        let is_at_position = |edit: &Edit| matches!(edit, Edit::Put { at_position: true, .. });
        for run in edits.chunk_by(|one, next| is_at_position(one) && is_at_position(next)) {
            if !layout.append_all(run) {
                for edit in run {
                    layout.apply(edit);
                }
            }
        }
        layout.extents.values().all(|extent| extent.source.is_some()).then_some(layout)
    }

    pub fn request(&self, target: usize, requests: &mut ByteRequests) {
        for (&offset, &Extent { length, source, skip }) in &self.extents {
            if let Some(source) = source {
                requests.add(source, ByteRequest { skip, length, target, offset });
            }
        }
    }

    /// Applies a run of writes if all that they did was add to the end.
    ///
    /// The recorder works out a write's offset from the position after it, which another process that shares the
    /// descriptor may have moved on by then. Such a write claims the place of a later one, and belongs in a gap.
    fn append_all(&mut self, run: &[Edit]) -> bool {
        let claims = Vec::from_iter(run.iter().filter_map(|edit| match *edit {
            Edit::Put { offset, length, source, at_position: true } => Some((offset, length, source)),
            _ => None,
        }));
        let end = claims.iter().try_fold(self.size, |end, (_, length, _)| end.checked_add(*length));
        let claimed_end = claims.iter().map(|(offset, length, _)| offset.saturating_add(*length)).max();
        if end != claimed_end || claims.iter().any(|(offset, ..)| *offset < self.size) {
            return false;
        }
        let mut by_place = BTreeSet::from_iter(claims.iter().enumerate().map(|(index, claim)| (claim.0, index)));
        let mut by_time = BTreeSet::from_iter(0..claims.len());
        while let Some(&earliest) = by_time.first() {
            let here = by_place.range((self.size, 0)..=(self.size, usize::MAX)).next();
            let index = here.map_or(earliest, |(_, index)| *index);
            let (offset, length, source) = claims[index];
            by_place.remove(&(offset, index));
            by_time.remove(&index);
            self.put(self.size, length, source);
        }
        true
    }

    fn apply(&mut self, edit: &Edit) {
        let within = |range: &Range<u64>| range.start.min(self.size)..range.end.min(self.size);
        match edit {
            Edit::Put { offset, length, source, .. } => self.put(*offset, *length, *source),
            Edit::Seek => {}
            Edit::Resize(size) => {
                self.size = LARGEST.min(*size);
                self.take_from(self.size);
            }
            Edit::Extend(size) => self.size = self.size.max(LARGEST.min(*size)),
            Edit::Zero(range) => self.clear(within(range)),
            Edit::Collapse(range) => {
                let Range { start, end } = within(range);
                self.clear(start..end);
                self.shift(end, start);
            }
            Edit::Insert(range) if range.start < self.size && range.end - range.start <= LARGEST - self.size => {
                self.shift(range.start, range.end);
            }
            Edit::Insert(_) => {}
        }
    }

    fn put(&mut self, offset: u64, length: u64, source: Option<Source>) {
        let end = offset.saturating_add(length).min(LARGEST);
        if offset < end {
            self.clear(offset..end);
            self.extents.insert(offset, Extent { length: end - offset, source, skip: 0 });
            self.size = self.size.max(end);
        }
    }

    fn clear(&mut self, range: Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.extents.range(range.clone()).next() {
            self.extents.remove(&start);
        }
    }

    /// Moves the rest of the file from one offset to another.
    fn shift(&mut self, from: u64, to: u64) {
        let moved = self.take_from(from);
        self.extents.extend(moved.into_iter().map(|(start, extent)| (start - from + to, extent)));
        self.size = self.size - from + to;
    }

    fn take_from(&mut self, offset: u64) -> BTreeMap<u64, Extent> {
        self.split(offset);
        self.extents.split_off(&offset)
    }

    /// Makes sure that no extent crosses `offset`.
    fn split(&mut self, offset: u64) {
        let before = self.extents.range_mut(..offset).next_back();
        if let Some((start, extent)) = before.filter(|(start, extent)| **start + extent.length > offset) {
            let kept = offset - start;
            let rest = Extent { length: extent.length - kept, skip: extent.skip + kept, ..*extent };
            extent.length = kept;
            self.extents.insert(offset, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// For each byte, the event that wrote it and its place in that write.
    type Bytes = Vec<Option<(u64, u64)>>;

    fn spell_out(layout: &Layout) -> Bytes {
        let mut bytes = vec![None; layout.size as usize];
        for (start, Extent { length, source, skip }) in &layout.extents {
            let Some(Source::Call(event)) = source else { panic!("an extent from nowhere") };
            for index in 0..*length {
                bytes[(start + index) as usize] = Some((*event, skip + index));
            }
        }
        bytes
    }

    fn put(event: u64, offset: u64, length: u64, at_position: bool) -> Edit {
        Edit::Put { offset, length, source: Some(Source::Call(event)), at_position }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_layout_agrees_with_a_plain_array(steps in prop::collection::vec((0..8, 0..40usize, 1..20usize), 0..30)) {
            let (mut bytes, mut edits) = (Bytes::new(), Vec::new());
            for (event, (kind, start, length)) in (1..).zip(steps) {
                let (end, size, range) = (start + length, bytes.len(), start as u64..(start + length) as u64);
                edits.push(match kind {
                    0 => { bytes.resize(start, None); Edit::Resize(range.start) }
                    1 => { bytes.resize(end.max(size), None); Edit::Extend(range.end) }
                    2 => { bytes[start.min(size)..end.min(size)].fill(None); Edit::Zero(range) }
                    3 if end < size => { bytes.drain(start..end); Edit::Collapse(range) }
                    4 if start < size => { bytes.splice(start..start, vec![None; length]); Edit::Insert(range) }
                    _ => {
                        bytes.resize(end.max(size), None);
                        bytes.splice(start..end, (0..length as u64).map(|index| Some((event, index))));
                        put(event, range.start, length as u64, false)
                    }
                });
            }
            prop_assert_eq!(spell_out(&Layout::of(None, &edits).unwrap()), bytes);
        }
    }

    #[test]
    fn a_write_that_claims_a_later_place_fills_the_gap_that_it_left() {
        let writers = |edits: &[Edit]| {
            Vec::from_iter(spell_out(&Layout::of(None, edits).unwrap()).into_iter().map(|it| it.map_or(0, |it| it.0)))
        };
        assert_eq!(writers(&[put(1, 3, 2, true), put(2, 2, 1, true), put(3, 3, 2, true)]), [1, 1, 2, 3, 3]);
        // True offsets stand, even against the order of events, and so does a gap that a seek left.
        assert_eq!(writers(&[put(1, 2, 1, true), put(2, 0, 2, true)]), [2, 2, 1]);
        assert_eq!(writers(&[put(1, 1, 1, true), Edit::Seek, put(2, 1, 1, true)]), [0, 2]);
    }
}
