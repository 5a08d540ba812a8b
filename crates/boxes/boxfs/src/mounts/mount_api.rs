//! Making mounts with descriptors, by the syscalls of Linux 5.2 and later.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use cordon_base::{Context, Result};
use cordon_sys::setup::restrict_mount;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree, unmount,
};
use rustix::process::{chdir, fchdir, pivot_root};

pub(super) const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV.union(MountAttrFlags::MOUNT_ATTR_NOSUID);

/// Descriptors by their place in the box.
pub(super) type Mounts<'p> = BTreeMap<&'p Path, OwnedFd>;

/// Turns the absolute `path` into one to open beneath a directory that mirrors `/`.
pub(super) fn relative(path: &Path) -> &Path {
    match path.strip_prefix("/") {
        Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
        rest => rest.unwrap_or(path),
    }
}

/// A new file system, not yet mounted anywhere. Each option is `flag` or `key=value`.
pub(super) fn new_mount(kind: &str, options: &[&str], attributes: MountAttrFlags) -> rustix::io::Result<OwnedFd> {
    fsmount(new_file_system(kind, options)?, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

pub(super) fn new_file_system(kind: &str, options: &[&str]) -> rustix::io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for option in options {
        match option.split_once('=') {
            Some((key, value)) => fsconfig_set_string(&context, key, value)?,
            None => fsconfig_set_flag(&context, *option)?,
        }
    }
    fsconfig_create(&context).map(|()| context)
}

/// A second mount of `path`, not yet mounted anywhere.
pub(super) fn bind(parent: BorrowedFd, path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let mount = open_tree(parent, path, flags)?;
    restrict_mount(mount.as_fd(), attributes)?;
    Ok(mount)
}

/// Mounts on `path` beneath `parent`, following no link that the box may have planted.
pub(super) fn attach(mount: &OwnedFd, parent: impl AsFd, path: &Path) -> rustix::io::Result<()> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let target = openat2(parent, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    move_mount(mount, "", target, "", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH)
}

/// Makes the attached mount `root` this process's root, and takes all the others away.
pub(super) fn switch_root(root: &OwnedFd) -> Result<()> {
    let switch = || {
        fchdir(root)?;
        // Stacking the old root on the new one needs no directory to put it in.
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        chdir("/")
    };
    switch().cannot("change to the box's root")
}
