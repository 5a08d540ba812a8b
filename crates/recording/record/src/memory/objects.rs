//! The table of shared objects: memory that one address space maps and another, or a syscall, can change.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;

use cordon_monitor::layout::FileId;

use crate::ids::Stream;

/// A fresh segment that has been forgotten is only read without need.
const MOST_FRESH: usize = 1 << 12;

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
    /// Its size as the log has it.
    size: u64,
}

/// Objects are numbered from 1, and forgotten when their last mapper leaves.
#[derive(Debug, Default)]
pub struct Objects {
    all: HashMap<u32, Object>,
    named: HashMap<Key, u32>,
    /// System V segments that have been made and never attached.
    fresh_segments: HashSet<u32>,
    last: u32,
}

impl Objects {
    pub fn create(&mut self, key: Option<Key>, file: Option<File>, size: u64) -> u32 {
        self.last += 1;
        self.all.insert(self.last, Object { key, mappers: BTreeSet::new(), file, size });
        self.named.extend(key.map(|key| (key, self.last)));
        self.last
    }

    pub fn note_fresh_segment(&mut self, id: u32) {
        if self.fresh_segments.len() >= MOST_FRESH {
            self.fresh_segments.clear();
        }
        self.fresh_segments.insert(id);
    }

    /// Whether a segment that is being attached is known to hold only zeros. Reading it would allocate all of it.
    pub fn take_fresh_segment(&mut self, id: u32) -> bool {
        self.fresh_segments.remove(&id)
    }

    pub fn find(&self, key: Key) -> Option<u32> {
        self.named.get(&key).copied()
    }

    pub fn size(&self, object: u32) -> Option<u64> {
        self.all.get(&object).map(|object| object.size)
    }

    pub fn set_size(&mut self, object: u32, size: u64) {
        if let Some(object) = self.all.get_mut(&object) {
            object.size = size;
        }
    }

    pub fn file(&self, object: u32) -> Option<&File> {
        self.all.get(&object)?.file.as_ref()
    }

    pub fn mappers(&self, object: u32) -> Vec<Stream> {
        self.all.get(&object).map_or(Vec::new(), |object| object.mappers.iter().copied().collect())
    }

    pub fn add_mapper(&mut self, object: u32, stream: Stream) {
        self.all.entry(object).or_default().mappers.insert(stream);
    }

    /// Returns whether the stream was the last to map the object, which is then forgotten.
    pub fn remove_mapper(&mut self, object: u32, stream: Stream) -> bool {
        let Some(known) = self.all.get_mut(&object) else { return false };
        known.mappers.remove(&stream);
        let was_last = known.mappers.is_empty();
        if was_last && let Some(key) = self.all.remove(&object).and_then(|object| object.key) {
            self.named.remove(&key);
        }
        was_last
    }
}
