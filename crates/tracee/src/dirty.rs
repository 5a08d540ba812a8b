//! Which pages of an address space have been written.
//!
//! The kernel keeps one mark for each page, and landmarks, checkpoints and scanners all want to clear it at their own
//! times. So each has a handle, and whoever clears marks passes them on to the others.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cordon_abi::{PAGE, nr};
use cordon_sys::trace::memory::{self, Sweep};
use rangemap::RangeSet;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use crate::{Doing, Gate, Result, Stopped, Tid, procfs};

const USER_SPACE: Range<u64> = 0..0x7fff_ffff_f000;

/// Belongs to one address space: a forked child needs a new one.
#[derive(Debug)]
pub struct DirtyPages {
    tracker: Arc<Mutex<Tracker>>,
    /// Which of the tracker's sets is this handle's.
    index: usize,
}

#[derive(Debug)]
struct Tracker {
    pagemap: File,
    /// `None` before Linux 6.7, when every resident page counts as written.
    userfaultfd: Option<OwnedFd>,
    watched: Vec<Range<u64>>,
    /// For each handle, the pages whose marks another has cleared.
    owed: Vec<RangeSet<u64>>,
}

impl DirtyPages {
    /// `pidfd` is that of the stopped task.
    pub fn new(task: &mut Stopped, gate: Gate, pidfd: impl AsFd) -> Result<Self> {
        const USER_MODE_ONLY: u64 = 1;
        let handle = Self::without_marks(task.tid())?;
        // A userfaultfd belongs to the address space that makes it.
        if let Ok(theirs) = i32::try_from(task.call(gate, nr::userfaultfd, &[USER_MODE_ONLY])?)
            && theirs >= 0
        {
            let ours = pidfd_getfd(pidfd, theirs, PidfdGetfdFlags::empty()).ok();
            task.call(gate, nr::close, &[theirs as u64])?;
            handle.tracker().userfaultfd = ours.filter(|it| memory::mark_writes_with(it.as_fd()).is_ok());
        }
        Ok(handle)
    }

    /// The slow kind, which any kernel allows.
    pub fn without_marks(tid: Tid) -> Result<Self> {
        let pagemap = procfs::open(tid, "pagemap", File::options().read(true))?;
        let tracker = Tracker { pagemap, userfaultfd: None, watched: Vec::new(), owed: vec![RangeSet::new()] };
        Ok(Self { tracker: Arc::new(Mutex::new(tracker)), index: 0 })
    }

    /// A second handle, which starts out knowing what this one does.
    pub fn another(&self) -> Self {
        let mut tracker = self.tracker();
        let owed = tracker.owed[self.index].clone();
        tracker.owed.push(owed);
        Self { tracker: Arc::clone(&self.tracker), index: tracker.owed.len() - 1 }
    }

    /// Watches all that is writable now, but for `except`. Call it again whenever the mappings have changed.
    pub fn watch(&mut self, tid: Tid, except: &[Range<u64>]) -> Result<()> {
        let writable = procfs::areas(tid)?.into_iter().filter(|area| area.protection & libc::PROT_WRITE != 0);
        let mut watched = Vec::from_iter(writable.map(|area| area.range));
        for hole in except {
            let around = |it: &Range<u64>| [it.start..it.end.min(hole.start), it.start.max(hole.end)..it.end];
            watched = watched.iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        }
        let mut tracker = self.tracker();
        if !watched.iter().all(|range| tracker.marks(range.clone())) {
            tracker.userfaultfd = None;
        }
        tracker.watched = watched;
        Ok(())
    }

    /// Whether [`DirtyPages::take`] gives only what was written.
    pub fn is_exact(&self) -> bool {
        self.tracker().userfaultfd.is_some()
    }

    /// At least the watched pages written since the last call. Pages that were not watched then all count.
    pub fn take(&mut self) -> Result<Vec<Range<u64>>> {
        let mut tracker = self.tracker();
        let found = match tracker.userfaultfd {
            Some(_) => tracker.take(USER_SPACE, self.index),
            None => tracker.resident(&tracker.watched, Sweep::Peek),
        };
        Ok(tracker.with_owed(found.doing("find written pages")?, &USER_SPACE, self.index))
    }

    /// As [`DirtyPages::peek`], and clears them where that can be done.
    pub fn take_in(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut tracker = self.tracker();
        if !tracker.marks(range.clone()) {
            drop(tracker);
            return self.peek(tid, range);
        }
        let found = tracker.take(range.clone(), self.index).doing("find written pages")?;
        Ok(tracker.with_owed(found, &range, self.index))
    }

    /// At least the pages in `range`, watched or not, that were written since they were last cleared.
    ///
    /// A cleared page costs the program a fault at its next write, which looking does not.
    pub fn peek(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.look(tid, range, Sweep::Peek)
    }

    /// As [`DirtyPages::peek`], leaving out the pages that still are a file's.
    pub fn peek_private(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.look(tid, range, Sweep::PeekPrivate)
    }

    fn look(&mut self, tid: Tid, range: Range<u64>, sweep: Sweep) -> Result<Vec<Range<u64>>> {
        let mut tracker = self.tracker();
        let found = match memory::marked(tracker.pagemap.as_fd(), range.clone(), sweep) {
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
                let within = |area: procfs::Area| area.range.start.max(range.start)..area.range.end.min(range.end);
                tracker.resident(&Vec::from_iter(procfs::areas(tid)?.into_iter().map(within)), sweep)
            }
            found => found,
        };
        if sweep == Sweep::Peek && tracker.userfaultfd.is_some() {
            let stale = tracker.stale(range.clone()).doing("find written pages")?;
            tracker.owed[self.index].extend(stale);
        }
        Ok(tracker.with_owed(found.doing("find written pages")?, &range, self.index))
    }

    /// Clears the marks of `pages`, which lie in the mappings of `within`. Read the pages afterwards.
    ///
    /// Where that cannot be done, they go on counting as written.
    pub fn clear(&mut self, within: Range<u64>, pages: impl IntoIterator<Item = Range<u64>>) {
        let mut tracker = self.tracker();
        if tracker.marks(within) {
            for range in pages {
                if tracker.take(range.clone(), self.index).is_err() {
                    // Some may have been cleared, and nobody knows which.
                    tracker.owed.iter_mut().for_each(|owed| owed.insert(range.clone()));
                }
            }
        }
    }

    fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tracker {
    /// Has writes marked in all the mappings of `range`, if that can be done.
    fn marks(&self, range: Range<u64>) -> bool {
        let register = |fd: &OwnedFd| {
            let stale = self.stale(range.clone())?;
            memory::mark_writes_in(fd.as_fd(), range.clone())?;
            stale.into_iter().try_for_each(|pages| memory::mark(fd.as_fd(), pages))
        };
        self.userfaultfd.as_ref().is_some_and(|fd| register(fd).is_ok())
    }

    /// When `mremap` joins a mapping to its neighbour, the kernel stops marking writes in both, but goes on calling the
    /// neighbour's pages clean. It would do so for good, even once writes are marked there again.
    fn stale(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        memory::marked(self.pagemap.as_fd(), range, Sweep::Stale)
    }

    fn take(&mut self, range: Range<u64>, taker: usize) -> io::Result<Vec<Range<u64>>> {
        let taken = memory::marked(self.pagemap.as_fd(), range, Sweep::Take)?;
        let others = self.owed.iter_mut().enumerate().filter(|(index, _)| *index != taker);
        others.for_each(|(_, owed)| owed.extend(taken.iter().cloned()));
        Ok(taken)
    }

    /// Adds to `found` what a handle is owed in `range`, which it then no longer is.
    fn with_owed(&mut self, found: Vec<Range<u64>>, range: &Range<u64>, index: usize) -> Vec<Range<u64>> {
        let owed = &mut self.owed[index];
        if range.is_empty() || !owed.overlaps(range) {
            return found;
        }
        let due = owed.overlapping(range).map(|it| it.start.max(range.start)..it.end.min(range.end));
        let all = RangeSet::from_iter(due.chain(found));
        owed.remove(range.clone());
        all.into_iter().collect()
    }

    fn resident(&self, ranges: &[Range<u64>], sweep: Sweep) -> io::Result<Vec<Range<u64>>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let unwanted = u64::from(sweep == Sweep::PeekPrivate) << 61;
        let counts = |entry: u64| entry & PRESENT_OR_SWAPPED != 0 && entry & unwanted == 0;
        let mut resident: Vec<Range<u64>> = Vec::new();
        let mut entries = vec![0; 1 << 16];
        for range in ranges {
            for start in range.clone().step_by(entries.len() / 8 * PAGE as usize) {
                let wanted = entries.len().min(((range.end - start) / PAGE * 8) as usize);
                let count = self.pagemap.read_at(&mut entries[..wanted], start / PAGE * 8)?;
                let pages = (start..range.end).step_by(PAGE as usize).zip(entries[..count].as_chunks::<8>().0);
                for (page, _) in pages.filter(|(_, entry)| counts(u64::from_le_bytes(**entry))) {
                    match resident.last_mut() {
                        Some(last) if last.end == page => last.end += PAGE,
                        _ => resident.push(page..page + PAGE),
                    }
                }
            }
        }
        Ok(resident)
    }
}
