//! The table of the files that may be open for writing.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cordon_base::Cancellation;
use cordon_log::schema::{ObjectDigest, Testimony};
use cordon_monitor::layout::FileId;
use cordon_sys::fd_budget::Share;

use super::shadow::Shadow;
use super::watched::{Expected, Watched};
use super::workspace::Workspace;
use crate::digest::Key;
use crate::doubt::{Doubt, Span};
use crate::findings::Findings;
use crate::stream::{Claim, Data};

/// A large file is kept for a microsecond after its last use for each so many bytes, so that a program which opens it
/// again and again does not have it copied and compared each time.
const BYTES_A_MICROSECOND: u64 = 32;
/// The longest time between two looks at a file that stays open, in microseconds.
const LONGEST_PAUSE: u64 = 1_000_000;
/// Each file may take 64 KiB of memory.
const MOST_WATCHED: usize = 1 << 13;

/// Every file system can hold a file of this size.
const FAR: u64 = 1 << 31;

const WHOLE: Range<u64> = 0..u64::MAX;

#[derive(Debug)]
pub struct Files {
    watched: HashMap<FileId, Watched>,
    workspace: Arc<Workspace>,
    /// Each may hold two descriptors.
    capacity: usize,
}

impl Files {
    /// Large shadows go in `directory`. Long work is given up once the box `is_killed`.
    pub fn new(directory: PathBuf, is_killed: Cancellation) -> Self {
        let capacity = (Share::Witnesses.size() / 2).clamp(1, MOST_WATCHED);
        let workspace = Arc::new(Workspace { directory, is_killed, ..Workspace::default() });
        Self { watched: HashMap::new(), workspace, capacity }
    }

    pub fn watches(&self, id: FileId) -> bool {
        self.watched.contains_key(&id)
    }

    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    /// How many more files can be watched.
    pub fn room(&self) -> usize {
        self.capacity.saturating_sub(self.watched.len())
    }

    /// Starts to watch a file that has just been opened for writing, and has `size` bytes. That is enough to follow
    /// appends; for any other change, call [`Self::expect_overwrites`]. If there is no room, the file that has been
    /// left alone longest is given up.
    pub fn add(
        &mut self,
        id: FileId,
        file: BorrowedFd,
        size: u64,
        by: Span,
        findings: &mut Findings,
    ) -> io::Result<()> {
        if self.is_full()
            && let Some((&oldest, _)) = self.watched.iter().min_by_key(|(_, file)| file.latest.from)
            && let Some(mut file) = self.watched.remove(&oldest)
        {
            file.testify(Some(Doubt::Overflow), Testimony::default(), findings);
        }
        self.watched.insert(id, Watched::new(file, size, by, Arc::clone(&self.workspace))?);
        Ok(())
    }

    /// Says that a descriptor which can write anywhere in the file has been made at `time`.
    pub fn expect_overwrites(&mut self, id: FileId, time: u64, findings: &mut Findings) {
        let Some(file) = self.watched.get_mut(&id) else { return };
        let size = file.with_shadow(findings, |shadow, file| {
            if shadow.known() < shadow.size() {
                shadow.complete(file.real()?)?;
            }
            Ok(shadow.size())
        });
        file.next_look = time + size.unwrap_or(0) / BYTES_A_MICROSECOND;
    }

    /// Takes a write at `offset`. Data that is unknown is taken from the file, so only the monitor may claim such.
    pub fn claim(&mut self, id: FileId, offset: u64, Claim { data, span }: Claim, findings: &mut Findings) {
        let Some(file) = self.changed(id, span) else { return };
        let range = offset..offset.saturating_add(data.length());
        if matches!(data, Data::Copied(_)) {
            let earlier = if file.copied.is_empty() { &range } else { &file.copied };
            file.copied = earlier.start.min(range.start)..earlier.end.max(range.end);
        }
        // Such a claim might be too much for the shadow's file system, and would then earn a mere doubt.
        if range.end > FAR
            && let Ok(seen) = file.size()
            && seen < range.end
        {
            return file.testify(file.doubt, Testimony { seen, logged: range.end, ..Testimony::default() }, findings);
        }
        file.with_shadow(findings, |shadow, file| match data.bytes() {
            Some(bytes) => shadow.write(offset, bytes),
            None => shadow.resize(shadow.size().max(range.end)).and_then(|()| shadow.adopt(file.real()?, range)),
        });
    }

    /// Compares a range that is about to be lost. Every write to the file must have been claimed, or else doubted.
    pub fn compare(&mut self, id: FileId, range: Range<u64>, findings: &mut Findings) {
        if let Some(file) = self.watched.get_mut(&id) {
            file.compare(range, findings);
        }
    }

    /// Follows a truncation.
    pub fn resize(&mut self, id: FileId, size: u64, by: Span, findings: &mut Findings) {
        if let Some(file) = self.changed(id, by) {
            file.with_shadow(findings, |shadow, _| shadow.resize(size));
        }
    }

    fn changed(&mut self, id: FileId, by: Span) -> Option<&mut Watched> {
        let file = self.watched.get_mut(&id)?;
        if file.latest.is_overtaken_by(by) {
            file.doubt.get_or_insert(Doubt::Race);
        }
        Some(file)
    }

    /// Follows a syscall that the monitor has seen change the file's size, and a range of it.
    pub fn adopt(&mut self, id: FileId, range: Range<u64>, findings: &mut Findings) {
        let Some(file) = self.watched.get_mut(&id) else { return };
        file.with_shadow(findings, |shadow, file| {
            let real = file.real()?;
            shadow.resize(real.metadata()?.len())?;
            shadow.adopt(real, range.start..range.end.min(shadow.size()))
        });
    }

    pub fn doubt(&mut self, id: FileId, doubt: Doubt) {
        if let Some(file) = self.watched.get_mut(&id) {
            file.doubt.get_or_insert(doubt);
        }
    }

    /// Lets a program take a write lease on the file.
    pub fn make_way_for_lease(&mut self, id: FileId) -> io::Result<()> {
        self.watched.get_mut(&id).map_or(Ok(()), Watched::make_way_for_lease)
    }

    /// Says that no program has a write lease on the file.
    pub fn end_lease(&mut self, id: FileId) {
        if let Some(file) = self.watched.get_mut(&id) {
            file.is_leased = false;
        }
    }

    /// Says that programs can change the file through their memory from here on.
    pub fn map(&mut self, id: FileId, object: u32) {
        if let Some(file) = self.watched.get_mut(&id) {
            file.expected = Expected::Object(object);
        }
    }

    /// Says that the last mapping of an object has gone, and returns what a replay must find in it. With a `doubt`, a
    /// replay may not get as far as the program did.
    pub fn unmap(
        &mut self,
        object: u32,
        key: Key,
        doubt: Option<Doubt>,
        findings: &mut Findings,
    ) -> Option<ObjectDigest> {
        let is_mapped = |file: &&mut Watched| matches!(file.expected, Expected::Object(it) if it == object);
        let file = self.watched.values_mut().find(is_mapped)?;
        file.expected = Expected::Shadow(Shadow::new(0, Arc::clone(&self.workspace)));
        let digest = file.with_shadow(findings, |shadow, file| {
            *shadow = Shadow::new(file.real()?.metadata()?.len(), Arc::clone(&self.workspace));
            if !file.is_released() {
                shadow.complete(file.real()?)?;
            }
            key.digest_of_file(file.real()?, self.workspace.pace())
        })?;
        if doubt.is_some() {
            file.testify(doubt, Testimony::default(), findings);
            return None;
        }
        Some(ObjectDigest { object, digest })
    }

    /// The files that nobody can write to any more. One that `is_busy` is about to be opened, or has a syscall's claim
    /// to come. If the table is full, all are asked about, and otherwise those that are due at `time`.
    pub fn released(&mut self, time: u64, is_busy: impl Fn(FileId) -> bool) -> Vec<FileId> {
        let is_full = self.is_full();
        let due = self.watched.iter_mut().filter(|(id, file)| {
            (is_full || file.next_look <= time) && !matches!(file.expected, Expected::Object(_)) && !is_busy(**id)
        });
        let released = due.filter_map(|(id, file)| {
            file.next_look = time + time.saturating_sub(file.latest.from).min(LONGEST_PAUSE);
            file.is_released().then_some(*id)
        });
        released.collect()
    }

    /// Compares and forgets a file that has been released. Every ring must have been drained since.
    pub fn settle(&mut self, id: FileId, findings: &mut Findings) {
        if let Some(mut file) = self.watched.remove(&id) {
            file.compare(WHOLE, findings);
            findings.totals.files += 1;
        }
    }

    /// Compares all that are left, once the programs have ended. `doubt` holds for each.
    pub fn finish(&mut self, doubt: Option<Doubt>, findings: &mut Findings) {
        self.workspace.is_over.store(true, Relaxed);
        for id in Vec::from_iter(self.watched.keys().copied()) {
            doubt.into_iter().for_each(|doubt| self.doubt(id, doubt));
            self.end_lease(id);
            self.settle(id, findings);
        }
    }
}
