//! A process as one scanner sees it: its memory, and the pages that it has written.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_tracee::{DirtyPages, Memory, Result, Tid};
use rangemap::RangeSet;
use zerocopy::IntoBytes;

use crate::clear_policy::ClearPolicy;
use crate::ranges::{intersection, split_aligned};
use crate::trigger::Trigger;

/// How many bytes are copied at a time. They are few enough to be checked while they are still in the CPU's cache.
pub const BATCH: u64 = 256 << 10;
const RANGES_IN_BATCH: usize = 512;

/// One of the methods of [`DirtyPages`] that list the written pages in a range.
pub type Scan = fn(&mut DirtyPages, Tid, Range<u64>) -> Result<Vec<Range<u64>>>;

pub struct Subject<'a> {
    pub memory: &'a Memory,
    pub trigger: Trigger,
    /// Things to tell the user. Each is told once a run.
    pub notes: &'a mut Vec<String>,
    pub(crate) dirty: &'a mut DirtyState,
}

/// One scanner's view of which pages are dirty.
pub(crate) struct DirtyState {
    tracker: DirtyPages,
    /// Pages that the scanner was given and has not passed.
    unverified: Vec<Range<u64>>,
    given: Vec<Range<u64>>,
    policy: ClearPolicy,
}

impl DirtyState {
    pub fn new(tracker: DirtyPages) -> Self {
        Self { tracker, unverified: Vec::new(), given: Vec::new(), policy: ClearPolicy::default() }
    }

    pub fn begin_audit(&mut self, trigger: Trigger) {
        // What is left in `given` is from an audit that broke off.
        self.unverified.append(&mut self.given);
        self.policy.decide(trigger);
    }

    pub fn end_audit(&mut self, suspects: Vec<Range<u64>>) {
        self.given.clear();
        self.unverified = suspects;
    }
}

impl Subject<'_> {
    pub fn tid(&self) -> Tid {
        self.memory.through
    }

    /// Returns at least the pages in `range` that were written since the last audit, in order.
    pub fn written(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.find_by_policy(range, DirtyPages::take_in, DirtyPages::peek)
    }

    /// Does the same as [`Self::written`], and is quicker for private memory of which most is in use.
    pub fn written_in_dense(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        // A long run may be of pages that were never touched, and sifting those out costs far less than reading them.
        const LONG: u64 = 16 * PAGE;
        self.find_by_policy(range, DirtyPages::fence, |dirty, tid, range| {
            let mut pages = Vec::new();
            for run in dirty.glance(tid, range)? {
                pages.extend(if run.end - run.start < LONG { vec![run] } else { dirty.peek(tid, run)? });
            }
            Ok(pages)
        })
    }

    fn find_by_policy(&mut self, range: Range<u64>, clearing: Scan, otherwise: Scan) -> Result<Vec<Range<u64>>> {
        let pages = self.find(range, if self.dirty.policy.clears { clearing } else { otherwise })?;
        self.dirty.policy.count(&pages);
        Ok(pages)
    }

    /// Returns what `scan` gives for `range`, with the pages there that the scanner has yet to pass. In a recheck it
    /// returns only the latter. This is for a scanner that decides for itself when to clear marks.
    pub fn find(&mut self, range: Range<u64>, scan: Scan) -> Result<Vec<Range<u64>>> {
        let (tid, DirtyState { tracker, unverified, given, .. }) = (self.tid(), &mut *self.dirty);
        let mut pages = if self.trigger == Trigger::Recheck { Vec::new() } else { scan(tracker, tid, range.clone())? };
        if !unverified.is_empty() {
            let owed = unverified.iter().filter_map(|it| intersection(it, &range));
            pages = RangeSet::from_iter(owed.chain(pages)).into_iter().collect();
        }
        given.extend_from_slice(&pages);
        Ok(pages)
    }

    /// Clears the marks of `pages`, which lie in the mappings of `within`. Read them only afterwards, or a write is
    /// missed.
    pub fn dismiss(&mut self, within: Range<u64>, pages: &[Range<u64>]) -> Result<()> {
        match self.trigger {
            Trigger::Output | Trigger::Epoch | Trigger::Incident if !pages.is_empty() => {
                self.dirty.tracker.dismiss(within, pages.iter().cloned())
            }
            _ => Ok(()),
        }
    }

    /// Shows `visit` the address and words of each of `ranges`, which are aligned to words, in pieces of at most
    /// [`BATCH`] bytes. Pages that cannot be read are left out.
    pub fn read_each(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        mut visit: impl FnMut(u64, &[u64]),
    ) -> Result<()> {
        thread_local!(static BUFFER: std::cell::Cell<Vec<u64>> = const { std::cell::Cell::new(Vec::new()) });
        let mut buffer = BUFFER.take();
        buffer.resize((BATCH + PAGE) as usize / 8, 0);
        // The kernel copies at half the speed or less unless both sides lie alike in their lines of the cache.
        let aligned = buffer.as_ptr().addr().wrapping_neg() % PAGE as usize / 8;
        let (batch, in_lines) = (&mut buffer[aligned..], |range: &Range<u64>| range.start & !63..range.end);
        let mut left = Vec::from_iter(ranges.into_iter().flat_map(|range| split_aligned(range, BATCH)));
        let mut left = &mut left[..];
        while !left.is_empty() {
            let mut room = BATCH;
            let fits = |it: &Range<u64>| room.checked_sub(it.end - it.start).inspect(|rest| room = *rest).is_some();
            let copied = Vec::from_iter(left.iter().map(in_lines).take(RANGES_IN_BATCH).take_while(fits));
            let length = self.memory.gather(&copied, batch.as_mut_bytes())?;
            let (mut words, mut done) = (&batch[..length / 8], 0);
            for (range, copied) in left.iter_mut().zip(copied) {
                let own;
                (own, words) = words.split_at(words.len().min((copied.end - copied.start) as usize / 8));
                let own = own.get((range.start - copied.start) as usize / 8..).unwrap_or_default();
                if !own.is_empty() {
                    visit(range.start, own);
                }
                let reached = range.start + 8 * own.len() as u64;
                if reached < range.end {
                    range.start = (reached | (PAGE - 1)) + 1;
                    done += usize::from(range.is_empty());
                    break;
                }
                done += 1;
            }
            left = &mut left[done..];
        }
        BUFFER.set(buffer);
        Ok(())
    }

    /// Reads `count` values at `address`. Those that cannot be read are zero.
    pub fn read<T: zerocopy::FromBytes + IntoBytes + Clone>(&self, address: u64, count: u64) -> Result<Vec<T>> {
        let mut values = vec![T::new_zeroed(); count as usize];
        let range = address..address + count * size_of::<T>() as u64;
        self.memory.gather(&[range], values.as_mut_bytes()).map(|_| values)
    }
}
