//! A process as one scanner sees it: its memory, and the pages that it has written.

use std::ops::Range;
use std::time::{Duration, Instant};

use cordon_abi::PAGE;
use cordon_tracee::{DirtyPages, Memory, Result, Tid};
use rangemap::RangeSet;
use zerocopy::IntoBytes;

use crate::ranges::{intersection, split_aligned};

/// How much is copied at a time, which is little enough to be checked while it is still in the processor's cache.
pub const BATCH: u64 = 256 << 10;
const RANGES_IN_BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// Output is waiting.
    Output,
    Epoch,
    /// The address space is about to end.
    Last,
    /// Only the pages of earlier findings count as written.
    Recheck,
    /// No audit: the scanner is a witness.
    Incident,
}

/// A way to ask a tracker for pages.
pub type Scan = fn(&mut DirtyPages, Tid, Range<u64>) -> Result<Vec<Range<u64>>>;

pub struct Subject<'a> {
    pub memory: &'a Memory,
    pub occasion: Occasion,
    /// Things to tell the user. Each is told once a run.
    pub notes: &'a mut Vec<String>,
    pub(crate) marks: &'a mut Marks,
}

/// One scanner's view of which pages are dirty.
pub(crate) struct Marks {
    pub dirty: DirtyPages,
    /// Pages that the scanner was given and has not passed.
    unverified: Vec<Range<u64>>,
    given: Vec<Range<u64>>,
    thrift: Thrift,
}

impl Marks {
    pub fn new(dirty: DirtyPages) -> Self {
        Self { dirty, unverified: Vec::new(), given: Vec::new(), thrift: Thrift::default() }
    }

    pub fn begin_audit(&mut self, occasion: Occasion) {
        // What is left in `given` is from an audit that broke off.
        self.unverified.append(&mut self.given);
        self.thrift.decide(occasion);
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

    /// At least the pages in `range` that were written since the last audit, in order.
    pub fn written(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.thriftily(range, DirtyPages::take_in, DirtyPages::peek)
    }

    /// The same, and quicker, for private memory of which most is in use.
    pub fn written_in_dense(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        // A long run may be of pages that were never touched, and sifting those out costs far less than reading them.
        const LONG: u64 = 16 * PAGE;
        self.thriftily(range, DirtyPages::fence, |dirty, tid, range| {
            let mut pages = Vec::new();
            for run in dirty.glance(tid, range)? {
                pages.extend(if run.end - run.start < LONG { vec![run] } else { dirty.peek(tid, run)? });
            }
            Ok(pages)
        })
    }

    fn thriftily(&mut self, range: Range<u64>, clearing: Scan, otherwise: Scan) -> Result<Vec<Range<u64>>> {
        let pages = self.find(range, if self.marks.thrift.clears { clearing } else { otherwise })?;
        self.marks.thrift.count(&pages);
        Ok(pages)
    }

    /// For a scanner that decides for itself when to clear: what one of the tracker's methods gives for `range`, with the
    /// pages there that the scanner has yet to pass. In a recheck, only those.
    pub fn find(&mut self, range: Range<u64>, scan: Scan) -> Result<Vec<Range<u64>>> {
        let (tid, Marks { dirty, unverified, given, .. }) = (self.tid(), &mut *self.marks);
        let mut pages = if self.occasion == Occasion::Recheck { Vec::new() } else { scan(dirty, tid, range.clone())? };
        if !unverified.is_empty() {
            let owed = unverified.iter().filter_map(|it| intersection(it, &range));
            pages = RangeSet::from_iter(owed.chain(pages)).into_iter().collect();
        }
        given.extend_from_slice(&pages);
        Ok(pages)
    }

    /// Has `pages`, which lie in the mappings of `within`, no longer count as written. Read them afterwards.
    pub fn dismiss(&mut self, within: Range<u64>, pages: &[Range<u64>]) -> Result<()> {
        match self.occasion {
            Occasion::Output | Occasion::Epoch | Occasion::Incident if !pages.is_empty() => {
                self.marks.dirty.dismiss(within, pages.iter().cloned())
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

    /// `count` values at `address`. Those that cannot be read are zero.
    pub fn read<T: zerocopy::FromBytes + IntoBytes + Clone>(&self, address: u64, count: u64) -> Result<Vec<T>> {
        let mut values = vec![T::new_zeroed(); count as usize];
        let range = address..address + count * size_of::<T>() as u64;
        self.memory.gather(&[range], values.as_mut_bytes()).map(|_| values)
    }
}

/// Decides when to clear marks. A page that is left marked is read again at each audit; one that is cleared costs the
/// program a fault if it writes there again.
#[derive(Default)]
struct Thrift {
    clears: bool,
    /// How many pages the latest audit read, and all audits since marks were cleared.
    latest: u64,
    spent: u64,
    cleared: RangeSet<u64>,
    cleared_at: Option<Instant>,
    /// How many of those have been written again.
    hot: u64,
}

impl Thrift {
    /// Between epochs nobody waits for the reading, so faults, at 2.5 µs in a virtual machine, may take 2% of the
    /// program's time. A page that is new may or may not be written again, and is waited for only so long.
    const PAUSE_FOR_FAULT: Duration = Duration::from_micros(125);
    const PAUSE_FOR_NEW: Duration = Duration::from_secs(3);
    /// What clearing costs, in readings of a page: for each page, and at all.
    const PRICE: (u64, u64) = (2, 128);

    fn decide(&mut self, occasion: Occasion) {
        let pause = |pages: u64| Self::PAUSE_FOR_FAULT * pages as u32;
        let pause = pause(self.hot).max(pause(self.latest).min(Self::PAUSE_FOR_NEW));
        self.clears = match occasion {
            Occasion::Output => self.spent >= Self::PRICE.0 * self.latest + Self::PRICE.1,
            Occasion::Epoch => self.latest > 0 && self.cleared_at.get_or_insert_with(Instant::now).elapsed() >= pause,
            _ => return self.clears = false,
        };
        self.latest = 0;
        self.hot = 0;
        if self.clears {
            (self.spent, self.cleared_at) = (0, Some(Instant::now()));
        }
    }

    fn count(&mut self, pages: &[Range<u64>]) {
        let size = |range: Range<u64>| (range.end - range.start) / PAGE;
        let again =
            |range| self.cleared.overlapping(range).filter_map(|it| intersection(it, range)).map(size).sum::<u64>();
        let count: u64 = pages.iter().cloned().map(size).sum();
        self.hot += pages.iter().map(again).sum::<u64>();
        self.latest += count;
        if self.clears {
            self.cleared.extend(pages.iter().cloned());
        } else {
            self.spent += count;
        }
    }
}
