//! What each descriptor leads to.

use std::path::Path;

use cordon_abi::nr;
use cordon_log::schema::{Act, Descriptor, Event, Fact, FileKind};
use foldhash::HashMap;
use libc::{O_CREAT, O_EXCL, O_TMPFILE, O_TRUNC, O_WRONLY};

use super::call::{Actor, Call, as_path};
use super::processes::Open;
use super::state::{State, former_name};
use crate::file_tree::{Dentry, InodeId, Kind, Origin};
use crate::history::{Change, Node, NodeId};

#[derive(Default)]
pub struct Descriptors {
    /// By device and inode.
    known: HashMap<(u64, u64), Open>,
    pseudo_terminals: Option<NodeId>,
}

/// The flags and the mode of a call that opens a file by name, or makes one.
pub fn opening(call: &Call) -> Option<(i32, u32)> {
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

impl Descriptors {
    pub fn learn(&mut self, state: &mut State, by: Actor, event: &Event, call: Option<&Call>) {
        let is_first = matches!(event.acts().next(), Some(Act::Begin(begin)) if begin.from == 0);
        let mut opened = call.and_then(|call| Some((call, opening(call)?)));
        for fact in event.facts() {
            let Fact::Descriptor(noted) = fact else { continue };
            let identity = (noted.device, noted.inode);
            let open = match (noted.kind(), opened.take_if(|(call, _)| call.result == i64::from(noted.number))) {
                _ if is_first => Some(self.channel(state, identity, Node::Standard(noted.number))),
                (FileKind::Regular | FileKind::Directory, opened) => {
                    self.learn_file(state, noted, opened).map(Open::File)
                }
                (FileKind::Pipe, _) => Some(self.channel(state, identity, Node::Pipe)),
                (FileKind::Socket, _) => Some(Open::Socket(noted.inode)),
                (FileKind::Device, opened) => self.learn_device(state, noted, opened.map(|(call, _)| call)),
                (FileKind::Other, _) => None,
            };
            state.processes.set_open(by, noted.number, open);
        }
        // The agent does not look at a directory that it has opened.
        if let Some((call, (flags, _))) = opened.filter(|(_, (flags, _))| flags & libc::O_DIRECTORY != 0) {
            let dentry = state.dentries(call, flags & libc::O_NOFOLLOW == 0).pop();
            let directory = dentry.map(|dentry| Open::File(state.tree.presume(&dentry, Kind::Directory)));
            state.processes.set_open(by, call.result as u32, directory);
        }
    }

    fn channel(&mut self, state: &mut State, identity: (u64, u64), node: Node) -> Open {
        match self.known.get(&identity) {
            Some(known @ Open::Channel(_)) => *known,
            _ => *self.known.entry(identity).insert_entry(Open::Channel(state.builder.add(node))).get(),
        }
    }

    fn learn_device(&mut self, state: &mut State, noted: &Descriptor, call: Option<&Call>) -> Option<Open> {
        if let Some(standard @ Open::Channel(_)) = self.known.get(&(noted.device, noted.inode)) {
            return Some(*standard);
        }
        let given = call.and_then(|call| call.names().next());
        let path = given.filter(|_| noted.path.is_empty()).unwrap_or(as_path(&noted.path));
        (path.starts_with("/dev/pts") || path == Path::new("/dev/ptmx")).then(|| {
            Open::Channel(*self.pseudo_terminals.get_or_insert_with(|| state.builder.add(Node::PseudoTerminals)))
        })
    }

    fn learn_file(
        &mut self,
        state: &mut State,
        noted: &Descriptor,
        opened: Option<(&Call, (i32, u32))>,
    ) -> Option<InodeId> {
        let (identity, path) = ((noted.device, noted.inode), as_path(&noted.path));
        let (flags, mode) = opened.map_or((0, 0), |(_, how)| how);
        let kind = if noted.kind() == FileKind::Directory { Kind::Directory } else { Kind::File };
        // The number of an inode is used again as soon as its file is gone, and may change when it is copied up.
        let same = match self.known.get(&identity) {
            Some(Open::File(id)) if kind == Kind::File => Some(*id),
            _ => None,
        };
        let live = same.filter(|id| !state.tree[*id].is_gone);
        let creator = opened.map(|(call, _)| call).filter(|_| flags & O_CREAT != 0);
        let given =
            opened.and_then(|(call, _)| state.dentries(call, creator.is_none() || !noted.path.is_empty()).pop());

        let id = match (opened, former_name(path)) {
            (Some((call, _)), former) if flags & O_TMPFILE == O_TMPFILE => {
                let id = state.tree.add_unnamed(Origin::Made, former.unwrap_or(path));
                state.unnamed.insert(path.into(), id);
                state.created(call.by, id, mode, Change::Created);
                id
            }
            (_, Some(_)) if creator.is_none() => same.unwrap_or_else(|| state.file_called(path)),
            // The agent gives the name as the program did, which may hide links that the log does not tell of.
            (Some((call, _)), _) if noted.path.is_empty() => match (creator, live) {
                (None, Some(live)) => live,
                (None, None) => state.tree.presume(&given?, kind),
                (Some(_), _) => create(state, call.by, &given?, mode),
            },
            _ => {
                let dentry = state.tree.exactly(path);
                match (state.tree.at(&dentry).or(live).filter(|_| flags & O_EXCL == 0 || creator.is_none()), creator) {
                    (Some(id), _) => {
                        if let Some((call, _)) = opened.filter(|_| flags & O_TRUNC != 0) {
                            state.truncate(call.by, id, 0);
                        }
                        id
                    }
                    (None, Some(call)) => create(state, call.by, &dentry, mode),
                    (None, None) => state.tree.presume(&dentry, kind),
                }
            }
        };
        self.known.insert(identity, Open::File(id));
        Some(id)
    }
}

fn create(state: &mut State, by: Actor, dentry: &Dentry, mode: u32) -> InodeId {
    state.make(by, dentry, Kind::File, mode, Change::Created)
}

/// A child of vfork shares the stream but not the descriptors, so what it closes is left for its parent to use.
pub fn follow_close(state: &mut State, call: &Call) {
    if call.number == nr::close && state.processes.owns_space(call.by) {
        state.processes.set_open(call.by, call.args[0] as u32, None);
    }
}
