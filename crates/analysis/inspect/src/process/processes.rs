//! The tasks, processes and address spaces that are alive, with their descriptors and shared mappings.

use std::ops::Range;

use cordon_abi::Args;
use foldhash::HashMap;

use super::builder::HistoryBuilder;
use super::call::Actor;
use crate::file_tree::{InodeId, View};
use crate::history::{How, NodeId};

#[derive(Default)]
pub struct Processes {
    pub tasks: HashMap<u32, Task>,
    pub live: HashMap<u32, Process>,
    pub spaces: HashMap<u32, Space>,
}

pub struct Task {
    pub stream: u32,
    pub pid: u32,
    /// The number of its latest event.
    pub latest: u64,
    /// The call that it is in, and its last event before that.
    pub call: Option<(u32, Args, u64)>,
}

pub struct Process {
    pub program: NodeId,
    /// Since its fork it has done nothing that a shell would not do to prepare for exec.
    pub is_fresh: bool,
    pub tasks: u32,
    pub view: View,
    pub umask: u32,
    /// Its descriptors, from the end of one stream to the start of the next.
    pub carried: Table,
    /// The signals that it has had, each with its sender. Only the first of each is entered.
    pub signals: Vec<(i32, Option<u32>)>,
}

/// What the tasks of a stream share.
#[derive(Default)]
pub struct Space {
    pub tasks: u32,
    /// The process whose descriptors these are.
    pub owner: u32,
    pub table: Table,
    pub mappings: Vec<Mapping>,
}

impl Process {
    pub fn new(program: NodeId, view: View, umask: u32) -> Self {
        Self { program, is_fresh: true, tasks: 0, view, umask, carried: Table::default(), signals: Vec::new() }
    }
}

/// A stream's descriptors, kept as the recorder keeps them: it notes one again whenever it may have changed.
pub type Table = HashMap<u32, Open>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Open {
    File(InodeId),
    Channel(NodeId),
    /// By the number of its inode.
    Socket(u64),
}

/// A shared mapping.
#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub object: u32,
    pub file: Option<InodeId>,
    pub node: NodeId,
    pub is_writable: bool,
    pub flows: Vec<usize>,
}

impl Mapping {
    /// The same mapping in a program's address space.
    pub fn joined_by(self, program: NodeId, builder: &mut HistoryBuilder) -> Self {
        let mut flows = vec![builder.lasting_flow(self.node, program, How::Read)];
        flows.extend(self.is_writable.then(|| builder.lasting_flow(program, self.node, How::Write)));
        Self { flows, ..self }
    }

    pub fn end(self, builder: &mut HistoryBuilder) {
        for flow in self.flows {
            builder.end_flow(flow);
        }
    }
}

impl Processes {
    pub fn open(&self, by: Actor, fd: u32) -> Option<Open> {
        self.spaces.get(&by.stream)?.table.get(&fd).copied()
    }

    pub fn open_file(&self, by: Actor, fd: u32) -> Option<InodeId> {
        if let Open::File(id) = self.open(by, fd)? { Some(id) } else { None }
    }

    pub fn set_open(&mut self, by: Actor, fd: u32, open: Option<Open>) {
        let Some(space) = self.spaces.get_mut(&by.stream) else { return };
        match open {
            Some(open) => space.table.insert(fd, open),
            None => space.table.remove(&fd),
        };
    }

    pub fn owns_space(&self, by: Actor) -> bool {
        self.spaces.get(&by.stream).is_some_and(|space| space.owner == by.pid)
    }

    pub fn mark_busy(&mut self, by: Actor) {
        if let Some(process) = self.live.get_mut(&by.pid) {
            process.is_fresh = false;
        }
    }

    pub fn change_root(&mut self, by: Actor, root: InodeId) {
        if let Some(process) = self.live.get_mut(&by.pid) {
            process.view.root = root;
        }
    }

    pub fn set_umask(&mut self, by: Actor, umask: u32) {
        if let Some(process) = self.live.get_mut(&by.pid) {
            process.umask = umask & 0o777;
        }
    }

    pub fn add_task(&mut self, task: u32, pid: u32, stream: u32, event: u64) {
        self.tasks.insert(task, Task { stream, pid, latest: event, call: None });
        self.spaces.entry(stream).or_default().tasks += 1;
        if let Some(process) = self.live.get_mut(&pid) {
            process.tasks += 1;
        }
    }
}
