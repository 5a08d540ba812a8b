//! Putting the content of the program's files in the store, once.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::rc::Rc;
use std::time::SystemTime;

use cordon_log::schema::{Data, Original};
use cordon_log::{Content, Hash, Store};
use cordon_sys::fd_budget::Share;
use cordon_tracee::Doing;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fcntl_getfl, openat2};

use super::open_file::{FileStatus, OpenFile, read_at};
use cordon_monitor::arch::functions;
use cordon_monitor::layout::FileId;
use cordon_monitor::{Error, Result};

/// A larger file is not stored whole just because part of it is read.
pub const LARGEST_READ_WHOLE: u64 = 256 << 20;
/// Of such a file, a piece at least this long is stored by itself.
const SHARED_PIECE: usize = 16 << 10;
/// A reference to stored content takes about this much of the log.
const REFERENCE: usize = 64;
/// A file's times move in steps that can be this long, in nanoseconds.
const CLOCK_STEP: i64 = 20_000_000;
const SECOND: i64 = 1_000_000_000;
/// The same, on a file system that keeps no fractions of a second.
const COARSE_CLOCK_STEP: i64 = 2 * SECOND + CLOCK_STEP;
const MOST_REMEMBERED: usize = 512;
/// A file that has been forgotten is only stored without need.
const MOST_ACCOUNTED: usize = 1 << 20;

#[derive(Debug)]
struct Snapshot {
    content: Content,
    /// The file's status then, if any later change must have changed that.
    status: Option<FileStatus>,
    /// That holds even of a change through a host process's shared mapping.
    is_watched: bool,
    stored: Option<File>,
}

/// What has been stored of the files that the run has read, mapped or changed.
#[derive(Debug)]
pub struct Contents {
    /// This is `None` if the run has no log. Content then gets a name, and stays where it is.
    store: Option<Store>,
    /// When the run began, in nanoseconds since 1970.
    began: i64,
    snapshots: HashMap<FileId, Snapshot>,
    sites: HashMap<Hash, Rc<[u64]>>,
    /// Files that were mapped shared, which changes them without changing their times.
    distrusted: HashSet<FileId>,
    /// The host's files that the run has opened for writing, renamed or the like.
    originals: HashSet<FileId>,
    /// Files that the run has made, or copied up by opening them for writing.
    accounted: HashSet<FileId>,
}

fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

/// The host's own file, if the box shows it unchanged. An overlay hides the file's device and its pages.
fn on_host(open: &OpenFile) -> Option<File> {
    // Whatever the host has there may be a device or a pipe, which it would do harm to open.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let host =
        OpenFile::new(!0, openat2(CWD, open.path(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?.into())
            .ok()?;
    // An overlay may number its layers in the high bits of an inode.
    let likeness = |it: FileStatus| (it.kind(), it.id.inode as u32, it.id.born, it.size, it.modified, it.changed);
    let file = (likeness(host.status) == likeness(open.status)).then(|| host.reopen().ok())??;
    fcntl_getfl(&file).is_ok_and(|flags| !flags.contains(OFlags::PATH)).then_some(file)
}

/// A file that cannot be read is logged as such.
fn is_readable(file: &File) -> bool {
    read_at(file, 0, 1).is_ok_and(|first| !first.is_empty())
}

impl Contents {
    pub(crate) fn new(store: Option<Store>) -> Self {
        Self {
            store,
            began: wall_clock(),
            snapshots: HashMap::new(),
            sites: HashMap::new(),
            distrusted: HashSet::new(),
            originals: HashSet::new(),
            accounted: HashSet::new(),
        }
    }

    /// When the run began, in the units of a file's times.
    pub(crate) fn run_began(&self) -> i64 {
        self.began
    }

    pub(crate) fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    /// Fails as if the task had gone once the box has been killed. Call it at each step of work whose length the
    /// program chooses, since a killed task cannot end until the recorder attends to it.
    pub(crate) fn check_wanted(&self) -> Result<()> {
        if self.store.as_ref().is_some_and(Store::is_cancelled) {
            Err(cordon_tracee::Error::Gone.into())
        } else {
            Ok(())
        }
    }

    /// Passes on what came of reading a file for the store, which gives up when the box is killed.
    fn unless_killed<T>(&self, outcome: std::result::Result<T, impl Into<Error>>) -> Result<T> {
        outcome.or_else(|error| self.check_wanted().and(Err(error.into())))
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Result<Content> {
        let unstored = || Ok(Content { hash: Hash::of(bytes), size: bytes.len() as u64 });
        Ok(self.store.as_ref().map_or_else(unstored, |store| store.put_bytes(bytes))?)
    }

    /// Stores all of a regular file as it is now.
    pub fn snapshot(&mut self, open: &OpenFile) -> Result<Content> {
        self.take_snapshot(open, true)
    }

    /// A file that is to be watched may have to be written to the disk first.
    fn take_snapshot(&mut self, open: &OpenFile, is_watched: bool) -> Result<Content> {
        let status = open.status;
        let is_current = |known: &&Snapshot| known.status == Some(status) && (known.is_watched || !is_watched);
        if let Some(known) = self.snapshots.get(&status.id).filter(is_current) {
            return Ok(known.content);
        }
        let trusted = !self.distrusted.contains(&status.id);
        let step = if status.changed % SECOND == 0 { COARSE_CLOCK_STEP } else { CLOCK_STEP };
        let mut settled = trusted && wall_clock() - status.changed > step;
        let file = open.reopen()?;
        let (content, stored) = match &self.store {
            Some(store) if trusted => {
                let file = on_host(open).unwrap_or(file);
                // A shared mapping can write to a dirty page without changing the file's times.
                settled = settled && (!is_watched || store.await_writeback(&file, status.size).is_ok());
                (self.unless_killed(store.put_file(&file))?, None)
            }
            Some(store) => (self.unless_killed(store.put_range(&file, 0, status.size))?, None),
            None => (Content { hash: Hash::of(format!("{status:?}").as_bytes()), size: status.size }, Some(file)),
        };
        // Each may hold a descriptor.
        if self.snapshots.len() >= MOST_REMEMBERED.min(Share::Contents.size()) {
            self.snapshots.clear();
        }
        self.snapshots.insert(status.id, Snapshot { content, status: settled.then_some(status), is_watched, stored });
        Ok(content)
    }

    pub(crate) fn has_snapshot(&self, file: FileId) -> bool {
        self.snapshots.contains_key(&file)
    }

    /// Notes that a file is mapped shared, so that its times no longer show whether it has changed.
    pub(crate) fn distrust(&mut self, file: FileId) {
        self.distrusted.insert(file);
        self.snapshots.remove(&file);
    }

    /// Whether the run may have a descriptor that writes to this file.
    pub(crate) fn may_be_written(&self, file: &FileStatus) -> bool {
        file.changed >= self.began - CLOCK_STEP || self.originals.contains(&file.id)
    }

    /// Notes that the log tells of every change to this file.
    pub(crate) fn account_for(&mut self, file: FileId) {
        if self.accounted.len() >= MOST_ACCOUNTED {
            self.accounted.clear();
        }
        self.accounted.insert(file);
    }

    /// Describes a file that is about to be changed or moved, unless the log already says what is in it.
    pub(crate) fn original(&mut self, open: &OpenFile) -> Result<Option<Original>> {
        let FileStatus { id, mode, size, .. } = open.status;
        if self.accounted.contains(&id) || self.store.is_none() {
            return Ok(None);
        }
        let data = match FileType::from_raw_mode(mode) {
            FileType::RegularFile if size > 0 && is_readable(&open.reopen()?) => {
                self.originals.insert(id);
                self.take_snapshot(open, false)?.whole()
            }
            FileType::RegularFile | FileType::Directory | FileType::Fifo | FileType::Socket => Data::default(),
            FileType::Symlink => open.target()?.into(),
            _ => return Ok(None),
        };
        let unreadable = open.status.is_regular() && size > 0 && data.is_empty();
        Ok(Some(Original { path: open.path(), mode, data, unreadable }))
    }

    /// How to log bytes that were read from `offset` of a regular file.
    pub(crate) fn read_from(&mut self, file: &FileStatus, offset: u64, bytes: Vec<u8>) -> Data {
        let length = bytes.len() as u64;
        let snapshot = self.snapshots.get_mut(&file.id).filter(|_| bytes.len() > REFERENCE);
        if let Some((snapshot, store)) = snapshot.zip(self.store.as_ref()) {
            // If it cannot be read, the bytes themselves are logged.
            if snapshot.stored.is_none() {
                snapshot.stored = store
                    .open(snapshot.content.hash)
                    .inspect_err(|error| tracing::debug!("cannot open stored content: {error}"))
                    .ok();
            }
            if snapshot
                .stored
                .as_ref()
                .is_some_and(|stored| read_at(stored, offset, length).is_ok_and(|it| it == bytes))
            {
                return snapshot.content.part(offset, length);
            }
        }
        let shareable =
            offset == 0 && length == file.size || file.size > LARGEST_READ_WHOLE && bytes.len() >= SHARED_PIECE;
        Data { shareable, ..bytes.into() }
    }

    /// How to log a range of a regular file that the kernel has just copied.
    pub(crate) fn copied_from(&mut self, open: &OpenFile, offset: u64, length: u64) -> Result<Data> {
        let Some(store) = self.store.clone() else { return Ok(Data::default()) };
        let (status, file) = (&open.status, open.reopen()?);
        if length <= 1 << 20 {
            return Ok(self.read_from(status, offset, read_at(&file, offset, length)?));
        }
        if status.size <= LARGEST_READ_WHOLE && offset + length <= status.size {
            return Ok(self.snapshot(open)?.part(offset, length));
        }
        Ok(self.unless_killed(store.put_range(&file, offset, length))?.whole())
    }

    /// The offsets of the instructions to disarm in a file of which there is a [snapshot](Self::snapshot).
    pub fn sites_to_disarm(&mut self, hash: Hash) -> Result<Rc<[u64]>> {
        if let Some(sites) = self.sites.get(&hash) {
            return Ok(sites.clone());
        }
        let search = |mut file: &File| {
            let mut code = Vec::new();
            // An offset that no file can have is past the end of this one too.
            let extent = functions::extent(|offset, length| read_at(file, offset.min(1 << 62), length))?;
            file.rewind().and_then(|()| file.take(extent).read_to_end(&mut code)).doing("read a program's code")?;
            Ok::<_, Error>(functions::sites(&code).into_iter().flat_map(u64::to_le_bytes).collect())
        };
        let unstored = || self.snapshots.values().find(|it| it.content.hash == hash)?.stored.as_ref();
        let bytes = match &self.store {
            Some(store) => self.unless_killed(store.derived(hash, functions::sites_kind(), search))?,
            None => unstored().map_or(Ok(Vec::new()), search)?,
        };
        // With no store they could not be had again, and a mapping may become executable at any time.
        if self.sites.len() >= MOST_REMEMBERED && self.store.is_some() {
            self.sites.clear();
        }
        let sites = bytes.as_chunks().0.iter().map(|site| u64::from_le_bytes(*site)).collect();
        Ok(self.sites.entry(hash).or_insert(sites).clone())
    }
}
