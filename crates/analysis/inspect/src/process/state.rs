//! What all the parts of a scan share, and the changes to files that several of them make.

use std::path::{Path, PathBuf};

use cordon_abi::names;
use cordon_base::Result;
use foldhash::HashMap;

use super::builder::HistoryBuilder;
use super::call::{Actor, Call, as_path};
use super::processes::Processes;
use crate::file_tree::{Dentry, InodeId, Kind, Origin, Tree, View};
use crate::history::{Change, File, How, Node, NodeId};
use crate::investigation::WorkMeter;
use crate::layout::Edit;

pub const PERMISSIONS: u32 = 0o7777;

pub struct State<'a> {
    meter: WorkMeter<'a>,
    /// Whether to keep each write and each use of a socket, which a history has no use for.
    pub in_detail: bool,
    pub builder: HistoryBuilder,
    pub processes: Processes,
    pub tree: Tree,
    /// Files that have no name, by the one that the kernel shows.
    pub unnamed: HashMap<PathBuf, InodeId>,
}

impl<'a> State<'a> {
    pub fn new(meter: WorkMeter<'a>, in_detail: bool) -> Self {
        Self {
            meter,
            in_detail,
            builder: HistoryBuilder::default(),
            processes: Processes::default(),
            tree: Tree::default(),
            unnamed: HashMap::default(),
        }
    }

    /// Shows progress, and fails if the scan takes too much memory.
    pub fn check_limits(&mut self) -> Result<()> {
        self.meter.step(self.builder.now.event)
    }

    /// Each name that a call was given, and where that starts from. There are none unless all are known.
    pub fn starts<'c>(&self, call: &Call<'c>) -> Vec<(View, &'c Path)> {
        let Some(view) = self.processes.live.get(&call.by.pid).map(|process| process.view) else { return Vec::new() };
        let (wanted, mut given) =
            (Vec::from_iter(names(call.number, &call.args)), Vec::from_iter(call.names().take(2)));
        let starts = wanted.iter().rev().map(|wanted| {
            // Only the first name can be empty, and then it means its descriptor.
            let name = given.pop().unwrap_or(Path::new(""));
            let (directory, name) = match through_descriptor(name) {
                Some((fd, rest)) => (Some(fd), rest),
                None => (wanted.directory.filter(|_| name.is_relative()), name),
            };
            let directory = directory.map_or(Some(view.directory), |fd| self.processes.open_file(call.by, fd))?;
            Some((View { directory, ..view }, name))
        });
        let mut starts: Vec<_> = starts.collect::<Option<_>>().unwrap_or_default();
        starts.reverse();
        starts
    }

    /// Where the names that a call was given lead. `follows` is for a link at the end of the first.
    pub fn dentries(&mut self, call: &Call, follows: bool) -> Vec<Dentry> {
        let starts = self.starts(call).into_iter().enumerate();
        let dentries =
            Vec::from_iter(starts.map(|(index, (view, name))| self.tree.resolve(view, name, follows && index == 0)));
        // Whoever made or moved a link has had a say in which file this is.
        for link in std::mem::take(&mut self.tree.followed) {
            if let Some(node) = self.tree[link].node {
                self.builder.flow(node, call.by.program, How::Follow);
            }
        }
        dentries
    }

    /// The node for a file's present content.
    pub fn node_of(&mut self, id: InodeId) -> NodeId {
        self.tree[id].node.unwrap_or_else(|| self.renew(id, self.tree[id].origin != Origin::Made))
    }

    pub fn renew(&mut self, id: InodeId, is_from_host: bool) -> NodeId {
        let names = vec![(if is_from_host { 0 } else { self.builder.now.event }, self.tree.path(id))];
        let node = self.builder.add(Node::File(File { names, is_from_host, is_deleted: false }));
        *self.tree[id].node.insert(node)
    }

    pub fn make(&mut self, by: Actor, dentry: &Dentry, kind: Kind, mode: u32, change: Change) -> InodeId {
        let id = self.tree.add(kind, Origin::Made);
        self.tree.attach(dentry, id);
        self.created(by, id, mode, change);
        id
    }

    pub fn created(&mut self, by: Actor, id: InodeId, mode: u32, change: Change) {
        let umask = self.processes.live.get(&by.pid).map_or(0, |process| process.umask);
        self.tree[id].mode = Some(mode & PERMISSIONS & !umask);
        self.change(by, id, How::Create, change, 0);
    }

    /// Enters a change to what a file holds.
    pub fn change(&mut self, by: Actor, id: InodeId, how: How, change: Change, bytes: u64) {
        let node = self.node_of(id);
        (self.tree[id].changed, self.tree[id].is_blank) = (Some(self.builder.now.time), how == How::Create);
        self.builder.flow(by.program, node, how);
        self.builder.enter_write(by.program, node, change, bytes, || self.tree.path(id));
    }

    pub fn truncate(&mut self, by: Actor, id: InodeId, size: u64) {
        if size == 0 && self.tree[id].is_blank {
            return;
        }
        self.edit(id, Edit::Resize(size));
        if size > 0 {
            return self.change(by, id, How::Truncate, Change::Written, 0);
        }
        self.renew(id, false);
        self.change(by, id, How::Truncate, Change::Emptied, 0);
    }

    pub fn edit(&mut self, id: InodeId, edit: Edit) {
        let edits = &mut self.tree[id].edits;
        if edit == Edit::Resize(0) {
            edits.clear();
        }
        if self.in_detail && (edit != Edit::Seek || edits.last().is_some_and(|last| *last != edit)) {
            edits.push(edit);
        }
    }

    /// The file for which the kernel gives this path.
    pub fn file_called(&mut self, path: &Path) -> InodeId {
        let Some(former) = former_name(path) else {
            let dentry = self.tree.exactly(path);
            return self.tree.presume(&dentry, Kind::File);
        };
        *self.unnamed.entry(path.into()).or_insert_with(|| self.tree.add_unnamed(Origin::Presumed, former))
    }

    /// A file has lost its last name, and may yet be run through a descriptor.
    pub fn lose(&mut self, by: Actor, id: InodeId) {
        let mut shown = self.tree.path(id).into_os_string();
        shown.push(" (deleted)");
        self.unnamed.insert(shown.into(), id);
        let node = self.node_of(id);
        self.builder.flow(by.program, node, How::Delete);
        if let Node::File(file) = &mut self.builder.history[node] {
            file.is_deleted = true;
        }
    }
}

/// The name that a file had, if the kernel says that it has none now.
pub fn former_name(path: &Path) -> Option<&Path> {
    path.as_os_str().as_encoded_bytes().strip_suffix(b" (deleted)").map(as_path)
}

/// Splits a name such as `/proc/self/fd/3/a` into the descriptor and the rest.
fn through_descriptor(name: &Path) -> Option<(u32, &Path)> {
    let directories = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
    let mut parts = directories.iter().find_map(|directory| name.strip_prefix(directory).ok())?.components();
    Some((parts.next()?.as_os_str().to_str()?.parse().ok()?, parts.as_path()))
}
