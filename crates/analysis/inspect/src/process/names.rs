//! Calls that make, move and remove names.

use std::path::Path;

use cordon_abi::nr;
use cordon_base::Result;
use cordon_log::schema::{Fact, Original};
use libc::{AT_REMOVEDIR, AT_SYMLINK_FOLLOW, RENAME_EXCHANGE, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK};

use super::call::{Actor, Call, as_path};
use super::state::{PERMISSIONS, State};
use crate::file_tree::{Dentry, InodeId, Kind, Origin, ROOT};
use crate::history::{Change, How, Node, Operation};
use crate::regenerate::Source;

pub fn follow_call(state: &mut State, call: &Call) -> Result<()> {
    let (by, [first, second, third, _, fifth, _]) = (call.by, call.args);
    let follows = match call.number {
        nr::mkdir | nr::mkdirat | nr::mknod | nr::mknodat | nr::symlink | nr::symlinkat | nr::link => false,
        nr::rmdir | nr::unlink | nr::unlinkat | nr::rename | nr::renameat | nr::renameat2 => false,
        nr::chmod | nr::fchmodat | nr::fchmodat2 | nr::truncate | nr::chroot => true,
        nr::linkat => fifth as i32 & AT_SYMLINK_FOLLOW != 0,
        nr::setxattr | nr::lsetxattr | nr::fsetxattr => {
            follow_access_list(state, call);
            return Ok(());
        }
        nr::fchmod => {
            if let Some(id) = state.processes.open_file(by, first as u32) {
                chmod(state, by, id, second as u32);
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let mode = if matches!(call.number, nr::mkdir | nr::mknod | nr::chmod) { second } else { third } as u32;
    match (call.number, &state.dentries(call, follows)[..]) {
        (nr::mkdir | nr::mkdirat, [dentry]) => {
            state.make(by, dentry, Kind::Directory, mode, Change::Directory);
        }
        (nr::mknod | nr::mknodat, [dentry]) if [0, S_IFREG, S_IFIFO].contains(&(mode & S_IFMT)) => {
            let kind = if mode & S_IFMT == S_IFIFO { Kind::Pipe } else { Kind::File };
            state.make(by, dentry, kind, mode, Change::Created);
        }
        (nr::symlink | nr::symlinkat, [dentry]) => {
            let target = call.names().next().unwrap_or(Path::new("")).to_owned();
            state.make(by, dentry, Kind::Link(target.clone()), 0o777, Change::Symlink(target));
        }
        (nr::rmdir, [dentry]) => remove(state, by, dentry, Kind::Directory),
        (nr::unlinkat, [dentry]) if third as i32 & AT_REMOVEDIR != 0 => remove(state, by, dentry, Kind::Directory),
        (nr::unlink | nr::unlinkat, [dentry]) => remove(state, by, dentry, Kind::File),
        (nr::link | nr::linkat, [old, new]) => link(state, by, old, new),
        (nr::renameat2, [one, other]) if fifth as u32 & RENAME_EXCHANGE != 0 => exchange(state, by, one, other)?,
        (nr::rename | nr::renameat | nr::renameat2, [old, new]) => rename(state, by, old, new)?,
        (nr::chroot, [dentry]) => {
            let root = state.tree.presume(dentry, Kind::Directory);
            state.processes.change_root(by, root);
        }
        (number, [dentry]) if follows => match state.tree.presume(dentry, Kind::File) {
            id if number == nr::truncate => state.truncate(by, id, second),
            id => chmod(state, by, id, mode),
        },
        _ => {}
    }
    Ok(())
}

/// `index` is the place of the note in its event.
pub fn learn_original(state: &mut State, original: &Original, index: usize) {
    let kind = match original.mode & S_IFMT {
        S_IFDIR => Kind::Directory,
        S_IFLNK => Kind::Link(as_path(&original.data.bytes).into()),
        S_IFIFO => Kind::Pipe,
        S_IFSOCK => Kind::Socket,
        _ => Kind::File,
    };
    let dentry = state.tree.exactly(as_path(&original.path));
    let id = state.tree.presume(&dentry, kind.clone());
    let inode = &mut state.tree[id];
    if inode.origin == Origin::Presumed && (kind == Kind::Directory || id != ROOT) {
        let source = Source::Note { event: state.builder.now.event, index };
        inode.original = (kind == Kind::File && !original.unreadable).then(|| (source, original.data.len()));
        inode.mode.get_or_insert(original.mode & PERMISSIONS);
        (inode.kind, inode.origin) = (kind, Origin::Noted);
    }
}

fn chmod(state: &mut State, by: Actor, id: InodeId, mode: u32) {
    let (node, mode) = (state.node_of(id), mode & PERMISSIONS);
    if state.tree[id].mode.replace(mode) != Some(mode) {
        state.tree[id].changed.get_or_insert(state.builder.now.time);
    }
    state.builder.flow(by.program, node, How::Chmod);
    state.builder.enter(by.program, node, Operation::Chmod { path: state.tree.path(id), mode });
}

fn follow_access_list(state: &mut State, call: &Call) {
    let Some(Fact::Permissions(bits)) = call.event.facts().find(|it| matches!(it, Fact::Permissions(_))) else {
        return;
    };
    let file = match call.number {
        nr::fsetxattr => state.processes.open_file(call.by, call.args[0] as u32),
        number => {
            state.dentries(call, number == nr::setxattr).pop().map(|dentry| state.tree.presume(&dentry, Kind::File))
        }
    };
    if let Some(id) = file {
        let mode = state.tree[id].mode.unwrap_or(0) & !0o777 | bits & 0o777;
        chmod(state, call.by, id, mode);
    }
}

fn remove(state: &mut State, by: Actor, dentry: &Dentry, kind: Kind) {
    let id = state.tree.presume(dentry, kind);
    let node = state.node_of(id);
    unname(state, by, dentry);
    state.processes.mark_busy(by);
    state.builder.enter(by.program, node, Operation::Delete(state.tree.path_of(dentry)));
}

fn unname(state: &mut State, by: Actor, dentry: &Dentry) {
    if let Some(id) = state.tree.detach(dentry).filter(|id| state.tree[*id].is_gone) {
        state.lose(by, id);
    }
}

fn link(state: &mut State, by: Actor, old: &Dentry, new: &Dentry) {
    let id = state.tree.presume(old, Kind::File);
    if state.tree[id].kind != Kind::Directory {
        let (node, target) = (state.node_of(id), state.tree.path(id));
        state.tree.attach(new, id);
        add_name(state, by, id, How::Link);
        state.builder.enter_write(by.program, node, Change::HardLink(target), 0, || state.tree.path(id));
    }
}

fn rename(state: &mut State, by: Actor, old: &Dentry, new: &Dentry) -> Result<()> {
    let id = state.tree.presume(old, Kind::File);
    // With two names of one file, the call succeeds and does nothing.
    if state.tree.at(new) == Some(id) {
        return Ok(());
    }
    unname(state, by, new);
    state.node_of(id);
    state.tree.detach(old).map_or(Ok(()), |id| arrive(state, by, id, old, new))
}

fn exchange(state: &mut State, by: Actor, one: &Dentry, other: &Dentry) -> Result<()> {
    for dentry in [one, other] {
        let id = state.tree.presume(dentry, Kind::File);
        state.node_of(id);
    }
    let moves = [(one, other), (other, one)].map(|(old, new)| Some((state.tree.detach(old)?, old, new)));
    moves.into_iter().flatten().try_for_each(|(id, old, new)| arrive(state, by, id, old, new))
}

/// The second half of a move, which gives a new name to all that is beneath the inode too.
fn arrive(state: &mut State, by: Actor, id: InodeId, old: &Dentry, new: &Dentry) -> Result<()> {
    let (from, to, node) = (state.tree.path_of(old), state.tree.path_of(new), state.node_of(id));
    state.builder.enter(by.program, node, Operation::Rename { from, to });
    state.processes.mark_busy(by);
    let (mut moved, mut done) = (vec![id], 0);
    while let Some(&next) = moved.get(done) {
        state.check_limits()?;
        state.node_of(next);
        moved.extend(state.tree.children(next));
        done += 1;
    }
    state.tree.attach(new, id);
    moved.into_iter().try_for_each(|id| {
        add_name(state, by, id, How::Rename);
        state.check_limits()
    })
}

fn add_name(state: &mut State, by: Actor, id: InodeId, how: How) {
    let node = state.node_of(id);
    state.builder.flow(by.program, node, how);
    state.builder.end_bursts(node);
    if let Node::File(file) = &mut state.builder.history[node] {
        file.names.push((state.builder.now.event, state.tree.path(id)));
    }
}
