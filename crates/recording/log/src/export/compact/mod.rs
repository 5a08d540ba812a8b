//! Cooperative logging: what one recorded process sent and another received need not be kept, since replaying the
//! sender makes it again. The idea is ReVirt's (Dunlap and others, 2002, section 4.3).
//!
//! To export, the recordings are replayed, and all that they send goes in a [`spool`]. What they received, in events or
//! as stored files, is looked for there by content ([`matcher`]), so it makes no difference whether it went by pipe,
//! socket or file, or through a proxy. The [`plan`] leaves a gap only for a send that replay can reach first, even when
//! two recordings each depend on the other. The logs are written as [`steps`] with those gaps.
//!
//! To [`restore`] them, they are replayed together, each event as soon as the spool has what fills its gaps.

pub mod matcher;
pub mod plan;
pub mod restore;
pub mod spool;
pub mod steps;

use std::fs::File;
use std::io::{BufReader, Read, Take};

use cordon_base::{Context, Result};

use crate::schema::{Event, Header};
use crate::{Hash, Inventory, Reader, Recording, Store};

/// Replays events for the sake of what they send. This crate cannot, since replay is built on it.
pub trait Regenerate {
    /// Replays to the source's end, on the calling thread. `store` has each content by the time that an event names it.
    /// Fails if the source does, or replay diverges.
    fn replay(&self, source: &mut dyn EventSource, store: &Store) -> Result<()>;
}

/// The events of several recordings, in an order in which they can be replayed.
pub trait EventSource {
    /// How many recordings there are.
    fn recordings(&self) -> usize;

    /// Never blocks. A failure means that the events cannot be read, and ends the replay.
    fn next_item(&mut self) -> Result<Item>;

    /// Takes the next piece of what a call sent, whose event had a [`WantedSend`].
    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()>;
}

pub enum Item {
    /// Precedes a recording's events.
    Header(Header),
    Event(SourceEvent),
    /// Nothing more is known until an earlier event has sent its data.
    Wait,
    End,
}

pub struct SourceEvent {
    pub recording: usize,
    pub number: u64,
    pub event: Event,
    pub send: Option<WantedSend>,
}

/// The source wants what an event's call sends. That is known as soon as the call begins, and may be received long
/// before it ends; only what the kernel copies from a file is wanted of the event that ends a call.
#[derive(Clone, Copy, Debug)]
pub struct WantedSend {
    /// What the source calls it.
    pub send: usize,
    /// What the call will return.
    pub length: u32,
}

/// `length` bytes at `at` in a record or a content are those at `from` in the spool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub at: u64,
    pub from: u64,
    pub length: u64,
}

/// Gaps in a record, or in a content that it is the first of its recording to name.
pub struct Omission {
    pub record: u64,
    pub content: Option<Hash>,
    pub gaps: Vec<Gap>,
}

/// A recording to export. Each pass over it stops where the first did, though a running one has grown since.
pub struct Source<'a> {
    pub recording: Recording,
    pub inventory: &'a Inventory,
}

type Log = Take<BufReader<File>>;

impl Source<'_> {
    pub fn log(&self) -> Result<Log> {
        let path = &self.recording.log;
        Ok(BufReader::new(File::open(path).cannot_at("open", path)?).take(self.inventory.log_bytes))
    }

    fn read(&self) -> Result<Reader<Log>> {
        Reader::new(self.log()?, &self.recording.log)
    }
}
