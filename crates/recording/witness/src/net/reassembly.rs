//! Putting TCP segments back in order, each byte once.

use std::collections::BTreeMap;

/// No window is larger than this many bytes.
const MOST_EARLY: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    /// The number of its first byte, which in a SYN is the one after the SYN's own.
    pub sequence: u32,
    pub opens: bool,
    /// If it has a FIN, the number that it acknowledges.
    pub ends: Option<u32>,
    pub resets: bool,
    pub bytes: &'a [u8],
}

/// One way of a connection.
#[derive(Debug)]
pub(super) struct Reassembly {
    pub first: u32,
    /// How many bytes have been passed on.
    done: u64,
    /// The segments that have come after a gap, by their offsets in the stream.
    early: BTreeMap<u64, Vec<u8>>,
    early_bytes: usize,
    end: Option<u64>,
}

impl Reassembly {
    pub fn new(first: u32) -> Self {
        Self { first, done: 0, early: BTreeMap::new(), early_bytes: 0, end: None }
    }

    /// Where in the stream the byte with this number is, unless it comes before the first.
    pub fn offset_of(&self, sequence: u32) -> Option<u64> {
        let ahead = sequence.wrapping_sub(self.first).wrapping_sub(self.done as u32) as i32;
        self.done.checked_add_signed(ahead.into())
    }

    /// Gives `pass` the bytes that the segment adds to the stream. Returns false if it had to be dropped.
    pub fn add(&mut self, segment: &Segment, mut pass: impl FnMut(&[u8])) -> bool {
        let Some(start) = self.offset_of(segment.sequence) else { return true };
        if segment.ends.is_some() {
            self.end = Some(start + segment.bytes.len() as u64);
        }
        if start > self.done {
            let fits = self.early_bytes + segment.bytes.len() <= MOST_EARLY;
            let known = self.early.get(&start).map_or(0, Vec::len);
            if fits && known < segment.bytes.len() {
                self.early_bytes += segment.bytes.len() - known;
                self.early.insert(start, segment.bytes.to_vec());
            }
            return fits;
        }
        self.advance(start, segment.bytes, &mut pass);
        while let Some(entry) = self.early.first_entry().filter(|entry| *entry.key() <= self.done) {
            let (start, bytes) = entry.remove_entry();
            self.early_bytes -= bytes.len();
            self.advance(start, &bytes, &mut pass);
        }
        true
    }

    fn advance(&mut self, start: u64, bytes: &[u8], pass: &mut impl FnMut(&[u8])) {
        let new = bytes.get((self.done - start) as usize..).unwrap_or_default();
        self.done += new.len() as u64;
        pass(new);
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some_and(|end| end <= self.done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_that_are_late_repeated_or_overlapping_give_the_stream_once() {
        let (text, first) = (b"abcdefghij", u32::MAX - 3);
        let (mut reassembly, mut passed) = (Reassembly::new(first), Vec::<u8>::new());
        for (start, end) in [(0, 2), (7, 10), (5, 6), (5, 8), (0, 2), (1, 5), (9, 10)] {
            assert_eq!(reassembly.has_ended(), (start, end) == (9, 10));
            let (sequence, bytes) = (first.wrapping_add(start as u32), &text[start..end]);
            let segment = Segment { sequence, opens: false, ends: (end == 10).then_some(0), resets: false, bytes };
            assert!(reassembly.add(&segment, |bytes| passed.extend(bytes)));
        }
        assert_eq!(passed, text);
    }
}
