//! What the recorder knows of one address space.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use cordon_log::schema::Act;
use cordon_monitor::landmark::survey::PageCopies;
use cordon_monitor::layout::{FileId, Layout, Mapping, pages};
use cordon_monitor::patches::Patches;
use cordon_tracee::{Memory, Tid};

use crate::agent::state::Agent;
use crate::agent::writable::WritableRanges;
use crate::checkpoint::memory::Chunks;
use crate::code::watches::Watches;
use crate::files::descriptors::Descriptors;
use crate::ids::Stream;
use crate::memory::dirty::DirtyTracker;
use crate::memory::pool::ScratchPool;

#[derive(Debug)]
pub struct Space {
    pub stream: Stream,
    /// Its first event is in the log. One that exec has made begins when that syscall ends.
    pub has_begun: bool,
    /// If exec has made it, the stream in which that was called, or 0 for the first of the run.
    pub exec_from: Stream,
    /// Other variants of it run in lockstep.
    pub has_followers: bool,

    pub memory: Memory,
    pub layout: Layout,
    pub heap_end: u64,
    /// What the program believes of `PR_SET_DUMPABLE`.
    pub is_dumpable: bool,
    /// The shared objects that it maps.
    pub objects: BTreeSet<u32>,
    /// Those of them that it may have ceased to map.
    pub loose_objects: BTreeSet<u32>,
    /// It has just unmapped the last of them, and so need no longer take turns with other spaces.
    pub leaves_group: bool,
    /// At least the files that it maps as stored content.
    files: HashSet<FileId>,

    pub descriptors: Descriptors,
    /// The result that the next use of each of these sockets is to have.
    pub owed_errors: HashMap<FileId, i64>,
    pub agent: Agent,
    pub writable: WritableRanges,
    pub patches: Patches,
    pub scratch: ScratchPool,
    pub watches: Watches,
    pub dirty: DirtyTracker,
    pub page_copies: PageCopies,

    /// The checkpoint clock's epoch when it was last saved, or else at its first event.
    pub checkpoint_epoch: Option<u64>,
    pub chunks: Chunks,
}

impl Space {
    fn empty(stream: Stream, tid: Tid) -> Self {
        Self {
            stream,
            has_begun: false,
            exec_from: 0,
            has_followers: false,
            memory: Memory::of(tid),
            layout: Layout::default(),
            heap_end: 0,
            is_dumpable: true,
            objects: BTreeSet::new(),
            loose_objects: BTreeSet::new(),
            leaves_group: false,
            files: HashSet::new(),
            descriptors: Descriptors::default(),
            owed_errors: HashMap::new(),
            agent: Agent::default(),
            writable: WritableRanges::default(),
            patches: Patches::default(),
            scratch: ScratchPool::default(),
            watches: Watches::default(),
            dirty: DirtyTracker::default(),
            page_copies: PageCopies::default(),
            checkpoint_epoch: None,
            chunks: Chunks::default(),
        }
    }

    /// The space that an exec in the stream `from` has given the task `tid`.
    pub fn executed(stream: Stream, tid: Tid, from: Stream) -> Box<Self> {
        Box::new(Self { exec_from: from, ..Self::empty(stream, tid) })
    }

    /// The copy that a fork has given the task `tid`.
    pub fn forked(&self, stream: Stream, tid: Tid) -> Box<Self> {
        Box::new(Self {
            has_begun: true,
            layout: self.layout.clone(),
            heap_end: self.heap_end,
            is_dumpable: self.is_dumpable,
            objects: self.objects.clone(),
            loose_objects: self.loose_objects.clone(),
            files: self.files.clone(),
            descriptors: self.descriptors.clone(),
            agent: self.agent.clone(),
            writable: self.writable.clone(),
            patches: self.patches.clone(),
            scratch: self.scratch.clone(),
            watches: self.watches.clone(),
            ..Self::empty(stream, tid)
        })
    }

    /// Follows an action that is being logged.
    pub fn apply(&mut self, act: &Act) {
        let replaced = match act {
            Act::Map(it) => [pages(it.address, it.length), 0..0],
            Act::Unmap(it) => [pages(it.address, it.length), 0..0],
            Act::Remap(it) => [pages(it.address, it.length), pages(it.new_address, it.new_length)],
            _ => [0..0, 0..0],
        };
        for range in replaced.iter().filter(|_| !self.objects.is_empty()) {
            self.loose_objects.extend(self.layout.within(range).iter().filter_map(Mapping::object));
        }
        let Some(range) = self.layout.apply(act) else { return };
        self.dirty.mappings_changed();
        self.writable.forget(&range, &self.memory);
        self.writable.forget(&replaced[1], &self.memory);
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

    /// Its mappings of a file's stored content.
    pub fn mappings_of(&self, file: FileId) -> Vec<Mapping> {
        if !self.files.contains(&file) {
            return Vec::new();
        }
        self.layout.iter().filter(|mapping| mapping.file == Some(file)).cloned().collect()
    }

    pub fn maps_objects_in(&self, range: &Range<u64>) -> bool {
        !self.objects.is_empty() && self.layout.within(range).iter().any(|mapping| mapping.object().is_some())
    }
}
