//! The calls that the leader's agent has made ahead of the followers.
//!
//! Each follower has a copy of the leader's ring, at the same offsets, and its own agent answers from that. A call that
//! the agent declines, or that comes from a place which is not patched yet, is answered here.

use std::mem::offset_of;

use cordon_abi::agent::{CONTROL, Control, Piece, RING, Record, piece};
use cordon_abi::lockstep::{gist, is_optional};
use cordon_abi::{Memory as _, Room, nr, outputs};
use cordon_tracee::Memory;
use rustix::time::{ClockId, clock_gettime};

use super::follower::{Follower, shape_of};
use cordon_monitor::Result;
use cordon_monitor::arch::emulate::random;
use cordon_monitor::ring::{next_piece, next_record};

const HEAD: u64 = CONTROL + offset_of!(Control, head) as u64;
const CURSOR: u64 = CONTROL + offset_of!(Control, cursor) as u64;
const _: () = assert!(CURSOR == HEAD + 4);

/// How far a follower is in the leader's records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feed {
    sent: usize,
    /// As of its latest stop.
    pub cursor: usize,
    /// Its agent has yet to be told of a change that the monitor has made to these.
    is_stale: bool,
}

impl Feed {
    /// At a stop.
    pub fn look(&mut self, memory: &Memory) {
        if self.cursor < self.sent && !self.is_stale {
            self.cursor = (memory.number(CURSOR, 4) as usize).clamp(self.cursor, self.sent);
        }
    }

    /// While it is stopped.
    pub fn move_to(&mut self, cursor: usize) {
        (self.cursor, self.is_stale) = (cursor, true);
    }

    /// While it is stopped.
    pub fn empty(&mut self) {
        *self = Self { sent: 0, cursor: 0, is_stale: self.is_stale || self.sent != 0 };
    }

    /// Brings its copy up to date. If it has gone or has no ring, it makes no call that matters.
    pub fn send(&mut self, records: &[u8], memory: &Memory) {
        let news = &records[self.sent.max(self.cursor)..];
        let has_news = !news.is_empty() && memory.write(RING + (records.len() - news.len()) as u64, news);
        self.sent = records.len();
        let control = [self.sent, self.cursor].map(|offset| (offset as u32).to_le_bytes());
        let words = if std::mem::take(&mut self.is_stale) { 2 } else { usize::from(has_news) };
        // A running agent may see the new head's low bytes first. That is less than the head, so it only declines a call.
        let _ = words == 0 || memory.write(HEAD, control[..words].as_flattened());
    }
}

/// One of the leader's calls.
pub struct Led<'a> {
    pub record: Record,
    gist: u64,
    /// The file that it names, if any.
    pub name: &'a [u8],
    pieces: &'a [u8],
}

impl<'a> Led<'a> {
    pub fn at(cursor: usize, records: &'a [u8]) -> Option<Self> {
        let (record, mut pieces) = next_record(&mut records.get(cursor..)?)?;
        let (Piece { kind, at: gist, .. }, name) = next_piece(&mut pieces)?;
        (kind == piece::GIST).then_some(Self { record, gist, name, pieces })
    }
}

impl Follower {
    /// If it stands at the leader's next call, gives it the result.
    pub(super) fn follow(&mut self, records: &[u8]) -> Result<()> {
        while let Some(led) = self.thread.stand.and_then(|_| Led::at(self.feed.cursor, records)) {
            let Record { number, args, result, size, .. } = led.record;
            let is_same = self.take_outputs(led);
            if !is_same && !is_optional(number, &args) {
                return self.answer_if_optional().map(drop);
            }
            self.feed.move_to(self.feed.cursor + size as usize);
            if is_same {
                self.answer(result)?;
            }
        }
        Ok(())
    }

    /// Returns false if it does not stand at the same call, or has no room for them.
    fn take_outputs(&self, Led { record, gist: theirs, mut pieces, .. }: Led) -> bool {
        let Some((number, args)) = self.call().filter(|(number, _)| *number == record.number) else { return false };
        let shape = shape_of(number, &args);
        let mut is_same = u64::from(gist(number, &shape, &args, &self.memory)) == theirs;
        let room = Room::before(&shape, &args, &self.memory);
        while let Some((Piece { kind, at, .. }, bytes)) = next_piece(&mut pieces).filter(|_| is_same) {
            // The ring is the leader's work, so it gets no more room than this variant has offered.
            outputs(&shape, &args, room, None, &self.memory, &mut |_, buffer| {
                if kind == piece::MEMORY && args.iter().zip(record.args).any(|pair| pair == (&buffer.address, at)) {
                    is_same &= self.write(buffer.address, &bytes[..bytes.len().min(buffer.length as usize)]);
                }
            });
        }
        is_same
    }

    /// Answers a call that the leader is not making, if that is one which a variant may make alone.
    pub(super) fn answer_if_optional(&mut self) -> Result<bool> {
        let Some((number, args)) = self.call().filter(|(number, args)| is_optional(*number, args)) else {
            return Ok(false);
        };
        let (address, words, result) = if number == nr::getrandom {
            (args[0], vec![random()?], 8)
        } else {
            let time = clock_gettime(ClockId::MonotonicCoarse);
            (args[1], vec![time.tv_sec as u64, time.tv_nsec as u64], 0)
        };
        let is_written = self.write(address, &Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)));
        if is_written {
            self.answer(result)?;
        }
        Ok(is_written)
    }
}
