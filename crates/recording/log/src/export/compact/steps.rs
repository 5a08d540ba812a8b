//! A log in a compact export: its records, uncompressed and with gaps, and before each the contents that it needs made.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};

use super::matcher::WINDOW;
use super::{Gap, Omission, Source};
use crate::export::manifest::{FILE_COST, garbled, read_difference, read_number, write_difference, write_number};
use crate::segment::{MOST_BYTES, Preamble, SegmentHeader, Segments};
use crate::{Hash, damaged, decode};

/// A content is taken in parts of this size, and no gap crosses from one to the next.
pub const PART_BYTES: u64 = 4 << 20;

/// The low bits of the number that starts a step. The rest count its gaps.
const RECORD: u64 = 0;
const PART: u64 = 1;
const CONTENT_END: u64 = 2;
const SEGMENT_END: u64 = 3;
const KIND_BITS: u32 = 2;

pub enum Step {
    Record(Gapped),
    Part(Gapped),
    ContentEnd,
    /// Its `compressed` and `hash` are not known.
    SegmentEnd(SegmentHeader),
}

pub struct Gapped {
    pub gaps: Vec<Gap>,
    /// The bytes between them.
    pub rest: Vec<u8>,
}

/// Stands for a log whatever it was compressed with.
#[derive(Default)]
pub struct Digest(blake3::Hasher);

impl Digest {
    pub fn segment(&mut self, header: &SegmentHeader, records: &[u8]) {
        let numbers = [header.events.into(), header.content_bytes.get(), header.flags.into(), records.len() as u64];
        self.0.update(numbers.map(u64::to_le_bytes).as_flattened()).update(records);
    }

    pub fn finish(&self) -> Hash {
        self.0.finalize().into()
    }
}

/// What [`write`] has written.
pub struct Written {
    pub preamble: Preamble,
    pub digest: Hash,
    /// The size of the records and contents, with their gaps filled, and [`FILE_COST`] for each content and segment.
    pub restored_bytes: u64,
}

pub fn write(source: &Source, mut omissions: &[Omission], output: &mut dyn Write, path: &Path) -> Result<Written> {
    let mut segments = Segments::new(source.log()?, &source.recording.log)?;
    let (mut steps, mut digest, mut index) = (StepWriter { output, spool_end: 0, restored: 0 }, Digest::default(), 0);
    while let Some(header) = segments.advance()? {
        digest.segment(&header, &segments.records);
        let mut rest = &segments.records[..];
        while let Some(record) = decode::delimited(&mut rest) {
            index += 1;
            let mut own = &[][..];
            while let Some(Omission { content, gaps, .. }) = omissions.first().filter(|it| it.record == index) {
                match content {
                    Some(hash) => {
                        steps.content(source.recording.store.open_checked(*hash)?, gaps).cannot_at("write", path)?;
                    }
                    None => own = gaps,
                }
                omissions = &omissions[1..];
            }
            steps.restored += prost::length_delimiter_len(record.len()) as u64;
            steps.gapped(RECORD, record, 0, own).cannot_at("write", path)?;
        }
        steps.restored += FILE_COST;
        let numbers = [SEGMENT_END, header.events.into(), header.content_bytes.get(), header.flags.into()];
        numbers.into_iter().try_for_each(|number| write_number(steps.output, number)).cannot_at("write", path)?;
    }
    Ok(Written { preamble: segments.preamble, digest: digest.finish(), restored_bytes: steps.restored })
}

struct StepWriter<'a> {
    output: &'a mut dyn Write,
    /// Where the latest gap ended in the spool, which is where the next most often starts.
    spool_end: u64,
    restored: u64,
}

impl StepWriter<'_> {
    fn content(&mut self, mut file: impl Read, mut gaps: &[Gap]) -> io::Result<()> {
        let (mut start, mut part) = (0, Vec::new());
        while (&mut file).take(PART_BYTES).read_to_end(&mut part)? > 0 {
            let within;
            (within, gaps) = gaps.split_at(gaps.partition_point(|gap| gap.at < start + PART_BYTES));
            self.gapped(PART, &part, start, within)?;
            start += PART_BYTES;
            part.clear();
        }
        self.restored += FILE_COST;
        write_number(self.output, CONTENT_END)
    }

    /// `bytes` begin at `start`, as the gaps count.
    fn gapped(&mut self, kind: u64, bytes: &[u8], start: u64, gaps: &[Gap]) -> io::Result<()> {
        write_number(self.output, (gaps.len() as u64) << KIND_BITS | kind)?;
        let (mut rest, mut done) = (Vec::new(), 0);
        for gap in gaps {
            let at = (gap.at - start) as usize;
            write_number(self.output, (at - done) as u64)?;
            write_difference(self.output, gap.from, self.spool_end)?;
            write_number(self.output, gap.length)?;
            rest.extend(&bytes[done..at]);
            (done, self.spool_end) = (at + gap.length as usize, gap.from + gap.length);
        }
        rest.extend(&bytes[done..]);
        self.restored += bytes.len() as u64;
        write_number(self.output, rest.len() as u64)?;
        self.output.write_all(&rest)
    }
}

/// Gives only steps whose gaps are in the spool, and that come to no more than a segment may hold.
pub struct StepReader<R> {
    input: R,
    spool_length: u64,
    spool_end: u64,
}

impl<R: BufRead> StepReader<R> {
    pub fn new(input: R, spool_length: u64) -> Self {
        Self { input, spool_length, spool_end: 0 }
    }

    pub fn next_step(&mut self) -> Result<Option<Step>> {
        if self.input.fill_buf().map_err(garbled)?.is_empty() {
            return Ok(None);
        }
        let first = read_number(&mut self.input)?;
        Ok(Some(match first & ((1 << KIND_BITS) - 1) {
            RECORD => Step::Record(self.gapped(first >> KIND_BITS)?),
            PART => Step::Part(self.gapped(first >> KIND_BITS)?),
            CONTENT_END => Step::ContentEnd,
            _ => {
                let (events, content_bytes) = (self.number(u32::MAX.into())? as u32, self.number(u64::MAX)?);
                Step::SegmentEnd(SegmentHeader::new(events, content_bytes, self.number(u32::MAX.into())? as u32))
            }
        }))
    }

    fn gapped(&mut self, count: u64) -> Result<Gapped> {
        const MOST: u64 = MOST_BYTES as u64;
        let (mut gaps, mut end, mut filled) = (Vec::new(), 0, 0);
        for _ in 0..count {
            let at = end + self.number(MOST - end)?;
            let from = read_difference(&mut self.input, self.spool_end)?;
            let length = self.number(self.spool_length.saturating_sub(from).min(MOST - at))?;
            if length < WINDOW as u64 {
                return Err(impossible());
            }
            gaps.push(Gap { at, from, length });
            (end, filled, self.spool_end) = (at + length, filled + length, from + length);
        }
        let (length, mut rest) = (self.number(MOST - filled)?, Vec::new());
        (&mut self.input).take(length).read_to_end(&mut rest).map_err(garbled)?;
        if rest.len() as u64 != length || length + filled < end {
            return Err(impossible());
        }
        Ok(Gapped { gaps, rest })
    }

    fn number(&mut self, most: u64) -> Result<u64> {
        Some(read_number(&mut self.input)?).filter(|number| *number <= most).ok_or_else(impossible)
    }
}

pub fn impossible() -> Diagnostic {
    damaged("a compact log in it has an impossible step")
}
