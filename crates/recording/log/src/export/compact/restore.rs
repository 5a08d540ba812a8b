//! The script that turns steps back into logs and contents, as replay fills the tape.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::steps::{Digest, Gapped, Step, StepReader, impossible};
use super::tape::Tape;
use super::{Cue, Line, Script};
use crate::export::manifest::{Entry, FILE_COST};
use crate::schema::Body;
use crate::segment::{Chain, MOST_BYTES};
use crate::{Store, damaged, record};

pub struct Restoration {
    tape: Tape,
    store: Store,
    logs: Vec<Restoring>,
    /// The log that gave the latest line.
    current: usize,
}

struct Restoring {
    steps: StepReader<BufReader<File>>,
    /// The next step, and the sends that it has yet to see filled.
    held: Option<Step>,
    awaited: Vec<Range<usize>>,
    has_ended: bool,
    /// How many more bytes the manifest allows it to come to.
    allowance: u64,
    expected: Vec<u8>,
    digest: Digest,
    path: PathBuf,
    log: File,
    chain: Chain,
    /// The open segment, and the content that is being made.
    records: Vec<u8>,
    content: File,
    events: u64,
    time: u64,
}

impl Restoration {
    pub fn new(tape: Tape, store: Store) -> Self {
        Self { tape, store, logs: Vec::new(), current: 0 }
    }

    /// Adds a recording, to be restored from the file `steps` to the file `path`.
    pub fn add(&mut self, entry: &Entry, steps: &Path, path: &Path) -> Result<()> {
        let log = File::create(path).and_then(|mut log| log.write_all(&entry.preamble).map(|()| log));
        self.logs.push(Restoring {
            steps: StepReader::new(BufReader::new(File::open(steps).cannot_at("open", steps)?), self.tape.len()),
            held: None,
            awaited: Vec::new(),
            has_ended: false,
            allowance: entry.restored_bytes,
            expected: entry.digest.clone(),
            digest: Digest::default(),
            path: path.to_owned(),
            log: log.cannot_at("write", path)?,
            chain: Chain::new(&entry.preamble),
            records: Vec::new(),
            content: tempfile::tempfile_in(path.parent().unwrap_or(path)).cannot_at("write", path)?,
            events: 0,
            time: 0,
        });
        Ok(())
    }

    /// Checks that each log has come out as it went in.
    pub fn finish(self) -> Result<()> {
        match self.logs.iter().all(|log| log.has_ended && log.digest.finish().0[..] == log.expected) {
            true => Ok(()),
            false => Err(damaged("replay did not regenerate the data that was left out of it")),
        }
    }
}

impl Script for Restoration {
    fn recordings(&self) -> usize {
        self.logs.len()
    }

    fn next_cue(&mut self) -> Result<Cue> {
        for _ in 0..self.logs.len() {
            if let Some(cue) = self.logs[self.current].advance(self.current, &self.tape, &self.store)? {
                return Ok(cue);
            }
            self.current = (self.current + 1) % self.logs.len();
        }
        Ok(if self.logs.iter().all(|log| log.has_ended) { Cue::End } else { Cue::Wait })
    }

    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        self.tape.fill(send, bytes)
    }
}

impl Restoring {
    /// Takes steps up to the next cue. `None` if it must wait, or has ended.
    fn advance(&mut self, recording: usize, tape: &Tape, store: &Store) -> Result<Option<Cue>> {
        while let Some(step) = self.ready_step(tape)? {
            match step {
                Step::Record(gapped) => match self.record(&gapped, tape)? {
                    Some(Body::Header(header)) => return Ok(Some(Cue::Header(header))),
                    Some(Body::Event(mut event)) => {
                        (self.events, self.time) = (self.events + 1, self.time.saturating_add(event.time));
                        event.time = self.time;
                        let (number, send) = (self.events, tape.send_of(recording, self.events));
                        return Ok(Some(Cue::Line(Line { recording, number, event, send })));
                    }
                    Some(Body::Seal(_)) | None => {}
                },
                Step::Part(gapped) => {
                    let part = self.filled(&gapped, tape)?;
                    self.content.write_all(&part).cannot_at("write", &self.path)?;
                }
                Step::ContentEnd => {
                    self.spend(FILE_COST)?;
                    let size = self.content.stream_position().and_then(|size| self.content.rewind().map(|()| size));
                    store.put_stream((&self.content).take(size.cannot_at("write", &self.path)?))?;
                    self.content.rewind().cannot_at("write", &self.path)?;
                }
                Step::SegmentEnd(heading) => {
                    self.spend(FILE_COST)?;
                    self.digest.segment(&heading, &self.records);
                    let segment = self.chain.segment(heading, &std::mem::take(&mut self.records));
                    segment.and_then(|segment| self.log.write_all(&segment)).cannot_at("write", &self.path)?;
                }
            }
        }
        Ok(None)
    }

    fn ready_step(&mut self, tape: &Tape) -> Result<Option<Step>> {
        if self.held.is_none() && !self.has_ended {
            self.held = self.steps.next_step()?;
            self.has_ended = self.held.is_none();
            if let Some(Step::Record(gapped) | Step::Part(gapped)) = &self.held {
                self.awaited.extend(gapped.gaps.iter().map(|gap| tape.sends_in(gap.from, gap.length)));
            }
        }
        while let Some(sends) = self.awaited.last_mut() {
            match sends.clone().next() {
                Some(send) if tape.sends[send].is_filled() => sends.start += 1,
                Some(_) => return Ok(None),
                None => drop(self.awaited.pop()),
            }
        }
        Ok(self.held.take())
    }

    fn record(&mut self, gapped: &Gapped, tape: &Tape) -> Result<Option<Body>> {
        let (bytes, start) = (self.filled(gapped, tape)?, self.records.len());
        prost::encoding::encode_varint(bytes.len() as u64, &mut self.records);
        self.spend((self.records.len() - start) as u64)?;
        self.records.extend(bytes);
        if self.records.len() > MOST_BYTES {
            return Err(impossible());
        }
        let record = record::take(&mut &self.records[start..]);
        Ok(record.map_err(|what| damaged(format!("a compact log in it has {what}")))?.body)
    }

    fn filled(&mut self, Gapped { gaps, rest }: &Gapped, tape: &Tape) -> Result<Vec<u8>> {
        self.spend(rest.len() as u64 + gaps.iter().map(|gap| gap.length).sum::<u64>())?;
        let (mut bytes, mut rest) = (Vec::new(), &rest[..]);
        for gap in gaps {
            bytes.extend(rest.split_off(..gap.at as usize - bytes.len()).ok_or_else(impossible)?);
            tape.read(gap.from, gap.length, &mut bytes)?;
        }
        bytes.extend(rest);
        Ok(bytes)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or_else(|| damaged("it holds more than it says"))?;
        Ok(())
    }
}
