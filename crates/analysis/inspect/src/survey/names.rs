//! Calls that make, move and remove names.

use std::path::Path;

use cordon_abi::{names, nr};
use cordon_base::Result;
use cordon_log::schema::{Fact, Original};
use libc::{AT_REMOVEDIR, AT_SYMLINK_FOLLOW, RENAME_EXCHANGE, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK};

use super::tree::{InodeId, Kind, Origin, ROOT, Spot, View};
use super::{Actor, Call, Survey, as_path};
use crate::history::{Change, Deed, File, How, Node, NodeId};
use crate::regenerate::Source;

const PERMISSIONS: u32 = 0o7777;

impl<'a> Call<'a> {
    /// The names that it was given, and that are not empty.
    pub(super) fn names(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.event.facts().filter_map(|fact| if let Fact::Path(name) = fact { Some(as_path(name)) } else { None })
    }
}

/// Splits a name such as `/proc/self/fd/3/a` into the descriptor and the rest.
fn through_descriptor(name: &Path) -> Option<(u32, &Path)> {
    let folders = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
    let mut parts = folders.iter().find_map(|folder| name.strip_prefix(folder).ok())?.components();
    Some((parts.next()?.as_os_str().to_str()?.parse().ok()?, parts.as_path()))
}

impl Survey<'_> {
    pub(super) fn follow_names(&mut self, call: &Call) -> Result<()> {
        let (by, [first, second, third, _, fifth, _]) = (call.by, call.args);
        let follows = match call.number {
            nr::mkdir | nr::mkdirat | nr::mknod | nr::mknodat | nr::symlink | nr::symlinkat | nr::link => false,
            nr::rmdir | nr::unlink | nr::unlinkat | nr::rename | nr::renameat | nr::renameat2 => false,
            nr::chmod | nr::fchmodat | nr::fchmodat2 | nr::truncate | nr::chroot => true,
            nr::linkat => fifth as i32 & AT_SYMLINK_FOLLOW != 0,
            nr::setxattr | nr::lsetxattr | nr::fsetxattr => {
                self.follow_access_list(call);
                return Ok(());
            }
            nr::fchmod => {
                self.open_file(by, first as u32).inspect(|id| self.chmod(by, *id, second as u32));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let mode = if matches!(call.number, nr::mkdir | nr::mknod | nr::chmod) { second } else { third } as u32;
        match (call.number, &self.spots(call, follows)[..]) {
            (nr::mkdir | nr::mkdirat, [spot]) => drop(self.make(by, spot, Kind::Folder, mode, Change::Folder)),
            (nr::mknod | nr::mknodat, [spot]) if [0, S_IFREG, S_IFIFO].contains(&(mode & S_IFMT)) => {
                let kind = if mode & S_IFMT == S_IFIFO { Kind::Pipe } else { Kind::File };
                self.make(by, spot, kind, mode, Change::Created);
            }
            (nr::symlink | nr::symlinkat, [spot]) => {
                let target = call.names().next().unwrap_or(Path::new("")).to_owned();
                self.make(by, spot, Kind::Link(target.clone()), 0o777, Change::Symlink(target));
            }
            (nr::rmdir, [spot]) => self.remove(by, spot, Kind::Folder),
            (nr::unlinkat, [spot]) if third as i32 & AT_REMOVEDIR != 0 => self.remove(by, spot, Kind::Folder),
            (nr::unlink | nr::unlinkat, [spot]) => self.remove(by, spot, Kind::File),
            (nr::link | nr::linkat, [old, new]) => self.link(by, old, new),
            (nr::renameat2, [one, other]) if fifth as u32 & RENAME_EXCHANGE != 0 => self.exchange(by, one, other)?,
            (nr::rename | nr::renameat | nr::renameat2, [old, new]) => self.rename(by, old, new)?,
            (nr::chroot, [spot]) => {
                let root = self.tree.presume(spot, Kind::Folder);
                self.change_root(by, root);
            }
            (number, [spot]) if follows => match self.tree.presume(spot, Kind::File) {
                id if number == nr::truncate => self.truncate(by, id, second),
                id => self.chmod(by, id, mode),
            },
            _ => {}
        }
        Ok(())
    }

    /// Where the names that a call was given lead. `follows` is for a link at the end of the first.
    pub(super) fn spots(&mut self, call: &Call, follows: bool) -> Vec<Spot> {
        let Some(view) = self.processes.live.get(&call.by.pid).map(|process| process.view) else { return Vec::new() };
        let (wanted, mut given) =
            (Vec::from_iter(names(call.number, &call.args)), Vec::from_iter(call.names().take(2)));
        let spots = wanted.iter().enumerate().rev().map(|(index, wanted)| {
            // Only the first name can be empty, and then it means its descriptor.
            let name = given.pop().unwrap_or(Path::new(""));
            let (folder, name) = match through_descriptor(name) {
                Some((fd, rest)) => (Some(fd), rest),
                None => (wanted.folder.filter(|_| name.is_relative()), name),
            };
            let directory = folder.map_or(Some(view.directory), |fd| self.open_file(call.by, fd))?;
            Some(self.tree.resolve(View { directory, ..view }, name, follows && index == 0))
        });
        let mut spots: Vec<Spot> = spots.collect::<Option<_>>().unwrap_or_default();
        spots.reverse();
        // Whoever made or moved a link has had a say in which file this is.
        for link in std::mem::take(&mut self.tree.followed) {
            self.tree[link].node.inspect(|node| self.ledger.flow(*node, call.by.program, How::Follow));
        }
        spots
    }

    /// `index` is the place of the note in its event.
    pub(super) fn learn_original(&mut self, original: &Original, index: usize) {
        let kind = match original.mode & S_IFMT {
            S_IFDIR => Kind::Folder,
            S_IFLNK => Kind::Link(as_path(&original.data.bytes).into()),
            S_IFIFO => Kind::Pipe,
            S_IFSOCK => Kind::Socket,
            _ => Kind::File,
        };
        let spot = self.tree.exactly(as_path(&original.path));
        let id = self.tree.presume(&spot, kind.clone());
        let inode = &mut self.tree[id];
        if inode.origin == Origin::Presumed && (kind == Kind::Folder || id != ROOT) {
            let source = Source::Note { event: self.ledger.now.event, index };
            inode.original = (kind == Kind::File && !original.unreadable).then(|| (source, original.data.len()));
            inode.mode.get_or_insert(original.mode & PERMISSIONS);
            (inode.kind, inode.origin) = (kind, Origin::Noted);
        }
    }

    /// The node for a file's present content.
    pub(super) fn node_of(&mut self, id: InodeId) -> NodeId {
        self.tree[id].node.unwrap_or_else(|| self.renew(id, self.tree[id].origin != Origin::Made))
    }

    pub(super) fn renew(&mut self, id: InodeId, is_from_host: bool) -> NodeId {
        let names = vec![(if is_from_host { 0 } else { self.ledger.now.event }, self.tree.path(id))];
        let node = self.ledger.add(Node::File(File { names, is_from_host, is_deleted: false }));
        *self.tree[id].node.insert(node)
    }

    pub(super) fn make(&mut self, by: Actor, spot: &Spot, kind: Kind, mode: u32, change: Change) -> InodeId {
        let id = self.tree.add(kind, Origin::Made);
        self.tree.attach(spot, id);
        self.created(by, id, mode, change);
        id
    }

    pub(super) fn created(&mut self, by: Actor, id: InodeId, mode: u32, change: Change) {
        let umask = self.processes.live.get(&by.pid).map_or(0, |process| process.umask);
        self.tree[id].mode = Some(mode & PERMISSIONS & !umask);
        self.change(by, id, How::Create, change, 0);
    }

    /// Enters a change to what a file holds.
    pub(super) fn change(&mut self, by: Actor, id: InodeId, how: How, change: Change, bytes: u64) {
        let node = self.node_of(id);
        (self.tree[id].changed, self.tree[id].is_blank) = (Some(self.ledger.now.time), how == How::Create);
        self.ledger.flow(by.program, node, how);
        self.ledger.enter_write(by.program, node, change, bytes, || self.tree.path(id));
    }

    fn chmod(&mut self, by: Actor, id: InodeId, mode: u32) {
        let (node, mode) = (self.node_of(id), mode & PERMISSIONS);
        if self.tree[id].mode.replace(mode) != Some(mode) {
            self.tree[id].changed.get_or_insert(self.ledger.now.time);
        }
        self.ledger.flow(by.program, node, How::Chmod);
        self.ledger.enter(by.program, node, Deed::Chmod { path: self.tree.path(id), mode });
    }

    fn follow_access_list(&mut self, call: &Call) {
        let Some(Fact::Permissions(bits)) = call.event.facts().find(|it| matches!(it, Fact::Permissions(_))) else {
            return;
        };
        let file = match call.number {
            nr::fsetxattr => self.open_file(call.by, call.args[0] as u32),
            number => self.spots(call, number == nr::setxattr).pop().map(|spot| self.tree.presume(&spot, Kind::File)),
        };
        file.inspect(|id| self.chmod(call.by, *id, self.tree[*id].mode.unwrap_or(0) & !0o777 | bits & 0o777));
    }

    fn remove(&mut self, by: Actor, spot: &Spot, kind: Kind) {
        let id = self.tree.presume(spot, kind);
        let node = self.node_of(id);
        self.unname(by, spot);
        self.mark_busy(by);
        self.ledger.enter(by.program, node, Deed::Delete(self.tree.path_of(spot)));
    }

    fn unname(&mut self, by: Actor, spot: &Spot) {
        if let Some(id) = self.tree.detach(spot).filter(|id| self.tree[*id].is_gone) {
            self.lose(by, id);
        }
    }

    fn link(&mut self, by: Actor, old: &Spot, new: &Spot) {
        let id = self.tree.presume(old, Kind::File);
        if self.tree[id].kind != Kind::Folder {
            let (node, target) = (self.node_of(id), self.tree.path(id));
            self.tree.attach(new, id);
            self.add_name(by, id, How::Link);
            self.ledger.enter_write(by.program, node, Change::HardLink(target), 0, || self.tree.path(id));
        }
    }

    fn rename(&mut self, by: Actor, old: &Spot, new: &Spot) -> Result<()> {
        let id = self.tree.presume(old, Kind::File);
        // With two names of one file, the call succeeds and does nothing.
        if self.tree.at(new) == Some(id) {
            return Ok(());
        }
        self.unname(by, new);
        self.node_of(id);
        self.tree.detach(old).map_or(Ok(()), |id| self.arrive(by, id, old, new))
    }

    fn exchange(&mut self, by: Actor, one: &Spot, other: &Spot) -> Result<()> {
        for spot in [one, other] {
            let id = self.tree.presume(spot, Kind::File);
            self.node_of(id);
        }
        let moves = [(one, other), (other, one)].map(|(old, new)| Some((self.tree.detach(old)?, old, new)));
        moves.into_iter().flatten().try_for_each(|(id, old, new)| self.arrive(by, id, old, new))
    }

    /// The second half of a move, which gives a new name to all that is beneath the inode too.
    fn arrive(&mut self, by: Actor, id: InodeId, old: &Spot, new: &Spot) -> Result<()> {
        let (from, to, node) = (self.tree.path_of(old), self.tree.path_of(new), self.node_of(id));
        self.ledger.enter(by.program, node, Deed::Rename { from, to });
        self.mark_busy(by);
        let (mut moved, mut done) = (vec![id], 0);
        while let Some(&next) = moved.get(done) {
            self.keep_pace()?;
            self.node_of(next);
            moved.extend(self.tree.children(next));
            done += 1;
        }
        self.tree.attach(new, id);
        moved.into_iter().try_for_each(|id| {
            self.add_name(by, id, How::Rename);
            self.keep_pace()
        })
    }

    fn add_name(&mut self, by: Actor, id: InodeId, how: How) {
        let node = self.node_of(id);
        self.ledger.flow(by.program, node, how);
        self.ledger.end_bursts(node);
        if let Node::File(file) = &mut self.ledger.history[node] {
            file.names.push((self.ledger.now.event, self.tree.path(id)));
        }
    }
}
