//! What the recorder knows of one address space.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use cordon_log::schema::Act;
use cordon_tracee::{DirtyPages, Memory, Tid};

use super::Stream;
use super::agent::Link;
use super::checkpoint::Saved;
use super::descriptors::Known;
use super::generated::Watches;
use super::scratch::Pool;
use cordon_lockstep::troupe::Troupe;
use cordon_monitor::landmark::survey::Copies;
use cordon_monitor::layout::{FileId, Layout, Mapping};
use cordon_monitor::patches::Patches;

#[derive(Debug)]
pub struct Space {
    pub stream: Stream,
    /// Its first event is in the log.
    pub begun: bool,
    pub memory: Memory,
    pub layout: Layout,
    pub heap_end: u64,
    pub dumpable: bool,
    /// The shared objects that it maps.
    pub objects: BTreeSet<u32>,
    /// It has just unmapped the last of them.
    pub leaves_group: bool,
    /// At least the files that it maps as stored content.
    pub files: HashSet<FileId>,
    pub descriptors: HashMap<u32, Known>,
    pub agent: Link,
    pub patches: Patches,
    /// In lockstep, the other variants of it.
    pub troupe: Option<Box<Troupe>>,
    pub scratch: Pool,
    pub watches: Watches,

    /// Made at the first landmark.
    pub dirty: Option<DirtyPages>,
    /// The mappings have changed since the tracker last saw them.
    pub remapped: bool,
    pub copies: Copies,
    pub saved: Saved,
}

impl Space {
    pub fn new(stream: Stream, tid: Tid) -> Box<Self> {
        Box::new(Self {
            stream,
            begun: false,
            memory: Memory::of(tid),
            layout: Layout::default(),
            heap_end: 0,
            dumpable: true,
            objects: BTreeSet::new(),
            leaves_group: false,
            files: HashSet::new(),
            descriptors: HashMap::new(),
            agent: Link::default(),
            patches: Patches::default(),
            troupe: None,
            scratch: Pool::default(),
            watches: Watches::default(),
            dirty: None,
            remapped: true,
            copies: Copies::default(),
            saved: Saved::default(),
        })
    }

    pub fn forked(&self, stream: Stream, tid: Tid) -> Box<Self> {
        Box::new(Self {
            begun: true,
            layout: self.layout.clone(),
            heap_end: self.heap_end,
            dumpable: self.dumpable,
            objects: self.objects.clone(),
            files: self.files.clone(),
            descriptors: self.descriptors.clone(),
            agent: self.agent.clone(),
            patches: self.patches.clone(),
            scratch: self.scratch.clone(),
            watches: self.watches.clone(),
            ..*Self::new(stream, tid)
        })
    }

    /// Follows an action that is being logged.
    pub fn apply(&mut self, act: &Act) {
        let Some(range) = self.layout.apply(act) else { return };
        self.remapped = true;
        if !matches!(act, Act::Protect(_)) {
            self.patches.forget(range);
        }
    }

    /// Notes that the mapping at `address` has this file's content.
    pub fn name_file(&mut self, address: u64, file: FileId) {
        self.layout.name_file(address, file);
        if self.files.insert(file) && self.files.len().is_multiple_of(256) {
            self.files = self.layout.iter().filter_map(|mapping| mapping.file).collect();
        }
    }

    /// Makes sure of a tracker for a task that can no longer make the calls to set one up.
    pub fn track_without_calls(&mut self) {
        self.dirty.get_or_insert_with(DirtyPages::without_marks);
    }

    pub fn mappings_of(&self, file: FileId) -> Vec<Mapping> {
        let mappings = self.files.contains(&file).then(|| self.layout.iter()).into_iter().flatten();
        mappings.filter(|mapping| mapping.file == Some(file)).cloned().collect()
    }

    pub fn maps_objects_in(&self, range: &Range<u64>) -> bool {
        !self.objects.is_empty() && self.layout.within(range).iter().any(|mapping| mapping.object().is_some())
    }
}
