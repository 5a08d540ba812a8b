//! What the listener and the recorder's thread share.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Weak};

use cordon_abi::Args;
use cordon_tracee::Tid;

use crate::files::open_file::OpenFile;

/// A syscall of the agent's that the listener has let go on. It may yet fail, or be interrupted before it begins.
#[derive(Debug)]
pub struct Notice {
    pub number: u32,
    pub args: Args,
    pub change: Change,
}

#[derive(Debug)]
pub enum Change {
    /// No other task is let make this name while the notice is held.
    Creation(Arc<NewName>),
    /// The file's status is that before the change. `list` is the permissions of an access control list.
    Mode { file: OpenFile, list: Option<u32> },
}

/// A name that was free.
#[derive(Debug)]
pub struct NewName {
    pub directory: OpenFile,
    /// As the program gave it, and where its last part starts.
    pub path: Vec<u8>,
    pub start: usize,
}

impl NewName {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.path[self.start..])
    }
}

#[derive(Debug, Default)]
pub struct Board {
    /// The running tasks that share neither memory nor descriptors, so that nobody can change their arguments.
    alone: HashSet<Tid>,
    /// The tasks that are in a syscall which may change what a path leads to.
    naming: HashSet<Tid>,
    /// How many more notices may be posted. Each holds a descriptor.
    room: usize,
    posted: Vec<(Tid, Notice)>,
    reserved: Vec<Weak<NewName>>,
}

impl Board {
    /// Takes a task that is about to run the program's instructions.
    pub fn resuming(&mut self, tid: Tid, is_alone: bool) {
        self.naming.remove(&tid);
        if is_alone {
            self.alone.insert(tid);
        }
    }

    pub fn stopped(&mut self, tid: Tid) {
        self.alone.remove(&tid);
    }

    /// Lets no syscall go on until this task runs again.
    pub fn begin_naming(&mut self, tid: Tid) {
        self.naming.insert(tid);
    }

    pub fn forget(&mut self, tid: Tid) {
        self.alone.remove(&tid);
        self.naming.remove(&tid);
    }

    /// Sets how many notices may be on the board, with those that already are.
    pub fn set_room(&mut self, room: usize) {
        self.room = room.saturating_sub(self.posted.len());
    }

    /// Takes the notices that have been posted since the last time, oldest first.
    pub fn take(&mut self) -> Vec<(Tid, Notice)> {
        std::mem::take(&mut self.posted)
    }

    pub(super) fn is_open_to(&self, tid: Tid) -> bool {
        self.room > 0 && self.naming.is_empty() && self.alone.contains(&tid)
    }

    pub(super) fn is_reserved(&mut self, new: &NewName) -> bool {
        self.reserved.retain(|name| name.strong_count() > 0);
        let mut held = self.reserved.iter().filter_map(Weak::upgrade);
        held.any(|other| other.name() == new.name() && other.directory.status.id == new.directory.status.id)
    }

    pub(super) fn post(&mut self, tid: Tid, notice: Notice) {
        if let Change::Creation(name) = &notice.change {
            self.reserved.push(Arc::downgrade(name));
        }
        self.room -= 1;
        self.posted.push((tid, notice));
    }
}
