//! Finding a log's checkpoints, and reading on from one.
//!
//! A checkpoint is a segment of its own that starts a zstd frame, and says so in its header. Walking a week's segment
//! headers would still take a while, so the writer also lists those segments in a file beside the log. That is only a
//! cache.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, OrLog, Result};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::directory::{if_exists, remove_cache};
use crate::hash::Hash;
use crate::segment::{CheckpointPosition, HEADER_BYTES, PREAMBLE_BYTES, Preamble, SegmentHeader};

/// A checkpoint in the list.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    checksum: U64,
    offset: U64,
    segments: U64,
    events: U64,
    head: Hash,
}

impl Entry {
    fn new(CheckpointPosition { offset, segments, events, head }: CheckpointPosition) -> Self {
        let entry =
            Self { checksum: U64::ZERO, offset: offset.into(), segments: segments.into(), events: events.into(), head };
        Self { checksum: entry.right_checksum(), ..entry }
    }

    /// `None` if it is damaged, as by a power cut.
    fn position(&self) -> Option<CheckpointPosition> {
        let (offset, segments, events) = (self.offset.get(), self.segments.get(), self.events.get());
        (self.checksum == self.right_checksum()).then_some(CheckpointPosition {
            offset,
            segments,
            events,
            head: self.head,
        })
    }

    /// Its top bit is set, so a cordon that expects no checksum takes it for an offset beyond the log, and stops there.
    fn right_checksum(&self) -> U64 {
        let hash = Hash::of(&self.as_bytes()[size_of::<U64>()..]);
        U64::from_bytes(hash.0.as_chunks().0[0]) | 1 << 63
    }
}

fn list_of(log: &Path) -> PathBuf {
    let mut name = log.as_os_str().to_owned();
    name.push(".checkpoints");
    name.into()
}

/// A failure leaves a gap in the list, which only makes a search start earlier.
pub fn add_to_list(log: &Path, position: CheckpointPosition) {
    let list = File::options().append(true).create(true).open(list_of(log));
    list.and_then(|mut list| list.write_all(Entry::new(position).as_bytes())).or_log("list a checkpoint");
}

pub fn remove_list(log: &Path) {
    remove_cache(&list_of(log));
}

/// The checkpoints of the log at `path`, in order: those in its list, and any after the last of them.
pub fn find(path: &Path) -> Result<Vec<CheckpointPosition>> {
    let mut file = File::open(path).cannot_at("open", path)?;
    let length = file.metadata().cannot_at("read", path)?.len();
    let head = Hash::of(Preamble::read_of_log(&mut file, path)?.as_bytes());
    let list = if_exists(fs::read(list_of(path))).or_log("read a list of checkpoints").flatten().unwrap_or_default();
    let listed = list.chunks(size_of::<Entry>()).map_while(|bytes| Entry::read_from_bytes(bytes).ok()?.position());
    let mut found = Vec::from_iter(listed.take_while(|position| position.offset < length));

    let first = CheckpointPosition { offset: PREAMBLE_BYTES as u64, segments: 0, events: 0, head };
    let mut next = found.pop().unwrap_or(first);
    loop {
        file.seek(SeekFrom::Start(next.offset)).cannot_at("read", path)?;
        let Some(header) = SegmentHeader::read(&mut file, path)? else { return Ok(found) };
        let offset = next.offset + HEADER_BYTES as u64 + u64::from(header.compressed);
        if offset <= length && header.has(SegmentHeader::CHECKPOINT) {
            found.push(next);
        }
        let events = next.events.saturating_add(header.events.into());
        next = CheckpointPosition { offset, segments: next.segments.saturating_add(1), events, head: header.hash };
    }
}
