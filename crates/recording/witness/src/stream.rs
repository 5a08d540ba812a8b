//! Comparing a stream of bytes as a witness saw it with the same stream as the log claims it.
//!
//! Either may be ahead. What it is ahead by waits here for the other, and beyond a limit only hashes of that do.

use std::collections::VecDeque;
use std::ops::Range;

use cordon_log::schema::Testimony;

use crate::doubt::{Doubt, Span};
use crate::findings::EXCERPT;

/// The kernel's buffers seldom let an honest stream get further ahead.
const MOST_WAITING: usize = 16 << 20;
const BLOCK: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    Bytes(&'a [u8]),
    /// What a file held just after the kernel had copied from it.
    Copied(&'a [u8]),
    /// So many bytes that were never in the program's memory, or that it discarded.
    Unknown(u64),
}

impl Data<'_> {
    pub fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) | Self::Copied(bytes) => bytes.len() as u64,
            Self::Unknown(length) => *length,
        }
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) | Self::Copied(bytes) => Some(bytes),
            Self::Unknown(_) => None,
        }
    }
}

/// Some of the data that the log says a syscall moved.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub data: Data<'a>,
    pub span: Span,
}

/// A disagreement, and how it may be innocent.
pub(crate) type Verdict = (Option<Doubt>, Testimony);

#[derive(Debug, Default)]
pub(crate) struct Stream {
    seen: u64,
    logged: u64,
    /// The older part of what waits: the length of each block, and its hash if its bytes were known.
    blocks: VecDeque<(u64, Option<blake3::Hash>)>,
    bytes: VecDeque<u8>,
    /// How much of the first block the other side has got through, and the hash of that.
    partial: Option<Box<(u64, blake3::Hasher)>>,
    /// The claims that came from files and are yet to be confirmed lie within this.
    copied: Range<u64>,
    latest: Span,
    pub doubt: Option<Doubt>,
    /// Nothing is compared after the first disagreement.
    is_broken: bool,
    verdict: Option<Box<Verdict>>,
}

impl Stream {
    pub fn seen(&self) -> u64 {
        self.seen
    }

    pub fn is_unused(&self) -> bool {
        self.seen == 0 && self.logged == 0
    }

    pub fn see(&mut self, bytes: &[u8]) {
        let start = self.seen;
        self.seen += bytes.len() as u64;
        self.take(Data::Bytes(bytes), start, self.logged, true);
    }

    pub fn claim(&mut self, Claim { data, span }: Claim) {
        if self.latest.is_overtaken_by(span) {
            self.doubt.get_or_insert(Doubt::Race);
        }
        let start = self.logged;
        self.logged = start.saturating_add(data.length());
        if matches!(data, Data::Copied(_)) {
            let is_confirmed = self.copied.end <= self.seen.min(start);
            self.copied = if is_confirmed { start } else { self.copied.start }..self.logged;
        }
        self.take(data, start, self.seen, false);
    }

    /// Takes data of one side that begins at `start`, where the other side has got as far as `other`.
    fn take(&mut self, data: Data, start: u64, other: u64, is_seen: bool) {
        let (mut done, due) = (0, data.length().min(other.saturating_sub(start)));
        while done < due && !self.is_broken {
            let rest = data.bytes().map(|bytes| &bytes[done as usize..]);
            done += match self.blocks.is_empty() {
                true => self.match_bytes(rest, due - done, start + done, is_seen),
                false => self.match_block(rest, due - done, start + done),
            };
        }
        match data.bytes() {
            _ if self.is_broken || due == data.length() => {}
            Some(bytes) => {
                self.bytes.extend(&bytes[due as usize..]);
                if self.bytes.len() > MOST_WAITING {
                    self.fold();
                }
            }
            None => {
                self.fold();
                self.blocks.push_back((data.length() - due, None));
            }
        }
    }

    /// Compares up to `most` new bytes at `offset` with those that wait, and returns how many it did.
    fn match_bytes(&mut self, new: Option<&[u8]>, most: u64, offset: u64, is_seen: bool) -> u64 {
        let waiting = self.bytes.as_slices().0;
        let waiting = &waiting[..waiting.len().min(most as usize)];
        let count = waiting.len();
        match new.filter(|new| !new.starts_with(waiting)) {
            Some(new) => {
                let same = new.iter().zip(waiting).take_while(|(one, other)| one == other).count();
                let excerpt = match is_seen {
                    true => new[same..].iter().take(EXCERPT).copied().collect(),
                    false => self.bytes.range(same..).take(EXCERPT).copied().collect(),
                };
                self.break_at(offset + same as u64..offset + same as u64 + 1, excerpt);
            }
            None => drop(self.bytes.drain(..count)),
        }
        count as u64
    }

    fn match_block(&mut self, new: Option<&[u8]>, most: u64, offset: u64) -> u64 {
        let (length, hash) = &mut self.blocks[0];
        let (done, hasher) = &mut **self.partial.get_or_insert_default();
        let count = most.min(*length - *done);
        match new {
            Some(new) if hash.is_some() => drop(hasher.update(&new[..count as usize])),
            _ => *hash = None,
        }
        *done += count;
        if done == length {
            let (differs, length) = (hash.is_some_and(|hash| hash != hasher.finalize()), *length);
            self.blocks.pop_front();
            self.partial = None;
            if differs {
                self.break_at(offset + count - length..offset + count, Vec::new());
            }
        }
        count
    }

    /// The two sides differ somewhere in `range`.
    fn break_at(&mut self, range: Range<u64>, excerpt: Vec<u8>) {
        let is_copied = range.start < self.copied.end && self.copied.start < range.end;
        self.give_verdict(self.doubt.or(is_copied.then_some(Doubt::Copy)), range.start, excerpt);
    }

    fn give_verdict(&mut self, doubt: Option<Doubt>, offset: u64, excerpt: Vec<u8>) {
        let Self { seen, logged, latest: Span { pid, .. }, .. } = *self;
        let testimony = Testimony { pid, seen, logged, offset: Some(offset), excerpt, ..Testimony::default() };
        *self = Self { seen, logged, is_broken: true, verdict: Some(Box::new((doubt, testimony))), ..Self::default() };
    }

    /// How much memory the bytes that wait take, once what they do not need is freed.
    pub fn trim(&mut self) -> usize {
        self.bytes.shrink_to(2 * self.bytes.len());
        self.bytes.capacity()
    }

    /// Replaces the bytes that wait with hashes.
    pub fn fold(&mut self) {
        let bytes = Vec::from(std::mem::take(&mut self.bytes));
        self.blocks.extend(bytes.chunks(BLOCK).map(|block| (block.len() as u64, Some(blake3::hash(block)))));
    }

    /// Says that programs have moved what was seen of the first `count` bytes, and that all their claims are in.
    pub fn expect_claimed(&mut self, count: u64) {
        if self.seen.min(count) > self.logged && !self.is_broken {
            let excerpt = self.bytes.iter().take(if self.blocks.is_empty() { EXCERPT } else { 0 }).copied().collect();
            self.give_verdict(self.doubt, self.logged, excerpt);
        }
    }

    /// Says that the witness has seen all that this inward stream has delivered.
    pub fn expect_all_seen(&mut self) {
        if self.logged > self.seen && !self.is_broken {
            self.give_verdict(self.doubt, self.seen, Vec::new());
        }
    }

    /// Says that neither side will go on. Part of a block that is known only by its hash cannot be confirmed.
    pub fn end(&mut self) {
        if let Some(partial) = self.partial.take().filter(|_| self.blocks[0].1.is_some()) {
            self.give_verdict(Some(Doubt::Overflow), self.seen.min(self.logged) - partial.0, Vec::new());
        }
    }

    pub fn take_verdict(&mut self) -> Option<Verdict> {
        self.verdict.take().map(|verdict| *verdict)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Feeds both sides in the steps given: a side, a length, and whether to fold afterwards.
    fn compare(seen: &[u8], logged: &[u8], steps: &[(bool, usize, bool)]) -> Option<Verdict> {
        let (mut stream, mut rest) = (Stream::default(), [logged, seen]);
        for &(is_seen, length, folds) in steps.iter().chain(&[(true, usize::MAX, false), (false, usize::MAX, false)]) {
            let side = &mut rest[usize::from(is_seen)];
            let piece = side.split_off(..length.min(side.len())).unwrap();
            match is_seen {
                true => stream.see(piece),
                false => stream.claim(Claim { data: Data::Bytes(piece), span: Span::default() }),
            }
            if folds {
                stream.fold();
            }
        }
        stream.expect_claimed(u64::MAX);
        stream.end();
        stream.take_verdict()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_a_changed_or_unclaimed_byte_is_contradicted_however_the_sides_are_split(
            bytes in prop::collection::vec(any::<u8>(), 1..300),
            steps in prop::collection::vec((any::<bool>(), 0..60usize, prop::bool::weighted(0.2)), 0..20),
            place: prop::sample::Index,
        ) {
            let place = place.index(bytes.len());
            let mut changed = bytes.clone();
            changed[place] ^= 1;
            prop_assert_eq!(compare(&bytes, &bytes, &steps), None);
            prop_assert!(compare(&bytes[..place], &bytes, &steps).is_none_or(|(doubt, _)| doubt.is_some()));
            for logged in [&changed[..], &bytes[..place]] {
                let (doubt, testimony) = compare(&bytes, logged, &steps).unwrap();
                prop_assert!(doubt.is_none() && testimony.offset.unwrap() <= place as u64);
                prop_assert!(bytes[place..].starts_with(&testimony.excerpt));
            }
        }
    }

    #[test]
    fn unknown_bytes_match_any_and_a_copy_is_only_doubted() {
        let claim = |data| Claim { data, span: Span::default() };
        for (last, doubt) in [(Data::Bytes(b"xy"), None), (Data::Copied(b"xy"), Some(Doubt::Copy))] {
            let mut stream = Stream::default();
            [Data::Copied(b"a"), Data::Unknown(2)].into_iter().for_each(|data| stream.claim(claim(data)));
            stream.see(b"abcde");
            stream.claim(claim(last));
            let verdict = stream.take_verdict().unwrap();
            assert_eq!((verdict.0, verdict.1.offset, &verdict.1.excerpt[..]), (doubt, Some(3), &b"de"[..]));
        }
    }
}
