//! What each follower would have in a [data file](crate::data_files), where the file itself has the leader's bytes.
//!
//! A follower that reads the file gets its own bytes back. Otherwise all would then hold an address of the leader's,
//! and agree on sending it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cordon_monitor::layout::FileId;

/// How many bytes are kept for all files and followers. Nothing tells when a file has been removed.
const MOST_KEPT: usize = 1 << 22;

/// A byte in which a follower's data differs from the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Difference {
    leaders: u8,
    own: u8,
}

/// The differences in one write, by their offsets in its data.
pub fn differences(leaders: &[u8], own: &[u8]) -> Vec<(u64, Difference)> {
    let pairs = (0..).zip(leaders.iter().zip(own)).filter(|(_, (leaders, own))| leaders != own);
    pairs.map(|(offset, (&leaders, &own))| (offset, Difference { leaders, own })).collect()
}

/// The differences in one file.
#[derive(Debug, Default)]
pub struct FileDifferences {
    /// By variant and offset.
    bytes: BTreeMap<(usize, u64), Difference>,
    /// The number of the latest write to it, among all files'.
    latest_write: u64,
}

impl FileDifferences {
    /// Each offset in a range at which a variant differs.
    pub fn offsets(&self, variant: usize, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.bytes.range((variant, range.start)..(variant, range.end)).map(|((_, offset), _)| *offset)
    }

    /// Turns what the file has at `start` into what a variant would have there. A byte that has since been changed other
    /// than by a write, as by a truncation, stays.
    pub fn restore(&self, variant: usize, start: u64, bytes: &mut [u8]) {
        for ((_, offset), difference) in self.bytes.range((variant, start)..(variant, start + bytes.len() as u64)) {
            let byte = &mut bytes[(offset - start) as usize];
            if *byte == difference.leaders {
                *byte = difference.own;
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct OwnBytes {
    files: HashMap<FileId, FileDifferences>,
    kept: usize,
    writes: u64,
}

impl OwnBytes {
    /// Returns `None` if all variants would have the same in the file.
    pub fn of(&self, file: FileId) -> Option<&FileDifferences> {
        self.files.get(&file)
    }

    /// Follows a write of a `range` of a file, in whose data a variant has these `differences`.
    pub fn write(&mut self, id: FileId, range: Range<u64>, variant: usize, differences: &[(u64, Difference)]) {
        let mut file = self.files.remove(&id).unwrap_or_default();
        self.kept -= file.bytes.len();
        for offset in Vec::from_iter(file.offsets(variant, range.clone())) {
            file.bytes.remove(&(variant, offset));
        }
        let placed = differences.iter().map(|(offset, difference)| ((variant, range.start + offset), *difference));
        file.bytes.extend(placed.take_while(|((_, offset), _)| *offset < range.end));
        if !file.bytes.is_empty() {
            self.kept += file.bytes.len();
            self.writes += 1;
            self.files.insert(id, FileDifferences { latest_write: self.writes, ..file });
        }
    }

    /// Forgets the files that have been left alone longest, if too much is kept. Returns whether it did.
    pub fn trim(&mut self) -> bool {
        let is_too_much = self.kept > MOST_KEPT;
        if is_too_much {
            let mut files = Vec::from_iter(self.files.drain());
            files.sort_by_key(|(_, file)| file.latest_write);
            for (id, file) in files {
                if self.kept > MOST_KEPT / 2 {
                    self.kept -= file.bytes.len();
                } else {
                    self.files.insert(id, file);
                }
            }
        }
        is_too_much
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_reads_what_it_wrote_last() {
        let (id, mut kept) = (FileId::default(), OwnBytes::default());
        let read = |kept: &OwnBytes, variant, start, mut bytes: [u8; 4]| {
            kept.of(id).into_iter().for_each(|file| file.restore(variant, start, &mut bytes));
            bytes
        };
        // The write is short, so its last difference never reaches the file.
        kept.write(id, 10..13, 1, &differences(b"abcd", b"AbCD"));
        assert_eq!(&read(&kept, 1, 10, *b"abcd"), b"AbCd");
        assert_eq!(&read(&kept, 1, 11, *b"bcd."), b"bCd.");
        assert_eq!(&read(&kept, 2, 10, *b"abcd"), b"abcd");
        assert_eq!(&read(&kept, 1, 10, *b"\0bcd"), b"\0bCd");
        kept.write(id, 9..11, 1, &[]);
        assert_eq!(&read(&kept, 1, 10, *b"abcd"), b"abCd");
        kept.write(id, 12..13, 1, &[]);
        assert!(kept.of(id).is_none() && kept.kept == 0);
    }
}
