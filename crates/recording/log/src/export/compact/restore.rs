//! Turns steps back into logs and contents, as replay fills the spool.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::spool::Spool;
use super::steps::{Digest, Gapped, Step, StepReader, impossible};
use super::{EventSource, Item, SourceEvent};
use crate::export::manifest::{Entry, FILE_COST};
use crate::schema::Body;
use crate::segment::{Chain, MOST_BYTES};
use crate::{Store, damaged, decode};

pub struct Restoration {
    spool: Spool,
    store: Store,
    logs: Vec<Restoring>,
    /// The log that gave the latest event.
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
    pub fn new(spool: Spool, store: Store) -> Self {
        Self { spool, store, logs: Vec::new(), current: 0 }
    }

    /// Adds a recording, to be restored from the file `steps` to the file `path`.
    pub fn add(&mut self, entry: &Entry, steps: &Path, path: &Path) -> Result<()> {
        let log = File::create(path).and_then(|mut log| log.write_all(&entry.preamble).map(|()| log));
        self.logs.push(Restoring {
            steps: StepReader::new(BufReader::new(File::open(steps).cannot_at("open", steps)?), self.spool.len()),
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

impl EventSource for Restoration {
    fn recordings(&self) -> usize {
        self.logs.len()
    }

    fn next_item(&mut self) -> Result<Item> {
        for _ in 0..self.logs.len() {
            if let Some(item) = self.logs[self.current].advance(self.current, &self.spool, &self.store)? {
                return Ok(item);
            }
            self.current = (self.current + 1) % self.logs.len();
        }
        Ok(if self.logs.iter().all(|log| log.has_ended) { Item::End } else { Item::Wait })
    }

    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        self.spool.fill(send, bytes)
    }
}

impl Restoring {
    /// Takes steps up to the next item. `None` if it must wait, or has ended.
    fn advance(&mut self, recording: usize, spool: &Spool, store: &Store) -> Result<Option<Item>> {
        while let Some(step) = self.ready_step(spool)? {
            match step {
                Step::Record(gapped) => match self.record(&gapped, spool)? {
                    Some(Body::Header(header)) => return Ok(Some(Item::Header(header))),
                    Some(Body::Event(mut event)) => {
                        (self.events, self.time) = (self.events + 1, self.time.saturating_add(event.time));
                        event.time = self.time;
                        let (number, send) = (self.events, spool.send_of(recording, self.events));
                        return Ok(Some(Item::Event(SourceEvent { recording, number, event, send })));
                    }
                    Some(Body::Seal(_)) | None => {}
                },
                Step::Part(gapped) => {
                    let part = self.filled(&gapped, spool)?;
                    self.content.write_all(&part).cannot_at("write", &self.path)?;
                }
                Step::ContentEnd => {
                    self.spend(FILE_COST)?;
                    let size = self.content.stream_position().and_then(|size| self.content.rewind().map(|()| size));
                    store.put_stream((&self.content).take(size.cannot_at("write", &self.path)?))?;
                    self.content.rewind().cannot_at("write", &self.path)?;
                }
                Step::SegmentEnd(header) => {
                    self.spend(FILE_COST)?;
                    self.digest.segment(&header, &self.records);
                    let segment = self.chain.segment(header, &std::mem::take(&mut self.records));
                    segment.and_then(|segment| self.log.write_all(&segment)).cannot_at("write", &self.path)?;
                }
            }
        }
        Ok(None)
    }

    fn ready_step(&mut self, spool: &Spool) -> Result<Option<Step>> {
        if self.held.is_none() && !self.has_ended {
            self.held = self.steps.next_step()?;
            self.has_ended = self.held.is_none();
            if let Some(Step::Record(gapped) | Step::Part(gapped)) = &self.held {
                self.awaited.extend(gapped.gaps.iter().map(|gap| spool.sends_in(gap.from, gap.length)));
            }
        }
        while let Some(sends) = self.awaited.last_mut() {
            match sends.clone().next() {
                Some(send) if spool.sends[send].is_filled() => sends.start += 1,
                Some(_) => return Ok(None),
                None => _ = self.awaited.pop(),
            }
        }
        Ok(self.held.take())
    }

    fn record(&mut self, gapped: &Gapped, spool: &Spool) -> Result<Option<Body>> {
        let (bytes, start) = (self.filled(gapped, spool)?, self.records.len());
        prost::encoding::encode_varint(bytes.len() as u64, &mut self.records);
        self.spend((self.records.len() - start) as u64)?;
        self.records.extend(bytes);
        if self.records.len() > MOST_BYTES {
            return Err(impossible());
        }
        let record = decode::take(&mut &self.records[start..]);
        Ok(record.map_err(|what| damaged(format!("a compact log in it has {what}")))?.body)
    }

    fn filled(&mut self, Gapped { gaps, rest }: &Gapped, spool: &Spool) -> Result<Vec<u8>> {
        self.spend(rest.len() as u64 + gaps.iter().map(|gap| gap.length).sum::<u64>())?;
        let (mut bytes, mut rest) = (Vec::new(), &rest[..]);
        for gap in gaps {
            bytes.extend(rest.split_off(..gap.at as usize - bytes.len()).ok_or_else(impossible)?);
            spool.read(gap.from, gap.length, &mut bytes)?;
        }
        bytes.extend(rest);
        Ok(bytes)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or_else(|| damaged("it holds more than it says"))?;
        Ok(())
    }
}
