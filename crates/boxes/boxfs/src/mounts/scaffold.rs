//! The directories that the upper tree needs only so that overlays can be mounted.
//!
//! They are made before a run and pruned after it. Left in place, one would come to look like a change as soon as the
//! host altered or removed its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result, os_text};
use rustix::fs::{AtFlags, CWD, Mode, XattrFlags, fchmod, fgetxattr, fsetxattr, fstat, lgetxattr, mkdirat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::host::Kind;
use super::plan::{Content, MountPlan};
use super::skeleton::{set_owner, set_time};
use crate::Layers;
use cordon_changes::SUBVOLUME;
use cordon_confine::Owner;
use cordon_sys::tree::{Writable, copy_attributes, entries, has_attributes, open_directory};

/// A directory of the scaffold as it looks while the box has left it alone.
#[derive(Debug, Serialize, Deserialize)]
pub struct ScaffoldDirectory {
    #[serde(with = "os_text")]
    path: PathBuf,
    mode: u32,
    uid: u32,
    gid: u32,
}

impl ScaffoldDirectory {
    fn is_unchanged(&self, directory: &OwnedFd) -> bool {
        fstat(directory)
            .is_ok_and(|found| (found.st_mode & 0o7777, found.st_uid, found.st_gid) == (self.mode, self.uid, self.gid))
    }
}

fn paths(plan: &MountPlan) -> BTreeSet<&Path> {
    let veiled =
        plan.veils.skeleton.iter().filter(|(_, entry)| entry.look.kind == Kind::Directory).map(|(path, _)| path);
    plan.overlays.keys().chain(veiled).flat_map(|at| at.ancestors()).collect()
}

/// Lists the scaffold that `plan` needs, parents first.
pub fn of(plan: &MountPlan) -> Vec<ScaffoldDirectory> {
    let directory = |path: &Path| {
        let look = plan.skeleton.get(path)?.look;
        Some(ScaffoldDirectory { path: path.to_owned(), mode: look.mode, uid: look.uid, gid: look.gid })
    };
    paths(plan).into_iter().filter_map(directory).collect()
}

/// Opens the upper directory of every overlay, making what is missing. A directory that the box has deleted, replaced or
/// renamed in an earlier run is left out, with all beneath it: the box's version stands.
pub(super) fn make<'a>(store: BorrowedFd, plan: &'a MountPlan, owner: &Owner) -> Result<BTreeMap<&'a Path, OwnedFd>> {
    let mut opened: BTreeMap<&Path, OwnedFd> = BTreeMap::new();
    for path in paths(plan) {
        let Some((parent, name)) = place(path, store, |parent| opened.get(parent)) else { continue };
        let Some(entry) = plan.skeleton.get(path) else { continue };
        let make = || -> io::Result<()> {
            let _times = Writable::new(parent)?;
            match mkdirat(parent, name, Mode::RWXU) {
                Err(Errno::EXIST) => return Ok(()),
                made => made?,
            }
            let directory = open_directory(parent, name)?;
            if entry.content == Content::Attributes
                && has_attributes(path)
                && let Ok(host) = open_directory(CWD, path)
            {
                copy_attributes(host, &directory);
            }
            mark_as_copy(&directory, owner);
            if plan.overlays.get(path).is_some_and(|overlay| overlay.is_subvolume) {
                fsetxattr(&directory, owner.overlay_xattr(SUBVOLUME), &[], XattrFlags::CREATE)?;
            }
            if owner.privileged {
                set_owner(parent, name, entry.look)?;
            }
            fchmod(&directory, Mode::from_raw_mode(entry.look.mode))?;
            Ok(set_time(parent, name, entry.look)?)
        };
        make().cannot_at("make a layer for", path)?;
        if let Some(directory) = open_unreplaced(parent, name, owner).cannot_at("open the layer for", path)? {
            opened.insert(path, directory);
        }
    }
    Ok(opened)
}

/// Drops from `plan` the overlay of each subvolume that root has already changed through the overlay round it. A rename
/// is recorded from the root of its overlay, and would come to mean another directory.
pub fn keep_earlier_overlays(plan: &mut MountPlan, layers: &Layers) {
    let marker = layers.owner.overlay_xattr(SUBVOLUME);
    let is_changed_from_outside =
        |at: &Path| lgetxattr(layers.upper_path(at), &marker, &mut [0u8; 0]) == Err(Errno::NODATA);
    plan.overlays
        .retain(|at, overlay| !(layers.owner.privileged && overlay.is_subvolume && is_changed_from_outside(at)));
}

/// Marks a directory as overlayfs does those that it copies up, by which a scan tells it from one that the box made.
pub(super) fn mark_as_copy(directory: &OwnedFd, owner: &Owner) {
    // This fails if overlayfs has marked it. Otherwise, the worst of a failure is a conflict over the directory's mode.
    let _ = fsetxattr(directory, owner.overlay_xattr("origin"), &[], XattrFlags::CREATE);
}

/// Whether the upper tree holds nothing but the scaffold, as it was made.
pub fn is_all_there_is(store: BorrowedFd, scaffold: &[ScaffoldDirectory], owner: &Owner) -> bool {
    let opened = open_all(store, scaffold, owner);
    let entries_in = |planned: &ScaffoldDirectory| {
        let directory = opened.get(planned.path.as_path()).filter(|directory| planned.is_unchanged(directory))?;
        Some(entries(directory).ok()?.len())
    };
    // Each of its directories but the root is one entry of another.
    scaffold.iter().map(entries_in).sum::<Option<usize>>().is_some_and(|entries| entries + 1 == scaffold.len())
}

/// Removes the scaffold's directories that are empty and unchanged. What cannot be removed does no harm until the host
/// changes.
pub fn prune(store: BorrowedFd, scaffold: &[ScaffoldDirectory], owner: &Owner) {
    let mut opened = open_all(store, scaffold, owner);
    for planned in scaffold.iter().rev().filter(|planned| planned.path.parent().is_some()) {
        if opened.remove(planned.path.as_path()).is_some_and(|directory| planned.is_unchanged(&directory))
            && let Some((parent, name)) = place(&planned.path, store, |parent| opened.get(parent))
            && let Ok(_writable) = Writable::new(parent)
        {
            // It fails if the box has put something in the directory.
            let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
    }
}

fn open_all<'a>(store: BorrowedFd, scaffold: &'a [ScaffoldDirectory], owner: &Owner) -> BTreeMap<&'a Path, OwnedFd> {
    let mut opened: BTreeMap<&Path, OwnedFd> = BTreeMap::new();
    for ScaffoldDirectory { path, .. } in scaffold {
        let Some((parent, name)) = place(path, store, |parent| opened.get(parent)) else { continue };
        if let Ok(Some(directory)) = open_unreplaced(parent, name, owner) {
            opened.insert(path, directory);
        }
    }
    opened
}

/// The open directory that holds the upper version of `path`, and its name there.
fn place<'a, 'p>(
    path: &'p Path,
    store: BorrowedFd<'a>,
    opened: impl FnOnce(&Path) -> Option<&'a OwnedFd>,
) -> Option<(BorrowedFd<'a>, &'p Path)> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Some((opened(parent)?.as_fd(), Path::new(name))),
        _ => Some((store, Path::new("upper"))),
    }
}

fn open_unreplaced(parent: BorrowedFd, name: &Path, owner: &Owner) -> io::Result<Option<OwnedFd>> {
    let directory = match open_directory(parent, name) {
        Err(Errno::NOTDIR | Errno::LOOP) => return Ok(None),
        opened => opened?,
    };
    let has = |attribute| fgetxattr(&directory, owner.overlay_xattr(attribute), &mut [0u8; 0]).is_ok();
    Ok((!has("opaque") && !has("redirect")).then_some(directory))
}
