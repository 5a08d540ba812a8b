//! Shared objects: memory that one address space maps and another, or a system call, can change.
//!
//! Replay makes a real shared file of each. All who map one, and all who write to its file, are one group, and writes to
//! the file are logged. A mapped file that nobody changes is not an object but stored content, and joins no one; it
//! becomes an object if that changes.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;

use cordon_abi::PAGE;
use cordon_log::schema::{Act, Amend, Data, Event, Map, Resize};
use cordon_tracee::Doing;
use rustix::fs::{SeekFrom, seek};

use super::Stream;
use super::calls::Verdict;
use super::descriptors::{Open, read_at};
use super::space::Space;
use super::step::{Next, Step};
use cordon_lockstep::copies::Copies;
use cordon_monitor::Result;
use cordon_monitor::holes::next_data;
use cordon_monitor::layout::{FileId, Mapping};

/// An object's content is logged in pieces of at most this size.
const PIECE: u64 = 1 << 20;

/// How a program names an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    File(FileId),
    /// The id of a System V segment.
    Segment(u32),
}

#[derive(Debug, Default)]
struct Object {
    key: Option<Key>,
    mappers: BTreeSet<Stream>,
    /// The recorder's own descriptor for the file.
    file: Option<File>,
    size: u64,
    copies: Copies,
}

#[derive(Debug, Default)]
pub struct Objects {
    all: HashMap<u32, Object>,
    named: HashMap<Key, u32>,
    last: u32,
}

impl Objects {
    pub fn find(&self, key: Key) -> Option<u32> {
        self.named.get(&key).copied()
    }

    /// Its size, and its file if it has one.
    pub fn describe(&self, object: u32) -> Option<(u64, Option<&File>)> {
        self.all.get(&object).map(|object| (object.size, object.file.as_ref()))
    }

    pub fn copies(&self, object: u32) -> Option<&Copies> {
        self.all.get(&object).map(|object| &object.copies)
    }

    fn mappers(&self, object: u32) -> Vec<Stream> {
        self.all.get(&object).into_iter().flat_map(|object| object.mappers.iter().copied()).collect()
    }

    pub fn share(&mut self, objects: &BTreeSet<u32>, with: Stream) {
        for object in objects {
            self.all.entry(*object).or_default().mappers.insert(with);
        }
    }

    /// Returns whether the stream was the last to map the object, which is then forgotten.
    pub fn leave(&mut self, object: u32, stream: Stream) -> bool {
        let Some(known) = self.all.get_mut(&object) else { return false };
        known.mappers.remove(&stream);
        let was_last = known.mappers.is_empty();
        if was_last && let Some(key) = self.all.remove(&object).and_then(|object| object.key) {
            self.named.remove(&key);
        }
        was_last
    }
}

impl Step<'_, '_> {
    /// Whether changing a file would change anyone's memory.
    pub fn is_mapped(&self, file: FileId) -> bool {
        self.run.objects.find(Key::File(file)).is_some() || !self.frozen_mappers(file).is_empty()
    }

    fn spaces(&self) -> impl Iterator<Item = &Space> {
        self.run.spaces.values().map(AsRef::as_ref).chain([&*self.space])
    }

    /// The address spaces that map a file as stored content.
    fn frozen_mappers(&self, file: FileId) -> Vec<Stream> {
        self.spaces().filter(|space| !space.mappings_of(file).is_empty()).map(|space| space.stream).collect()
    }

    fn join(&mut self, streams: impl IntoIterator<Item = Stream>) -> bool {
        streams.into_iter().filter(|stream| self.run.turns.merge(self.task.stream, *stream)).count() > 0
    }

    /// At the start of a call: brings all who map a file into the task's group. If any was outside it, the task backs
    /// off until they have stopped.
    pub fn join_sharers(&mut self, file: FileId) -> Verdict {
        let sharers = match self.run.objects.find(Key::File(file)) {
            Some(object) => self.run.objects.mappers(object),
            None => self.frozen_mappers(file),
        };
        if !self.join(sharers) && self.group().holders.len() == 1 {
            return Verdict::Go;
        }
        self.back_off();
        Verdict::Later(Next::Yield)
    }

    /// Counts the address space among an object's mappers, and joins the others. If one of them is running, the task
    /// gives way before it runs again.
    pub fn hold_object(&mut self, object: u32) {
        self.join(self.run.objects.mappers(object));
        self.space.objects.insert(object);
        self.run.objects.share(&[object].into(), self.task.stream);
    }

    pub fn map_object(&mut self, map: Map, object: u32) {
        self.hold_object(object);
        self.act(Act::Map(Map { object, ..map }));
    }

    pub fn share_zeros(&mut self, key: Option<Key>, size: u64) -> Result<u32> {
        let copies = Copies::new(self.space.troupe.as_ref().map_or(0, |troupe| troupe.followers.len()), size)?;
        let objects = &mut self.run.objects;
        objects.last += 1;
        objects.all.insert(objects.last, Object { key, size, copies, ..Object::default() });
        objects.named.extend(key.map(|key| (key, objects.last)));
        self.event.act(Act::Resize(Resize { object: objects.last, size }));
        Ok(objects.last)
    }

    /// The object for a System V segment that has just been attached at `range`.
    pub fn share_segment(&mut self, id: u32, range: Range<u64>) -> Result<u32> {
        let object = self.share_zeros(Some(Key::Segment(id)), range.end - range.start)?;
        for start in range.clone().step_by(PIECE as usize) {
            let bytes = self.space.memory.bytes(start, PIECE.min(range.end - start));
            if bytes.iter().any(|byte| *byte != 0) {
                self.run.objects.all[&object].copies.write(start - range.start, &bytes)?;
                self.event.act(Act::Amend(Amend { object, offset: start - range.start, data: shareable(bytes) }));
            }
        }
        Ok(object)
    }

    /// The object for a file. Whoever maps the file must be in the task's group by now.
    pub fn share_file(&mut self, open: &Open) -> Result<u32> {
        let id = open.status.id;
        if let Some(object) = self.run.objects.find(Key::File(id)) {
            return Ok(object);
        }
        let file = open.reopen()?;
        let object = self.share_zeros(Some(Key::File(id)), 0)?;
        self.run.contents.distrust(id);
        self.run.objects.all.entry(object).or_default().file = Some(file);
        self.log_object(object, 0..u64::MAX)?;

        // The others' events must follow the one that makes the object.
        self.commit();
        for stream in self.frozen_mappers(id) {
            let tid = self.run.turns.of(stream).members.iter().find(|it| it.stream == stream).map(|it| it.tid);
            let task = tid.and_then(|tid| self.run.tasks.get(&tid)).map_or(&*self.task, AsRef::as_ref);
            let mut event = Event { stream, task: task.id, ..Event::default() };
            let space = self.run.spaces.get_mut(&stream).map_or(&mut *self.space, AsMut::as_mut);
            space.memory.through = task.tid;
            for mapping in space.mappings_of(id) {
                for act in thaw(&mapping, object, space, open)? {
                    space.apply(&act);
                    event.act(act);
                }
            }
            space.objects.insert(object);
            self.run.objects.share(&[object].into(), stream);
            self.run.log(event);
        }
        self.space.memory.through = self.task.tid;
        Ok(object)
    }

    /// Logs the size of an object's file, and what is in a range of it, holes aside.
    pub fn log_object(&mut self, object: u32, range: Range<u64>) -> Result<()> {
        let Some(Object { file: Some(file), size, copies, .. }) = self.run.objects.all.get_mut(&object) else {
            return Ok(());
        };
        let now = file.metadata().doing("look at a mapped file")?.len();
        if std::mem::replace(size, now) != now {
            copies.resize(now)?;
            self.event.act(Act::Resize(Resize { object, size: now }));
        }
        let (mut offset, end) = (range.start, range.end.min(now));
        while let Some(start) = next_data(file, offset).doing("read a mapped file")?.filter(|start| *start < end) {
            offset = seek(&*file, SeekFrom::Hole(start)).unwrap_or(end).min(end).min(start + PIECE).max(start + 1);
            let bytes = read_at(file, start, offset - start)?;
            copies.write(start, &bytes)?;
            // Stored at once, so that a large file does not pile up in memory.
            let is_large = bytes.len() as u64 >= 16 * PAGE;
            let data = if is_large { self.run.contents.put(&bytes)?.whole() } else { bytes.into() };
            self.event.act(Act::Amend(Amend { object, offset: start, data }));
        }
        Ok(())
    }

    /// Logs all of an object anew, after a call that moved or dropped parts of its file.
    pub fn relog_object(&mut self, object: u32, from: u64) -> Result<()> {
        if let Some(known) = self.run.objects.all.get_mut(&object).filter(|known| known.size > from) {
            known.size = from;
            known.copies.resize(from)?;
            self.event.act(Act::Resize(Resize { object, size: from }));
        }
        self.log_object(object, from..u64::MAX)
    }

    /// Lets go of the objects that are no longer mapped, and with the last of them, of the group.
    pub fn leave_unmapped_objects(&mut self) {
        let stream = self.task.stream;
        let mapped = self.space.layout.iter().filter_map(Mapping::object).collect();
        for object in std::mem::replace(&mut self.space.objects, mapped).difference(&self.space.objects) {
            if self.run.objects.leave(*object, stream) {
                self.event.act(Act::Release(*object));
            }
        }
        self.space.leaves_group = self.space.objects.is_empty();
    }
}

fn shareable(bytes: Vec<u8>) -> Data {
    Data { shareable: true, ..bytes.into() }
}

/// The actions that turn a mapping of stored content into one of the file's object, keeping the pages that are its own.
fn thaw(mapping: &Mapping, object: u32, space: &Space, file: &Open) -> Result<Vec<Act>> {
    let Mapping { range, protection, shared, offset, .. } = mapping.clone();
    let (address, length, path) = (range.start, range.end - range.start, file.path());
    let mut acts = vec![Act::Map(Map {
        address,
        length,
        protection: protection as u32,
        shared,
        object,
        offset,
        path,
        ..Map::default()
    })];
    let file = file.reopen()?;
    for page in range.step_by(PAGE as usize).filter(|_| !shared) {
        let own = space.memory.code(page, PAGE as usize);
        let mut theirs = read_at(&file, offset + (page - address), PAGE)?;
        theirs.resize(own.len(), 0);
        acts.extend((own != theirs).then(|| Act::write(page, own)));
    }
    Ok(acts)
}
