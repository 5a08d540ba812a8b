//! The files that replayed processes map: stored content, and shared objects.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use cordon_log::schema::Data;
use cordon_log::{Hash, Store};
use cordon_monitor::Result;
use cordon_monitor::file_passer::FilePasser;
use cordon_monitor::layout::Backing;
use cordon_sys::fd_budget::Share;
use cordon_tracee::{Doing, Memory, Stopped};
use rustix::fs::{MemfdFlags, memfd_create};

use super::damaged;
use super::limits::{Limits, Meter};

/// How many files are kept open.
const MOST_OPEN: usize = 256;
const MOST_OBJECTS: usize = 1 << 16;
const MOST_CHECKED: usize = 1 << 18;
/// Stored data is copied in pieces of this size.
const PIECE: u64 = 1 << 20;

pub struct Supplies {
    pub meter: Meter,
    store: Store,
    /// Contents that have been checked against their hashes, and those of them that are open.
    checked: HashSet<Hash>,
    open: HashMap<Hash, File>,
    objects: HashMap<u32, File>,
    courier: FilePasser<Backing>,
}

impl Supplies {
    pub fn new(store: Store, socket: OwnedFd, limits: Limits) -> Self {
        let (checked, open, objects) = Default::default();
        Self { meter: Meter::new(limits), store, checked, open, objects, courier: FilePasser::new(socket) }
    }

    /// Cheap enough to call at each step of any work whose length a recording chooses.
    pub fn check_limits(&mut self) -> Result<()> {
        if !self.meter.is_due() {
            return Ok(());
        }
        let sizes = self.objects.values().map(|it| it.metadata().map(|it| it.blocks() * 512));
        self.meter.check(sizes.sum::<std::io::Result<u64>>().doing("measure shared memory")?)
    }

    fn content(&mut self, hash: Hash) -> Result<&File> {
        if !self.open.contains_key(&hash) {
            if self.open.len() >= MOST_OPEN.min(Share::Contents.size()) {
                self.open.clear();
            }
            if self.checked.len() >= MOST_CHECKED {
                self.checked.clear();
            }
            let file = if self.checked.insert(hash) { self.store.open_checked(hash) } else { self.store.open(hash) }?;
            self.open.insert(hash, file);
        }
        Ok(&self.open[&hash])
    }

    /// Shows `visit` each piece of the data, with its offset in the data.
    pub fn read(&mut self, data: &Data, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if data.content.is_empty() {
            return visit(0, &data.bytes);
        }
        let hash = Hash::from_field(&data.content)?;
        let mut buffer = vec![0; data.length.min(PIECE) as usize];
        for done in (0..data.length).step_by(PIECE as usize) {
            let piece = &mut buffer[..(data.length - done).min(PIECE) as usize];
            self.check_limits()?;
            let read = self.content(hash)?.read_exact_at(piece, data.offset.saturating_add(done));
            read.map_err(|_| damaged("an event reaches past the end of stored content"))?;
            visit(done, piece)?;
        }
        Ok(())
    }

    pub fn resize(&mut self, object: u32, size: u64) -> Result<()> {
        if self.objects.len() > MOST_OBJECTS {
            return Err(damaged(format!("it has more than {MOST_OBJECTS} shared objects at once")));
        }
        let file = match self.objects.entry(object) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(memfd_create("object", MemfdFlags::CLOEXEC).doing("make shared memory")?.into())
            }
        };
        file.set_len(size).map_err(|_| damaged("a shared object has an impossible size"))
    }

    pub fn amend(&mut self, object: u32, offset: u64, data: &Data) -> Result<()> {
        let file = self.objects.get(&object).ok_or_else(no_such_object)?.try_clone().doing("fill shared memory")?;
        self.read(data, |done, piece| {
            Ok(file.write_all_at(piece, offset.saturating_add(done)).doing("fill shared memory")?)
        })
    }

    pub fn objects(&self) -> &HashMap<u32, File> {
        &self.objects
    }

    pub fn release(&mut self, object: u32) {
        // The box may keep its descriptor for a while, but not the memory.
        self.objects.remove(&object).map(|file| file.set_len(0));
    }

    /// The box's descriptor for what backs a mapping, passed through `task` if it has none yet.
    pub fn descriptor(&mut self, backing: Backing, task: &mut Stopped, memory: &Memory) -> Result<u64> {
        if let Some(fd) = self.courier.find(&backing) {
            return Ok(fd);
        }
        let file = match backing {
            Backing::Zeros => return Ok(!0),
            Backing::Content(hash) => self.content(hash).map(drop).map(|()| &self.open[&hash])?,
            Backing::Object(object) => self.objects.get(&object).ok_or_else(no_such_object)?,
        };
        self.courier.pass(backing, file, task, memory)
    }
}

fn no_such_object() -> cordon_monitor::Error {
    damaged("an event uses a shared object that does not exist")
}
