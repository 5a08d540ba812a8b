//! What the processes of a replay share: stored content, shared objects, and the limits on their use of the host.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use cordon_log::schema::Data;
use cordon_log::{Hash, Store};
use cordon_monitor::Result;
use cordon_monitor::file_passer::FilePasser;
use cordon_monitor::holes::next_data;
use cordon_monitor::layout::Backing;
use cordon_sys::fd_budget::Share;
use cordon_tracee::{Doing, Memory, Stopped};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use crate::error::damaged;
use crate::limits::{Limits, Meter};

/// How many files are kept open.
const MOST_OPEN: usize = 256;
const MOST_OBJECTS: usize = 1 << 16;
const MOST_CHECKED: usize = 1 << 18;
/// Stored data is copied in pieces of this size.
const PIECE: u64 = 1 << 20;

/// Copies of all the shared objects.
#[derive(Debug, Default)]
pub struct SavedObjects {
    copies: HashMap<u32, File>,
    /// The memory that they take.
    pub bytes: u64,
}

pub struct Resources {
    pub meter: Meter,
    pub store: Store,
    /// Contents that have been checked against their hashes, and those of them that are open.
    checked: HashSet<Hash>,
    open: HashMap<Hash, File>,
    objects: HashMap<u32, File>,
    passer: FilePasser<Backing>,
}

impl Resources {
    pub fn new(store: Store, socket: OwnedFd, limits: Limits) -> Self {
        Self {
            meter: Meter::new(limits),
            store,
            checked: HashSet::new(),
            open: HashMap::new(),
            objects: HashMap::new(),
            passer: FilePasser::new(socket),
        }
    }

    /// Cheap enough to call at each step of any work whose length a recording chooses.
    pub fn check_limits(&mut self) -> Result<()> {
        if !self.meter.is_due() {
            return Ok(());
        }
        let sizes = self.objects.values().map(|it| it.metadata().map(|it| it.blocks() * 512));
        self.meter.check(sizes.sum::<io::Result<u64>>().doing("measure shared memory")?)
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

    /// Forgets an object. The box may keep its descriptor for a while, but not the memory.
    pub fn release(&mut self, object: u32) -> Result<()> {
        match self.objects.remove(&object) {
            Some(file) => Ok(file.set_len(0).doing("release shared memory")?),
            None => Ok(()),
        }
    }

    /// Frees an object's memory, which then reads as zeros.
    pub fn clear(&self, object: u32) -> Result<()> {
        match self.objects.get(&object) {
            Some(file) => Ok(overwrite(file, None).doing("release shared memory")?),
            None => Ok(()),
        }
    }

    pub fn save_objects(&self) -> Result<SavedObjects> {
        let mut saved = SavedObjects::default();
        for (object, file) in &self.objects {
            let copy = File::from(memfd_create("snapshot", MemfdFlags::CLOEXEC).doing("copy shared memory")?);
            overwrite(&copy, Some(file)).doing("copy shared memory")?;
            saved.bytes += copy.metadata().doing("measure shared memory")?.blocks() * 512;
            saved.copies.insert(*object, copy);
        }
        Ok(saved)
    }

    /// An object that was made after the copies is cleared.
    pub fn restore_objects(&self, saved: &SavedObjects) -> Result<()> {
        for (object, file) in &self.objects {
            overwrite(file, saved.copies.get(object)).doing("copy shared memory")?;
        }
        Ok(())
    }

    /// The box's descriptor for what backs a mapping, passed through `task` if it has none yet.
    pub fn descriptor(&mut self, backing: Backing, task: &mut Stopped, memory: &Memory) -> Result<u64> {
        if let Some(fd) = self.passer.find(&backing) {
            return Ok(fd);
        }
        let file = match backing {
            Backing::Zeros => return Ok(!0),
            Backing::Content(hash) => self.content(hash).map(drop).map(|()| &self.open[&hash])?,
            Backing::Object(object) => self.objects.get(&object).ok_or_else(no_such_object)?,
        };
        self.passer.pass(backing, file, task, memory)
    }
}

/// Makes `file` a copy of `source`, or with none, all zeros.
fn overwrite(file: &File, source: Option<&File>) -> io::Result<()> {
    // Truncating would also drop the pages that processes have copied from it in private.
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, file.metadata()?.len().max(1))?;
    if let Some(source) = source {
        file.set_len(source.metadata()?.len())?;
        let (mut piece, mut offset) = (vec![0; 1 << 16], 0);
        while let Some(start) = next_data(source, offset)? {
            let count = source.read_at(&mut piece, start)?;
            file.write_all_at(&piece[..count], start)?;
            offset = start + count.max(1) as u64;
        }
    }
    Ok(())
}

fn no_such_object() -> cordon_monitor::Error {
    damaged("an event uses a shared object that does not exist")
}
