//! Finding a log's checkpoints, and reading on from one.
//!
//! A checkpoint is a segment of its own that starts a zstd frame, and says so in its heading. Walking a week's headings
//! would still take a while, so the writer also lists those segments in a file beside the log. That is only a cache.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use crate::segment::{HEADING_BYTES, Heading, PREAMBLE_BYTES, read_preamble};
use crate::{Hash, Recording};

const PLACE_BYTES: usize = 56;
/// In the list, each place follows its checksum.
const ENTRY_BYTES: usize = 8 + PLACE_BYTES;

/// Where a segment starts, and what came before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) offset: u64,
    pub(crate) segments: u64,
    pub events: u64,
    pub(crate) head: Hash,
}

impl Place {
    /// Adds it to the list of the log at `log`. A list with a gap only makes a search start earlier.
    pub(crate) fn list(&self, log: &Path) {
        let numbers = [self.offset, self.segments, self.events].map(u64::to_le_bytes);
        let bytes = [numbers.as_flattened(), &self.head.0].concat();
        let entry = [&checksum(&bytes)[..], &bytes].concat();
        let _ = File::options().append(true).create(true).open(list_of(log)).and_then(|mut it| it.write_all(&entry));
    }

    /// `None` if it is damaged, as by a power cut.
    fn from_entry(entry: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let bytes = entry.split_first_chunk().filter(|(sum, bytes)| **sum == checksum(bytes))?.1;
        let [offset, segments, events] = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        Some(Self { offset, segments, events, head: Hash(std::array::from_fn(|index| bytes[24 + index])) })
    }
}

/// Its top bit is set, so a cordon that expects no checksum takes it for an offset beyond the log, and stops there.
fn checksum(place: &[u8]) -> [u8; 8] {
    (u64::from_le_bytes(Hash::of(place).0.as_chunks().0[0]) | 1 << 63).to_le_bytes()
}

fn list_of(log: &Path) -> PathBuf {
    let mut name = log.as_os_str().to_owned();
    name.push(".checkpoints");
    name.into()
}

pub(crate) fn forget_list(log: &Path) {
    // Most logs have none.
    let _ = fs::remove_file(list_of(log));
}

impl Recording {
    /// The places of its checkpoints, in order. Nothing vouches for them until they are read from.
    pub fn checkpoints(&self) -> Result<Vec<Place>> {
        let path = &self.log;
        let mut file = File::open(path).cannot_at("open", path)?;
        let length = file.metadata().cannot_at("read", path)?.len();
        let head = Hash::of(&read_preamble(&mut file, path)?);
        let listed = fs::read(list_of(path)).unwrap_or_default();
        let listed = listed.as_chunks().0.iter().map_while(Place::from_entry);
        let mut places = Vec::from_iter(listed.take_while(|place| place.offset < length));

        let mut next = places.pop().unwrap_or(Place { offset: PREAMBLE_BYTES as u64, segments: 0, events: 0, head });
        loop {
            file.seek(SeekFrom::Start(next.offset)).cannot_at("read", path)?;
            let Some(heading) = Heading::read(&mut file, path)? else { return Ok(places) };
            let offset = next.offset + HEADING_BYTES as u64 + u64::from(heading.compressed);
            places.extend((offset <= length && heading.has(Heading::CHECKPOINT)).then_some(next));
            let events = next.events.saturating_add(heading.events.into());
            next = Place { offset, segments: next.segments.saturating_add(1), events, head: heading.hash };
        }
    }
}
