//! Which pages of an address space have been written.
//!
//! The kernel keeps one mark for each page, and landmarks, checkpoints and scanners all want to clear it at their own
//! times. So each has a handle, and whoever clears marks passes them on to the others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Once};

use cordon_abi::{PAGE, nr};
use cordon_sys::trace::memory::{self, Sweep};
use parking_lot::{Mutex, MutexGuard};
use rangemap::RangeSet;
use rustix::io::Errno;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use crate::handle::Lease;
use crate::{Doing, Handle, Result, Stopped, SyscallSite, Tid, procfs};

const USER_SPACE: Range<u64> = 0..0x7fff_ffff_f000;

/// One user's handle on the dirty pages of an address space. A forked child needs a new one.
#[derive(Debug)]
pub struct DirtyPages {
    tracker: Arc<Mutex<Tracker>>,
    /// Which of the tracker's sets is this handle's.
    index: usize,
}

#[derive(Debug)]
struct Tracker {
    /// `None` before Linux 6.7, or with no descriptors to spare. Every resident page then counts as written.
    marks: Option<Marks>,
    /// The page map is read instead when there are no marks.
    pagemap: Handle<File>,
    watched: Vec<Range<u64>>,
    /// For each handle, the pages whose marks another has cleared.
    owed: BTreeMap<usize, RangeSet<u64>>,
}

/// What it takes to have the kernel mark written pages.
#[derive(Debug)]
struct Marks {
    pagemap: Arc<File>,
    userfaultfd: OwnedFd,
    _lease: Lease,
}

impl Marks {
    /// The inner error says why this address space must do without. Its tracker is then only slower.
    fn new(task: &mut Stopped, site: SyscallSite, pidfd: impl AsFd) -> Result<io::Result<Self>> {
        const USER_MODE_ONLY: u64 = 1;
        let Some(_lease) = Lease::for_tracker() else { return Ok(Err(Errno::MFILE.into())) };
        let pagemap = Arc::new(procfs::pagemap(task.tid())?);
        // A userfaultfd belongs to the address space that makes it. A container's filter may refuse the syscall, which
        // then never reaches the tracer's.
        let theirs = task.syscall(SyscallSite::Unfiltered(site.address()), nr::userfaultfd, &[USER_MODE_ONLY])? as i32;
        if theirs < 0 {
            return Ok(Err(io::Error::from_raw_os_error(-theirs)));
        }
        let ours = pidfd_getfd(pidfd, theirs, PidfdGetfdFlags::empty());
        task.syscall(site, nr::close, &[theirs as u64])?;
        Ok(ours.map_err(io::Error::from).and_then(|userfaultfd| {
            memory::mark_writes_with(userfaultfd.as_fd())?;
            Ok(Self { pagemap, userfaultfd, _lease })
        }))
    }
}

impl DirtyPages {
    /// Makes a tracker for the address space of `task`, whose pidfd is `pidfd`.
    pub fn new(task: &mut Stopped, site: SyscallSite, pidfd: impl AsFd) -> Result<Self> {
        let handle = Self::without_marks();
        match Marks::new(task, site, pidfd)? {
            Ok(marks) => handle.tracker().marks = Some(marks),
            Err(reason) => {
                // A build starts thousands of processes, and the reason is seldom particular to one.
                static TOLD: Once = Once::new();
                TOLD.call_once(|| tracing::warn!("tracking writes the slow way, by resident pages: {reason}"));
            }
        }
        Ok(handle)
    }

    /// Makes the slow kind of tracker, which any kernel allows, and for which every resident page counts as written.
    pub fn without_marks() -> Self {
        let owed = [(0, RangeSet::new())].into();
        let tracker = Tracker { marks: None, pagemap: Handle::default(), watched: Vec::new(), owed };
        Self { tracker: Arc::new(Mutex::new(tracker)), index: 0 }
    }

    /// Makes a second handle, which starts out knowing what this one does.
    pub fn another(&self) -> Self {
        let mut tracker = self.tracker();
        let (owed, index) = (tracker.owed[&self.index].clone(), tracker.owed.keys().max().map_or(0, |last| last + 1));
        tracker.owed.insert(index, owed);
        Self { tracker: Arc::clone(&self.tracker), index }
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
        if !watched.iter().all(|range| tracker.mark_writes_in(range.clone())) {
            tracker.marks = None;
        }
        tracker.watched = watched;
        Ok(())
    }

    /// Whether [`DirtyPages::take`] gives only what was written.
    pub fn is_exact(&self) -> bool {
        self.tracker().marks.is_some()
    }

    /// Returns at least the watched pages written since the last call. Pages that were not watched then all count.
    pub fn take(&mut self, tid: Tid) -> Result<Vec<Range<u64>>> {
        let mut tracker = self.tracker();
        let pagemap = tracker.pagemap(tid)?;
        let found = match tracker.marks {
            Some(_) => tracker.take(&pagemap, USER_SPACE, Sweep::Take, self.index),
            None => resident(&pagemap, &tracker.watched, Sweep::Peek),
        };
        found.doing("find written pages")
    }

    /// At least the pages in `range`, watched or not, that were written since they were last cleared.
    ///
    /// A cleared page costs the program a fault at its next write, which looking does not.
    pub fn peek(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.allow_for_moves(range.clone())?;
        self.look(tid, range, Sweep::Peek)
    }

    /// Makes up for the marks that `mremap` may have lost in `range`. Only a glance needs to be preceded by this.
    pub fn allow_for_moves(&mut self, range: Range<u64>) -> Result<()> {
        let mut tracker = self.tracker();
        if let Some(marks) = &tracker.marks {
            let stale = marks.stale(range).doing("find written pages")?;
            tracker.owed.entry(self.index).or_default().extend(stale);
        }
        Ok(())
    }

    /// As [`DirtyPages::peek`], leaving out the pages that still are a file's.
    pub fn peek_private(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.look(tid, range, Sweep::PeekPrivate)
    }

    /// As [`DirtyPages::peek`], and much quicker. Pages that are not in use count too, unless they have been fenced.
    pub fn glance(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.look(tid, range, Sweep::Glance)
    }

    fn look(&mut self, tid: Tid, range: Range<u64>, sweep: Sweep) -> Result<Vec<Range<u64>>> {
        let tracker = self.tracker();
        let pagemap = tracker.pagemap(tid)?;
        let found = match memory::marked(pagemap.as_fd(), range.clone(), sweep) {
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
                let within = |area: procfs::Area| area.range.start.max(range.start)..area.range.end.min(range.end);
                resident(&pagemap, &Vec::from_iter(procfs::areas(tid)?.into_iter().map(within)), sweep)
            }
            found => found,
        };
        Ok(tracker.with_owed(found.doing("find written pages")?, &range, self.index))
    }

    /// As [`DirtyPages::peek`], and clears them where that can be done. Read the pages afterwards.
    pub fn take_in(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.clear(range.clone(), [range.clone()], Sweep::Take).unwrap_or_else(|| self.peek(tid, range))
    }

    /// Does for [`DirtyPages::peek_private`] what [`DirtyPages::take_in`] does for `peek`, and readies all of `range`
    /// for a glance. That takes page tables for all of it, and the kernel then maps a file's pages there one at a time.
    pub fn fence(&mut self, tid: Tid, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.clear(range.clone(), [range.clone()], Sweep::Fence).unwrap_or_else(|| self.peek_private(tid, range))
    }

    /// Clears `pages`, which lie in the mappings of `within`. Where that cannot be done, they go on counting as
    /// written.
    pub fn dismiss(&mut self, within: Range<u64>, pages: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        self.clear(within, pages, Sweep::Take).transpose().map(drop)
    }

    /// Clears the marks of `pages`, and returns those that were written. `None` if writes cannot be marked there.
    fn clear(
        &mut self,
        within: Range<u64>,
        pages: impl IntoIterator<Item = Range<u64>>,
        sweep: Sweep,
    ) -> Option<Result<Vec<Range<u64>>>> {
        let mut tracker = self.tracker();
        let pagemap = Arc::clone(&tracker.marks.as_ref()?.pagemap);
        tracker.mark_writes_in(within).then_some(())?;
        let taken: io::Result<Vec<_>> =
            pages.into_iter().map(|range| tracker.take(&pagemap, range, sweep, self.index)).collect();
        Some(taken.map(|taken| taken.concat()).doing("find written pages"))
    }

    fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock()
    }
}

impl Drop for DirtyPages {
    fn drop(&mut self) {
        self.tracker().owed.remove(&self.index);
    }
}

impl Marks {
    fn register(&self, range: Range<u64>) -> io::Result<()> {
        let stale = self.stale(range.clone())?;
        memory::mark_writes_in(self.userfaultfd.as_fd(), range)?;
        stale.into_iter().try_for_each(|pages| memory::mark(self.userfaultfd.as_fd(), pages))
    }

    /// When `mremap` joins a mapping to its neighbour, the kernel stops marking writes in both, but goes on calling the
    /// neighbour's pages clean. It would do so for good, even once writes are marked there again.
    fn stale(&self, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        memory::marked(self.pagemap.as_fd(), range, Sweep::Stale)
    }
}

impl Tracker {
    fn pagemap(&self, tid: Tid) -> Result<Arc<File>> {
        match &self.marks {
            Some(marks) => Ok(Arc::clone(&marks.pagemap)),
            None => self.pagemap.get(|| procfs::pagemap(tid)),
        }
    }

    /// Has writes marked in all the mappings of `range`, if that can be done.
    fn mark_writes_in(&self, range: Range<u64>) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.register(range).is_ok())
    }

    fn take(&mut self, pagemap: &File, range: Range<u64>, sweep: Sweep, taker: usize) -> io::Result<Vec<Range<u64>>> {
        let taken = memory::marked(pagemap.as_fd(), range.clone(), sweep)?;
        let all = self.with_owed(taken.clone(), &range, taker);
        for (index, owed) in &mut self.owed {
            if *index != taker {
                owed.extend(taken.iter().cloned());
            } else if !range.is_empty() {
                owed.remove(range.clone());
            }
        }
        Ok(all)
    }

    /// Adds to `found` what a handle is owed in `range`.
    fn with_owed(&self, found: Vec<Range<u64>>, range: &Range<u64>, index: usize) -> Vec<Range<u64>> {
        let owed = &self.owed[&index];
        if range.is_empty() || !owed.overlaps(range) {
            return found;
        }
        let due = owed.overlapping(range).map(|it| it.start.max(range.start)..it.end.min(range.end));
        RangeSet::from_iter(due.chain(found)).into_iter().collect()
    }
}

fn resident(pagemap: &File, ranges: &[Range<u64>], sweep: Sweep) -> io::Result<Vec<Range<u64>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let unwanted = u64::from(sweep == Sweep::PeekPrivate) << 61;
    let counts = |entry: u64| entry & PRESENT_OR_SWAPPED != 0 && entry & unwanted == 0;
    let mut resident: Vec<Range<u64>> = Vec::new();
    let mut entries = vec![0; 1 << 16];
    for range in ranges {
        for start in range.clone().step_by(entries.len() / 8 * PAGE as usize) {
            let wanted = entries.len().min(((range.end - start) / PAGE * 8) as usize);
            let count = pagemap.read_at(&mut entries[..wanted], start / PAGE * 8)?;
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
