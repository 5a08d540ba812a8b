//! The syscalls that the leader's agent has made ahead of the followers.
//!
//! Each follower has a copy of the leader's ring, at the same offsets, and its own agent takes the results from that.

use std::mem::offset_of;

use cordon_abi::Memory as _;
use cordon_abi::agent::{CONTROL, Control, Piece, RING, Record, piece};
use cordon_monitor::ring::{next_piece, next_record};
use cordon_tracee::Memory;

const HEAD: u64 = CONTROL + offset_of!(Control, head) as u64;
const CURSOR: u64 = CONTROL + offset_of!(Control, cursor) as u64;
const _: () = assert!(CURSOR == HEAD + 4);

/// How far a follower is in the leader's records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feed {
    /// How much of them its ring has, and how much it had consumed at its latest stop.
    sent: usize,
    cursor: usize,
    /// Its agent has yet to be told of a change that the recorder has made to these.
    is_stale: bool,
}

impl Feed {
    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// Finds out how far its agent has got. Call this at each stop.
    pub fn read_cursor(&mut self, memory: &Memory) {
        if self.cursor < self.sent && !self.is_stale {
            self.cursor = (memory.number(CURSOR, 4) as usize).clamp(self.cursor, self.sent);
        }
    }

    /// The follower must be stopped.
    pub fn move_to(&mut self, cursor: usize) {
        (self.cursor, self.is_stale) = (cursor, true);
    }

    /// Starts its ring again. The follower must be stopped.
    pub fn empty(&mut self) {
        *self = Self { sent: 0, cursor: 0, is_stale: self.is_stale || self.sent != 0 };
    }

    /// Brings its copy up to date. If it has gone or has no ring, it makes no syscall that matters.
    pub fn send(&mut self, records: &[u8], memory: &Memory) {
        let news = &records[self.sent.max(self.cursor)..];
        let has_news = !news.is_empty() && memory.write(RING + (records.len() - news.len()) as u64, news);
        self.sent = records.len();
        let control = [self.sent, self.cursor].map(|offset| (offset as u32).to_le_bytes());
        let words = if std::mem::take(&mut self.is_stale) { 2 } else { usize::from(has_news) };
        // A running agent may see the new head's low bytes first. That is less than the head, so it only declines a
        // syscall.
        if words != 0 {
            // If this fails, the agent declines its next syscall, and the follower stops for the monitor instead.
            let _ = memory.write(HEAD, control[..words].as_flattened());
        }
    }
}

/// One of the leader's syscalls.
pub struct LeaderRecord<'a> {
    pub record: Record,
    /// A checksum of its arguments, which does not depend on addresses.
    pub fingerprint: u64,
    /// The file that it names, if any.
    pub name: &'a [u8],
    pub pieces: &'a [u8],
}

impl<'a> LeaderRecord<'a> {
    /// The record at an offset in the ring, if there is a whole one.
    pub fn at(cursor: usize, records: &'a [u8]) -> Option<Self> {
        let (record, mut pieces) = next_record(&mut records.get(cursor..)?)?;
        let (Piece { kind, at: fingerprint, .. }, name) = next_piece(&mut pieces)?;
        (kind == piece::FINGERPRINT).then_some(Self { record, fingerprint, name, pieces })
    }
}
