//! What each descriptor leads to.

use std::path::{Path, PathBuf};

use cordon_abi::nr;
use cordon_log::schema::{Act, Descriptor, Event, Fact, FileKind};
use foldhash::HashMap;
use libc::{O_CREAT, O_EXCL, O_TMPFILE, O_TRUNC, O_WRONLY};

use super::tree::{InodeId, Kind, Origin, Spot};
use super::{Actor, Call, Survey, as_path};
use crate::history::{Change, How, Node, NodeId};

/// A stream's descriptors, kept as the recorder keeps them: it notes one again whenever it may have changed.
pub type Table = HashMap<u32, Open>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Open {
    File(InodeId),
    Channel(NodeId),
    /// By the number of its inode.
    Socket(u64),
}

#[derive(Default)]
pub struct Descriptors {
    /// By device and inode.
    known: HashMap<(u64, u64), Open>,
    /// Files that have no name, by the one that the kernel shows.
    unnamed: HashMap<PathBuf, InodeId>,
    pseudo_terminals: Option<NodeId>,
}

/// The flags and the mode of a call that opens a file by name, or makes one.
fn opening(call: &Call) -> Option<(i32, u32)> {
    let [_, second, third, fourth, ..] = call.args;
    match call.number {
        _ if call.has_failed() => None,
        nr::open => Some((second as i32, third as u32)),
        nr::openat => Some((third as i32, fourth as u32)),
        nr::creat => Some((O_WRONLY | O_CREAT | O_TRUNC, second as u32)),
        nr::memfd_create => Some((O_TMPFILE, 0o777)),
        nr::openat2 => call.event.facts().find_map(|fact| match fact {
            Fact::Descriptor(it) if i64::from(it.number) == call.result => Some((it.flags as i32, it.mode)),
            _ => None,
        }),
        _ => None,
    }
}

/// The name that a file had, if the kernel says that it has none now.
fn former_name(path: &Path) -> Option<&Path> {
    path.as_os_str().as_encoded_bytes().strip_suffix(b" (deleted)").map(as_path)
}

impl Survey<'_> {
    pub(super) fn open(&self, by: Actor, fd: u32) -> Option<Open> {
        self.processes.spaces.get(&by.stream)?.table.get(&fd).copied()
    }

    pub(super) fn open_file(&self, by: Actor, fd: u32) -> Option<InodeId> {
        if let Open::File(id) = self.open(by, fd)? { Some(id) } else { None }
    }

    fn set_open(&mut self, by: Actor, fd: u32, open: Option<Open>) {
        let Some(space) = self.processes.spaces.get_mut(&by.stream) else { return };
        match open {
            Some(open) => space.table.insert(fd, open),
            None => space.table.remove(&fd),
        };
    }

    pub(super) fn learn_descriptors(&mut self, by: Actor, event: &Event, call: Option<&Call>) {
        let is_first = matches!(event.acts().next(), Some(Act::Begin(begin)) if begin.from == 0);
        let mut opened = call.and_then(|call| Some((call, opening(call)?)));
        for fact in event.facts() {
            let Fact::Descriptor(noted) = fact else { continue };
            let identity = (noted.device, noted.inode);
            let open = match (noted.kind(), opened.take_if(|(call, _)| call.result == i64::from(noted.number))) {
                _ if is_first => Some(self.channel(identity, Node::Standard(noted.number))),
                (FileKind::Regular | FileKind::Directory, opened) => self.learn_file(noted, opened).map(Open::File),
                (FileKind::Pipe, _) => Some(self.channel(identity, Node::Pipe)),
                (FileKind::Socket, _) => Some(Open::Socket(noted.inode)),
                (FileKind::Device, opened) => self.learn_device(noted, opened.map(|(call, _)| call)),
                (FileKind::Other, _) => None,
            };
            self.set_open(by, noted.number, open);
        }
        // The agent does not look at a folder that it has opened.
        if let Some((call, (flags, _))) = opened.filter(|(_, (flags, _))| flags & libc::O_DIRECTORY != 0) {
            let spot = self.spots(call, flags & libc::O_NOFOLLOW == 0).pop();
            let folder = spot.map(|spot| Open::File(self.tree.presume(&spot, Kind::Folder)));
            self.set_open(by, call.result as u32, folder);
        }
    }

    fn channel(&mut self, identity: (u64, u64), node: Node) -> Open {
        match self.descriptors.known.get(&identity) {
            Some(known @ Open::Channel(_)) => *known,
            _ => *self.descriptors.known.entry(identity).insert_entry(Open::Channel(self.ledger.add(node))).get(),
        }
    }

    fn learn_device(&mut self, noted: &Descriptor, call: Option<&Call>) -> Option<Open> {
        if let Some(standard @ Open::Channel(_)) = self.descriptors.known.get(&(noted.device, noted.inode)) {
            return Some(*standard);
        }
        let given = call.and_then(|call| call.names().next());
        let path = given.filter(|_| noted.path.is_empty()).unwrap_or(as_path(&noted.path));
        (path.starts_with("/dev/pts") || path == Path::new("/dev/ptmx")).then(|| {
            Open::Channel(
                *self.descriptors.pseudo_terminals.get_or_insert_with(|| self.ledger.add(Node::PseudoTerminals)),
            )
        })
    }

    fn learn_file(&mut self, noted: &Descriptor, opened: Option<(&Call, (i32, u32))>) -> Option<InodeId> {
        let (identity, path) = ((noted.device, noted.inode), as_path(&noted.path));
        let (flags, mode) = opened.map_or((0, 0), |(_, how)| how);
        let kind = if noted.kind() == FileKind::Directory { Kind::Folder } else { Kind::File };
        // The number of an inode is used again as soon as its file is gone, and may change when it is copied up.
        let same = match self.descriptors.known.get(&identity) {
            Some(Open::File(id)) if kind == Kind::File => Some(*id),
            _ => None,
        };
        let live = same.filter(|id| !self.tree[*id].is_gone);
        let creator = opened.map(|(call, _)| call).filter(|_| flags & O_CREAT != 0);
        let given = opened.and_then(|(call, _)| self.spots(call, creator.is_none() || !noted.path.is_empty()).pop());

        let id = match (opened, former_name(path)) {
            (Some((call, _)), former) if flags & O_TMPFILE == O_TMPFILE => {
                let id = self.tree.add_unnamed(Origin::Made, former.unwrap_or(path));
                self.descriptors.unnamed.insert(path.into(), id);
                self.created(call.by, id, mode, Change::Created);
                id
            }
            (_, Some(_)) if creator.is_none() => same.unwrap_or_else(|| self.file_called(path)),
            // The agent gives the name as the program did, which may hide links that the log does not tell of.
            (Some((call, _)), _) if noted.path.is_empty() => match (creator, live) {
                (None, Some(live)) => live,
                (None, None) => self.tree.presume(&given?, kind),
                (Some(_), _) => self.create(call.by, &given?, mode),
            },
            _ => {
                let spot = self.tree.exactly(path);
                match (self.tree.at(&spot).or(live).filter(|_| flags & O_EXCL == 0 || creator.is_none()), creator) {
                    (Some(id), _) => {
                        opened.filter(|_| flags & O_TRUNC != 0).inspect(|(call, _)| self.truncate(call.by, id, 0));
                        id
                    }
                    (None, Some(call)) => self.create(call.by, &spot, mode),
                    (None, None) => self.tree.presume(&spot, kind),
                }
            }
        };
        self.descriptors.known.insert(identity, Open::File(id));
        Some(id)
    }

    fn create(&mut self, by: Actor, spot: &Spot, mode: u32) -> InodeId {
        self.make(by, spot, Kind::File, mode, Change::Created)
    }

    /// The file for which the kernel gives this path.
    pub(super) fn file_called(&mut self, path: &Path) -> InodeId {
        let Some(former) = former_name(path) else {
            let spot = self.tree.exactly(path);
            return self.tree.presume(&spot, Kind::File);
        };
        *self.descriptors.unnamed.entry(path.into()).or_insert_with(|| self.tree.add_unnamed(Origin::Presumed, former))
    }

    /// A file has lost its last name, and may yet be run through a descriptor.
    pub(super) fn lose(&mut self, by: Actor, id: InodeId) {
        let mut shown = self.tree.path(id).into_os_string();
        shown.push(" (deleted)");
        self.descriptors.unnamed.insert(shown.into(), id);
        let node = self.node_of(id);
        self.ledger.flow(by.program, node, How::Delete);
        if let Node::File(file) = &mut self.ledger.history[node] {
            file.is_deleted = true;
        }
    }

    /// A child of vfork shares the stream but not the descriptors, so what it closes is left for its parent to use.
    pub(super) fn follow_descriptors(&mut self, call: &Call) {
        if call.number == nr::close && self.owns_space(call.by) {
            self.set_open(call.by, call.args[0] as u32, None);
        }
    }
}
