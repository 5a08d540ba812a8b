//! Finds bytes in a spool, as rsync does: the spool is indexed at intervals, and the bytes are looked up at every
//! offset.

use std::collections::HashMap;

use cordon_base::Result;

use super::Gap;
use super::spool::{Send, Spool};

/// How many bytes are looked up, and so the shortest gap. A shorter one would cost more than it saves.
pub const WINDOW: usize = 32;
/// Each send is indexed at its start and then this often, or less often if the index would have too many entries.
const STRIDE: u64 = 64;
const MOST_ENTRIES: u64 = 1 << 22;
/// The most that is read at once, skipped at once, and gone back over.
const PIECE: u64 = 1 << 16;

pub struct Matcher<'a> {
    spool: &'a Spool,
    stride: usize,
    /// For each recording, where it first sent a window. If that is too late to be of use, so are the other times.
    indexes: Vec<HashMap<u64, u64>>,
}

#[derive(Debug, Default)]
pub struct Finding {
    pub gaps: Vec<Gap>,
    /// A send of another recording that is yet to come, and would fill more.
    pub awaited: Option<Send>,
}

/// How far each recording has got, and whose bytes are being looked for.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    /// The number of each recording's latest event that is over.
    pub passed: &'a [u64],
    pub recording: usize,
}

impl Moment<'_> {
    pub fn follows(&self, send: &Send) -> bool {
        send.event <= self.passed[send.recording as usize]
    }
}

impl<'a> Matcher<'a> {
    pub fn new(spool: &'a Spool, recordings: usize) -> Result<Self> {
        let stride = STRIDE.max(spool.len() / MOST_ENTRIES);
        let (mut indexes, mut bytes) = (vec![HashMap::new(); recordings], Vec::new());
        for send in spool.by_event.iter().map(|index| &spool.sends[*index as usize]).filter(|send| send.is_filled()) {
            for start in send.range().step_by(PIECE.next_multiple_of(stride) as usize) {
                let length = PIECE.next_multiple_of(stride).min(send.range().end - start);
                bytes.clear();
                spool.read(start, (length + WINDOW as u64 - 1).min(spool.len() - start), &mut bytes)?;
                for (place, window) in (start..).zip(bytes.windows(WINDOW)).step_by(stride as usize) {
                    indexes[send.recording as usize].entry(key(window)).or_insert(place);
                }
            }
        }
        Ok(Self { spool, stride: stride as usize, indexes })
    }

    /// The parts of `bytes` that were sent before a moment, in order.
    pub fn find(&self, bytes: &[u8], moment: Moment) -> Result<Finding> {
        let (mut finding, mut at, mut misses) = (Finding::default(), 0, 0);
        while let Some(window) = bytes.get(at..at + WINDOW) {
            let (key, mut best, mut awaited) = (key(window), None::<Gap>, None);
            for &from in self.indexes.iter().filter_map(|index| index.get(&key)) {
                let (length, next) = self.forward(from, &bytes[at..], moment)?;
                awaited = awaited.or(next.filter(|send| send.recording as usize != moment.recording));
                if length >= WINDOW as u64 && best.is_none_or(|best| best.length < length) {
                    best = Some(Gap { at: at as u64, from, length });
                }
            }
            let Some(gap) = best else {
                finding.awaited = finding.awaited.or(awaited);
                (at, misses) = (at + 1, misses + 1);
                // Most large things are nowhere in the spool. If a jump lands in one that is, going back finds its
                // start.
                if misses % (4 * self.stride) == 0 {
                    at += (misses * 4).min(PIECE as usize / 2);
                }
                continue;
            };
            (at, misses) = ((gap.at + gap.length) as usize, 0);
            let back = self.backward(gap.from, &bytes[..gap.at as usize], moment)?;
            add(&mut finding.gaps, gap, back);
        }
        Ok(finding)
    }

    /// How much of the start of `bytes` is in the spool at `from`, and the send yet to come that goes on to match.
    fn forward(&self, from: u64, bytes: &[u8], moment: Moment) -> Result<(u64, Option<Send>)> {
        let (mut done, mut theirs) = (0, Vec::new());
        while done < bytes.len() as u64
            && let Some(send) = self.spool.sends.get(self.spool.send_at(from + done)).filter(|send| send.is_filled())
        {
            let length = (send.range().end - from - done).min(bytes.len() as u64 - done).min(done.clamp(256, PIECE));
            theirs.clear();
            self.spool.read(from + done, length, &mut theirs)?;
            let same = theirs.iter().zip(&bytes[done as usize..]).take_while(|(one, other)| one == other).count();
            if !moment.follows(send) {
                return Ok((done, (same >= theirs.len().min(WINDOW)).then_some(*send)));
            }
            done += same as u64;
            if same < theirs.len() {
                break;
            }
        }
        Ok((done, None))
    }

    /// How much of the end of `bytes` is in the spool just before `until`.
    fn backward(&self, until: u64, bytes: &[u8], moment: Moment) -> Result<u64> {
        let (most, mut done, mut theirs) = (until.min(bytes.len() as u64).min(PIECE), 0, Vec::new());
        while done < most {
            let send = &self.spool.sends[self.spool.send_at(until - done - 1)];
            if !send.is_filled() || !moment.follows(send) {
                break;
            }
            let length = (until - done - send.start).min(most - done).min(done.max(256));
            theirs.clear();
            self.spool.read(until - done - length, length, &mut theirs)?;
            let ours = bytes[..bytes.len() - done as usize].iter().rev();
            let same = theirs.iter().rev().zip(ours).take_while(|(one, other)| one == other).count();
            done += same as u64;
            if same < theirs.len() {
                break;
            }
        }
        Ok(done)
    }
}

/// Adds a gap that could start `back` bytes sooner. It replaces those that it covers: a common window leads to the
/// wrong send, and only a later, rarer one to the right.
fn add(gaps: &mut Vec<Gap>, gap: Gap, back: u64) {
    gaps.truncate(gaps.partition_point(|earlier| earlier.at < gap.at - back));
    let back = back.min(gap.at - gaps.last().map_or(0, |last| last.at + last.length));
    gaps.push(Gap { at: gap.at - back, from: gap.from - back, length: gap.length + back });
}

fn key(window: &[u8]) -> u64 {
    let mix = |key: u64, word: &[u8; 8]| {
        (key.rotate_left(29) ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    window.as_chunks().0.iter().fold(1, mix)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Event `n + 1` of the one recording sends `messages[n]`.
    fn spool_of(messages: &[Vec<u8>]) -> Spool {
        let send = |(event, message): (u64, &Vec<u8>)| {
            let mut send = Send::default();
            (send.event, send.length) = (event, message.len() as u32);
            send
        };
        let mut spool = Spool::new((1..).zip(messages).map(send).collect(), &std::env::temp_dir()).unwrap();
        for (send, message) in messages.iter().enumerate() {
            spool.fill(send, message).unwrap();
        }
        spool
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn gaps_are_true_in_order_and_never_from_the_future(
            messages in prop::collection::vec(prop::collection::vec(prop_oneof![30 => Just(0u8), 1 => 0..3u8], 1..400), 1..12),
            cuts in prop::collection::vec((any::<prop::sample::Index>(), 0..600usize), 0..8),
            passed in 0..12u64,
        ) {
            let (spool, all) = (spool_of(&messages), messages.concat());
            let bytes = Vec::from_iter(cuts.iter().flat_map(|(at, most)| all[at.index(all.len())..].iter().take(*most).copied()));
            let known = messages.iter().take(passed as usize).flatten().count() as u64;
            let finding = Matcher::new(&spool, 1).unwrap().find(&bytes, Moment { passed: &[passed], recording: 0 }).unwrap();
            let mut end = 0;
            for Gap { at, from, length } in finding.gaps {
                prop_assert!(at >= end && length >= WINDOW as u64 && from + length <= known);
                prop_assert_eq!(&bytes[at as usize..][..length as usize], &all[from as usize..][..length as usize]);
                end = at + length;
            }
        }

        #[test]
        fn a_stream_is_found_whole_however_it_was_cut(
            messages in prop::collection::vec(prop::collection::vec(any::<u8>(), 100..400), 4..12),
            skipped in 0..200usize,
        ) {
            let (spool, all) = (spool_of(&messages), messages.concat());
            let finding = Matcher::new(&spool, 1).unwrap().find(&all[skipped..], Moment { passed: &[12], recording: 0 }).unwrap();
            prop_assert_eq!(finding.gaps, [Gap { at: 0, from: skipped as u64, length: (all.len() - skipped) as u64 }]);
        }
    }
}
