//! Covering the veiled directories of a box that is otherwise built.

use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, openat2, statx};
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};

use super::mount_api::{Mounts, attach, relative};
use super::plan::Veils;

/// `mounts` has an overlay for each veil whose directory the box has left in place.
pub(super) fn draw(root: &OwnedFd, veils: &Veils, mounts: &Mounts, privileged: bool) -> Result<()> {
    for directory in veils.directories.iter().rev() {
        let Some(veil) = mounts.get(directory.as_path()) else {
            // Root may have moved the host's directory away and back. What anyone else has there is their own.
            if privileged && open(root, directory).is_ok() {
                let cause =
                    format_args!("cannot hide most of {directory:?}, since an earlier run moved or replaced it");
                return Err(Diagnostic::new(cause, "commit or remove the box, or show the folder with --expose"));
            }
            continue;
        };
        if privileged {
            hold_directories_above(root, directory).cannot_at("hold in place", directory)?;
        }
        let mut holes = Vec::new();
        for hole in veils.holes.iter().filter(|hole| hole.starts_with(directory) && *hole != directory) {
            match open(root, hole).and_then(|found| clone(&found)) {
                // The box has deleted it, or put a link on the way.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                mount => holes.push((hole, mount.cannot_at("show", hole)?)),
            }
        }
        attach(veil, root, relative(directory)).cannot_at("veil", directory)?;
        holes.iter().try_for_each(|(hole, mount)| attach(mount, root, relative(hole)).cannot_at("show", hole))?;
    }
    Ok(())
}

/// Root can rename a host directory, and in the next run all in it would be under another name, out of its veil. But not
/// one that is a mount.
fn hold_directories_above(root: &OwnedFd, directory: &Path) -> rustix::io::Result<()> {
    for above in Vec::from_iter(directory.ancestors().skip(1)).into_iter().rev() {
        let found = open(root, above)?;
        let status = statx(&found, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
        if !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            attach(&clone(&found)?, root, relative(above))?;
        }
    }
    Ok(())
}

fn open(root: &OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(root, relative(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// A second mount of `tree`, with those beneath it.
fn clone(tree: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    open_tree(tree, "", flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE)
}
