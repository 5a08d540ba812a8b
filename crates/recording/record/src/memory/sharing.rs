//! Making shared objects, and logging what is in them.
//!
//! Replay makes a real shared file of each. All who map one, and all who write to its file, are one group, and writes
//! to the file are logged. A mapped file that nobody changes is not an object but stored content, and joins no one; it
//! becomes an object if that changes.

use std::fs::File;
use std::ops::Range;

use cordon_abi::PAGE;
use cordon_log::schema::{Act, Amend, Data, Event, Map, Resize};
use cordon_monitor::Result;
use cordon_monitor::holes::next_data;
use cordon_monitor::layout::{FileId, Mapping};
use cordon_tracee::{Doing, Memory, private_pages};
use rustix::fs::{SeekFrom, seek};

use super::objects::{Key, Objects};
use crate::current::Current;
use crate::files::contents::Contents;
use crate::files::open_file::{OpenFile, read_at};
use crate::ids::Stream;
use crate::journal::Journal;
use crate::lockstep::{Lockstep, ObjectChange};
use crate::next::{Next, Verdict};
use crate::schedule::scheduler::Scheduler;
use crate::spaces::Spaces;

/// An object's content is logged in pieces of at most this size.
const PIECE: u64 = 1 << 20;

/// What it takes to share memory. That merges groups, and may remap a file in other address spaces and log that for
/// them.
pub struct Sharing<'a> {
    pub objects: &'a mut Objects,
    pub contents: &'a mut Contents,
    pub spaces: &'a mut Spaces,
    pub scheduler: &'a mut Scheduler,
    pub journal: &'a mut Journal,
    pub lockstep: &'a mut dyn Lockstep,
}

impl Sharing<'_> {
    /// Whether changing a file would change anyone's memory.
    pub fn is_mapped(&self, current: &Current, file: FileId) -> bool {
        self.objects.find(Key::File(file)).is_some() || !self.content_mappers(current, file).is_empty()
    }

    /// The address spaces that map a file as stored content.
    fn content_mappers(&self, current: &Current, file: FileId) -> Vec<Stream> {
        let mappers = self.spaces.iter_with(current.space).filter(|space| !space.mappings_of(file).is_empty());
        mappers.map(|space| space.stream).collect()
    }

    /// Merges the groups of `others` into that of `stream`, and returns whether any was outside it.
    fn merge_groups(&mut self, stream: Stream, others: Vec<Stream>) -> bool {
        let mut has_grown = false;
        for other in others {
            has_grown |= self.scheduler.merge(stream, other);
        }
        has_grown
    }

    /// At a syscall's entry, brings all who map a file into the task's group. If any may be running, the task gives
    /// way, and makes the syscall again when they have stopped.
    pub fn join_mappers(&mut self, current: &mut Current, file: FileId) -> Verdict {
        let mappers = match self.objects.find(Key::File(file)) {
            Some(object) => self.objects.mappers(object),
            None => self.content_mappers(current, file),
        };
        let stream = current.stream();
        if !self.merge_groups(stream, mappers) && self.scheduler.group(stream).holders().len() == 1 {
            return Verdict::Allow;
        }
        current.rewind_syscall();
        Verdict::Cancelled(Next::Yield)
    }

    /// Counts the address space among an object's mappers, and joins the others. If one of them is running, the task
    /// gives way before it runs again.
    pub fn hold(&mut self, current: &mut Current, object: u32) {
        self.merge_groups(current.stream(), self.objects.mappers(object));
        current.space.objects.insert(object);
        current.space.loose_objects.insert(object);
        self.objects.add_mapper(object, current.stream());
    }

    /// Logs a mapping of an object.
    pub fn map(&mut self, current: &mut Current, map: Map, object: u32) {
        self.hold(current, object);
        current.log_mapping(Act::Map(Map { object, ..map }));
    }

    /// Makes an object that holds `size` zeros.
    pub fn create(&mut self, current: &mut Current, key: Option<Key>, file: Option<File>, size: u64) -> Result<u32> {
        let object = self.objects.create(key, file, size);
        self.lockstep.object_changed(object, ObjectChange::Resized(size))?;
        current.event.act(Act::Resize(Resize { object, size }));
        Ok(object)
    }

    /// Makes the object for a System V segment that has just been attached at `range`.
    pub fn share_segment(&mut self, current: &mut Current, id: u32, range: Range<u64>) -> Result<u32> {
        let object = self.create(current, Some(Key::Segment(id)), None, range.end - range.start)?;
        if self.objects.take_fresh_segment(id) {
            return Ok(object);
        }
        for start in range.clone().step_by(PIECE as usize) {
            self.contents.check_wanted()?;
            let bytes = current.space.memory.bytes(start, PIECE.min(range.end - start));
            if bytes.iter().any(|byte| *byte != 0) {
                let offset = start - range.start;
                self.lockstep.object_changed(object, ObjectChange::Written { offset, bytes: &bytes })?;
                current.event.act(Act::Amend(Amend { object, offset, data: Data { shareable: true, ..bytes.into() } }));
            }
        }
        Ok(object)
    }

    /// Finds or makes the object for a file. Whoever maps the file must have [joined](Self::join_mappers) the task's
    /// group.
    pub fn share_file(&mut self, current: &mut Current, file: &OpenFile) -> Result<u32> {
        let id = file.status.id;
        if let Some(object) = self.objects.find(Key::File(id)) {
            return Ok(object);
        }
        let object = self.create(current, Some(Key::File(id)), Some(file.reopen()?), 0)?;
        self.contents.distrust(id);
        self.log_file(current, object, 0..u64::MAX)?;

        // The others' events must follow the one that makes the object.
        current.commit(self.journal, self.scheduler);
        for stream in self.content_mappers(current, id) {
            let task = self.scheduler.group(stream).members_in(stream).next().expect("a space has a task");
            let space = self.spaces.get_mut_with(current.space, stream).expect("it maps the file");
            space.memory.through = task.tid;
            let mut event = Event { stream, task: task.inner_tid, ..Event::default() };
            for mapping in space.mappings_of(id) {
                for act in remap_as_object(&mapping, object, &space.memory, file)? {
                    space.apply(&act);
                    event.act(act);
                }
            }
            space.objects.insert(object);
            self.objects.add_mapper(object, stream);
            self.journal.log(event, self.scheduler);
        }
        current.space.memory.through = current.tid();
        Ok(object)
    }

    fn resize(&mut self, current: &mut Current, object: u32, size: u64) -> Result<()> {
        self.objects.set_size(object, size);
        self.lockstep.object_changed(object, ObjectChange::Resized(size))?;
        current.event.act(Act::Resize(Resize { object, size }));
        Ok(())
    }

    /// Logs the size of an object's file, and what is in a range of it, holes aside.
    pub fn log_file(&mut self, current: &mut Current, object: u32, range: Range<u64>) -> Result<()> {
        let Some(file) = self.objects.file(object) else { return Ok(()) };
        let size = file.metadata().doing("look at a mapped file")?.len();
        let old = self.objects.size(object).unwrap_or(0);
        if old != size {
            self.resize(current, object, size)?;
        }
        if old < size && !old.is_multiple_of(PAGE) {
            self.log_growth(current, object, old..size)?;
        }
        self.log_data(current, object, range.start..range.end.min(size))
    }

    /// A program can store between the end of a file and the end of that page. Some file systems keep that as the file
    /// grows, and others clear it.
    fn log_growth(&mut self, current: &mut Current, object: u32, added: Range<u64>) -> Result<()> {
        let page_end = added.start.next_multiple_of(PAGE);
        if let Some(file) = self.objects.file(object) {
            let bytes = read_at(file, added.start, added.end.min(page_end) - added.start)?;
            self.amend(current, object, added.start, bytes)?;
        }
        let is_stored_to = |it: &&Mapping| it.object() == Some(object) && it.shared && it.allows(libc::PROT_WRITE);
        let mappings = current.space.layout.iter().take_while(|_| added.end < page_end);
        let address = mappings.filter(is_stored_to).find_map(|it| it.address_of(added.end));
        if let Some(address) = address {
            current.log_memory(address, page_end - added.end);
        }
        Ok(())
    }

    /// Logs what earlier stores have left past the end of an object's file, if the new mapping at `address` shows that.
    pub fn log_overhang(&self, current: &mut Current, object: u32, address: u64) {
        let mapping = current.space.layout.at(address).filter(|it| it.shared && it.allows(libc::PROT_WRITE));
        let Some(end) = mapping.zip(self.objects.size(object)).and_then(|(it, size)| it.address_of(size)) else {
            return;
        };
        let bytes = current.space.memory.bytes(end, end.next_multiple_of(PAGE) - end);
        if bytes.iter().any(|byte| *byte != 0) {
            current.event.act(Act::write(end, bytes));
        }
    }

    fn amend(&mut self, current: &mut Current, object: u32, offset: u64, bytes: Vec<u8>) -> Result<()> {
        self.lockstep.object_changed(object, ObjectChange::Written { offset, bytes: &bytes })?;
        // A large piece is stored at once, so that a large file does not pile up in memory.
        let is_large = bytes.len() as u64 >= 16 * PAGE;
        let data = if is_large { self.contents.put(&bytes)?.whole() } else { bytes.into() };
        current.event.act(Act::Amend(Amend { object, offset, data }));
        Ok(())
    }

    fn log_data(&mut self, current: &mut Current, object: u32, range: Range<u64>) -> Result<()> {
        let Range { start: mut offset, end } = range;
        while let Some(file) = self.objects.file(object)
            && let Some(start) = next_data(file, offset).doing("read a mapped file")?.filter(|start| *start < end)
        {
            self.contents.check_wanted()?;
            // If the next hole cannot be found, logging it as data only costs room.
            offset = seek(file, SeekFrom::Hole(start)).unwrap_or(end).min(end).min(start + PIECE).max(start + 1);
            self.amend(current, object, start, read_at(file, start, offset - start)?)?;
        }
        Ok(())
    }

    /// Logs all of an object from the offset `from`, after a syscall that moved or dropped parts of its file.
    pub fn log_file_again(&mut self, current: &mut Current, object: u32, from: u64) -> Result<()> {
        if self.objects.size(object).is_some_and(|size| size > from) {
            self.resize(current, object, from)?;
        }
        self.log_file(current, object, from..u64::MAX)
    }

    /// Lets go of the objects that are no longer mapped, and with the last of them, of the group.
    pub fn release_unmapped(&mut self, current: &mut Current) {
        let space = &mut *current.space;
        for object in std::mem::take(&mut space.loose_objects) {
            let is_unmapped = !space.layout.maps_object(object) && space.objects.remove(&object);
            if is_unmapped && self.objects.remove_mapper(object, space.stream) {
                self.lockstep.object_released(object);
                current.event.act(Act::Release(object));
            }
        }
        space.leaves_group = space.objects.is_empty();
    }
}

/// The actions that turn a mapping of stored content into one of the file's object, keeping the pages that are its own.
fn remap_as_object(mapping: &Mapping, object: u32, memory: &Memory, file: &OpenFile) -> Result<Vec<Act>> {
    let Mapping { range, protection, shared, offset, .. } = mapping.clone();
    let mut acts = vec![Act::Map(Map {
        address: range.start,
        length: range.end - range.start,
        protection: protection as u32,
        shared,
        object,
        offset,
        path: file.path(),
        ..Map::default()
    })];
    if shared {
        return Ok(acts);
    }
    let file = file.reopen()?;
    let copied = private_pages(memory.through)?.into_iter().map(|it| it.start.max(range.start)..it.end.min(range.end));
    for page in copied.flat_map(|pages| pages.step_by(PAGE as usize)) {
        let own = memory.code(page, PAGE as usize);
        let mut stored = read_at(&file, offset + (page - range.start), PAGE)?;
        stored.resize(own.len(), 0);
        if own != stored {
            acts.push(Act::write(page, own));
        }
    }
    Ok(acts)
}
