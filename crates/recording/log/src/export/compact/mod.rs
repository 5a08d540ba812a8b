//! Cooperative logging: what one recorded process sent and another received need not be kept, since replaying the
//! sender makes it again. The idea is ReVirt's (Dunlap and others, 2002, section 4.3).
//!
//! To export, the recordings are replayed, and all that they send goes on a [`tape`]. What they received, in events or
//! as stored files, is looked for there by content ([`matcher`]), so it makes no difference whether it went by pipe,
//! socket or file, or through a proxy. The [`plan`] leaves a gap only for a send that replay can reach first, even when
//! two recordings each depend on the other. The logs are written as [`steps`] with those gaps.
//!
//! To [`restore`] them, they are replayed together, each event as soon as the tape has what fills its gaps.

pub mod matcher;
pub mod plan;
pub mod restore;
pub mod steps;
pub mod tape;

use std::fs::File;
use std::io::{BufReader, Read, Take};

use cordon_base::{Context, Result};

use crate::schema::{Event, Header};
use crate::{Inventory, Reader, Recording, Store};

/// Replays scripts. This crate cannot, since replay is built on it.
pub trait Stage {
    /// Replays to the script's end. `store` has each content by the time that a line names it.
    fn play(&self, script: &mut dyn Script, store: &Store) -> Result<()>;
}

/// The events of several recordings, in an order in which they can be replayed.
pub trait Script {
    /// How many recordings there are.
    fn recordings(&self) -> usize;

    fn next_cue(&mut self) -> Result<Cue>;

    /// Takes the next piece of what a line's call sent.
    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()>;
}

pub enum Cue {
    /// Precedes a recording's lines.
    Header(Header),
    Line(Line),
    /// Nothing more is known until an earlier line has sent its data.
    Wait,
    End,
}

pub struct Line {
    pub recording: usize,
    pub number: u64,
    pub event: Event,
    pub send: Option<Wanted>,
}

/// The script wants what an event's call sends. That is known as soon as the call begins, and may be received long before
/// it ends; only what the kernel copies from a file is wanted of the event that ends a call.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// What the script calls it.
    pub send: usize,
    /// What the call will return.
    pub length: u32,
}

/// `length` bytes at `at` in a record or a content are those at `from` on the tape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub at: u64,
    pub from: u64,
    pub length: u64,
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
