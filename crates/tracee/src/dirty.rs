//! Which pages of an address space have been written.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use cordon_abi::{PAGE, nr};
use cordon_sys::trace::memory;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use crate::{Doing, Gate, Result, Stopped, Tid, procfs};

const USER_SPACE: Range<u64> = 0..0x7fff_ffff_f000;

/// Belongs to one address space: a forked child needs a new one.
#[derive(Debug)]
pub struct DirtyPages {
    pagemap: File,
    /// `None` before Linux 6.7, when every resident page counts as written.
    userfaultfd: Option<OwnedFd>,
    watched: Vec<Range<u64>>,
}

impl DirtyPages {
    /// `pidfd` is that of the stopped task.
    pub fn new(task: &mut Stopped, gate: Gate, pidfd: impl AsFd) -> Result<Self> {
        const USER_MODE_ONLY: u64 = 1;
        let mut tracker = Self::without_marks(task.tid())?;
        // A userfaultfd belongs to the address space that makes it.
        if let Ok(theirs) = i32::try_from(task.call(gate, nr::userfaultfd, &[USER_MODE_ONLY])?)
            && theirs >= 0
        {
            let ours = pidfd_getfd(pidfd, theirs, PidfdGetfdFlags::empty()).ok();
            task.call(gate, nr::close, &[theirs as u64])?;
            tracker.userfaultfd = ours.filter(|it| memory::mark_writes_with(it.as_fd()).is_ok());
        }
        Ok(tracker)
    }

    /// The slow kind, which any kernel allows.
    pub fn without_marks(tid: Tid) -> Result<Self> {
        let pagemap = procfs::open(tid, "pagemap", File::options().read(true))?;
        Ok(Self { pagemap, userfaultfd: None, watched: Vec::new() })
    }

    /// Watches all that is writable now, but for `except`. Call it again whenever the mappings have changed.
    pub fn watch(&mut self, tid: Tid, except: &[Range<u64>]) -> Result<()> {
        let writable = procfs::areas(tid)?.into_iter().filter(|area| area.protection & libc::PROT_WRITE != 0);
        self.watched = writable.map(|area| area.range).collect();
        for hole in except {
            let around = |it: &Range<u64>| [it.start..it.end.min(hole.start), it.start.max(hole.end)..it.end];
            self.watched = self.watched.iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        }
        let marks = |fd: &OwnedFd| self.watched.iter().all(|it| memory::mark_writes_in(fd.as_fd(), it.clone()).is_ok());
        self.userfaultfd = self.userfaultfd.take().filter(marks);
        Ok(())
    }

    /// Whether [`DirtyPages::take`] gives only what was written.
    pub fn is_exact(&self) -> bool {
        self.userfaultfd.is_some()
    }

    /// At least the pages written since the last call. Pages that were not watched then all count.
    pub fn take(&mut self) -> Result<Vec<Range<u64>>> {
        if self.is_exact() {
            return memory::take_marked(self.pagemap.as_fd(), USER_SPACE).doing("find written pages");
        }
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let mut resident: Vec<Range<u64>> = Vec::new();
        let mut entries = vec![0; 1 << 16];
        for range in &self.watched {
            for start in range.clone().step_by(entries.len() / 8 * PAGE as usize) {
                let count = self.pagemap.read_at(&mut entries, start / PAGE * 8).doing("find resident pages")?;
                let pages = (start..range.end).step_by(PAGE as usize).zip(entries[..count].as_chunks::<8>().0);
                for (page, _) in pages.filter(|(_, entry)| u64::from_le_bytes(**entry) & PRESENT_OR_SWAPPED != 0) {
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
