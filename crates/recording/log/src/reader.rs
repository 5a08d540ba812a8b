//! Reads a log's events, from the start or from a checkpoint.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};

use crate::decode;
use crate::error::damaged;
use crate::hash::Hash;
use crate::schema::{Body, Event, Header, Record, Seal};
use crate::segment::{CheckpointPosition, Preamble, SegmentHeader, Segments};

/// The most records in one segment. Without a limit, a few bytes could stand for millions of empty ones.
const MOST_RECORDS: u32 = 1 << 19;

/// The events of a log, in order. A log that stops short, even within a segment, simply ends unsealed.
pub struct Reader<R = BufReader<File>> {
    pub(crate) segments: Segments<R>,
    /// The place in the current segment, the records before it, and the events that its header promises after it.
    at: usize,
    records: u32,
    promised: i64,
    /// How many records there have been in all, and where the latest starts.
    latest: (u64, usize),
    time: u64,
    header: Header,
    seal: Option<Seal>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(BufReader::new(File::open(path).cannot_at("open", path)?), path)
    }
}

impl<R: Read> Reader<R> {
    /// `path` names the input in errors.
    pub fn new(input: R, path: &Path) -> Result<Self> {
        let (segments, header) = (Segments::new(input, path)?, Header::default());
        let mut reader = Self { segments, at: 0, records: 0, promised: 0, latest: (0, 0), time: 0, header, seal: None };
        match reader.next_record()? {
            Some(Record { body: Some(Body::Header(header)) }) => Ok(Self { header, ..reader }),
            _ => Err(damaged("it has no header")),
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The seal, once the events have run out, if the recording was finished.
    pub fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    /// The hash of everything read so far.
    pub fn head(&self) -> Hash {
        self.segments.head
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        while let Some(record) = self.next_record()? {
            match record.body {
                _ if self.seal.is_some() => return Err(damaged("records follow its seal")),
                Some(Body::Event(mut event)) => {
                    self.promised -= 1;
                    self.time = event.checkpoint_time().unwrap_or(self.time.saturating_add(event.time));
                    event.time = self.time;
                    return Ok(Some(event));
                }
                Some(Body::Seal(seal)) => self.seal = Some(seal),
                Some(Body::Header(_)) => return Err(damaged("it has two headers")),
                None => {}
            }
        }
        if self.seal.is_some() != self.segments.was_last {
            return Err(damaged("its seal is out of place"));
        }
        Ok(None)
    }

    /// The place among all records, from 1, and the bytes, of the event that has just been read.
    pub(crate) fn latest_record(&self) -> (u64, &[u8]) {
        let (index, start) = self.latest;
        (index, decode::delimited(&mut &self.segments.records[start..]).unwrap_or_default())
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        while self.at == self.segments.records.len() {
            if self.promised != 0 {
                return Err(self.fault("another number of events than its heading says"));
            }
            let Some(header) = self.segments.advance()? else { return Ok(None) };
            (self.at, self.records, self.promised) = (0, 0, header.events.get().into());
        }
        self.records += 1;
        if self.records > MOST_RECORDS {
            return Err(self.fault("more records than the format allows"));
        }
        let mut rest = &self.segments.records[self.at..];
        let record = decode::take(&mut rest).map_err(|what| self.fault(what))?;
        self.latest = (self.latest.0 + 1, self.at);
        self.at = self.segments.records.len() - rest.len();
        Ok(Some(record))
    }

    fn fault(&self, what: &str) -> Diagnostic {
        damaged(format!("segment {} has {what}", self.segments.count))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

/// Events with their numbers, from the start of a log or from a checkpoint. The chain is checked from there on.
pub struct NumberedEvents {
    reader: Reader,
    count: u64,
}

impl NumberedEvents {
    /// `reader` has read nothing but the header.
    pub(crate) fn new(mut reader: Reader, start: Option<&CheckpointPosition>) -> Result<Self> {
        if let Some(start) = start {
            (reader.at, reader.promised) = (0, 0);
            reader.segments.skip_to(start)?;
        }
        Ok(Self { reader, count: start.map_or(0, |start| start.events) })
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The number of the event before the next.
    pub fn count_so_far(&self) -> u64 {
        self.count
    }
}

impl Iterator for NumberedEvents {
    type Item = Result<(u64, Event)>;

    fn next(&mut self) -> Option<Self::Item> {
        // Only a forged list of checkpoints can bring the count this far. The last number stays free for "never".
        let number = self.count.checked_add(1).filter(|number| *number < u64::MAX)?;
        let event = self.reader.next()?;
        self.count = number;
        Some(event.map(|event| (number, event)))
    }
}

/// What the segment headers of a log say, unchecked, and without reading its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    pub sealed: bool,
    pub log_bytes: u64,
    pub file_bytes: u64,
}

impl Summary {
    pub fn of(path: &Path) -> Result<Self> {
        let mut file = File::open(path).cannot_at("open", path)?;
        let mut summary = Self { log_bytes: file.metadata().cannot_at("read", path)?.len(), ..Self::default() };
        Preamble::read_of_log(&mut file, path)?;
        while let Some(header) = SegmentHeader::read(&mut file, path)? {
            if file.seek(std::io::SeekFrom::Current(header.compressed.get().into())).cannot_at("read", path)?
                > summary.log_bytes
            {
                break;
            }
            summary.events += u64::from(header.events);
            summary.file_bytes = summary.file_bytes.saturating_add(header.content_bytes.get());
            summary.sealed = header.has(SegmentHeader::LAST);
        }
        Ok(summary)
    }
}
