//! The folders that the upper tree needs only so that overlays can be mounted.
//!
//! They are made before a run and pruned after it. Left in place, one would come to look like a change as soon as the
//! host altered or removed its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result, os_text};
use rustix::fs::{AtFlags, CWD, Mode, XattrFlags, fchmod, fgetxattr, fsetxattr, fstat, mkdirat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::host::Kind;
use super::plan::{Content, MountPlan};
use super::skeleton::{set_owner, set_time};
use crate::Owner;
use crate::tree::{Writable, copy_attributes, entries, has_attributes, open_folder};

/// A folder of the scaffold as it looks while the box has left it alone.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pole {
    #[serde(with = "os_text")]
    path: PathBuf,
    mode: u32,
    uid: u32,
    gid: u32,
}

impl Pole {
    fn is_unchanged(&self, folder: &OwnedFd) -> bool {
        fstat(folder)
            .is_ok_and(|found| (found.st_mode & 0o7777, found.st_uid, found.st_gid) == (self.mode, self.uid, self.gid))
    }
}

fn paths(plan: &MountPlan) -> BTreeSet<&Path> {
    let veiled = plan.veils.skeleton.iter().filter(|(_, bone)| bone.look.kind == Kind::Folder).map(|(path, _)| path);
    plan.overlays.keys().chain(veiled).flat_map(|at| at.ancestors()).collect()
}

pub(crate) fn poles(plan: &MountPlan) -> Vec<Pole> {
    let pole = |path: &Path| {
        let look = plan.skeleton.get(path)?.look;
        Some(Pole { path: path.to_owned(), mode: look.mode, uid: look.uid, gid: look.gid })
    };
    paths(plan).into_iter().filter_map(pole).collect()
}

/// Opens the upper folder of every overlay, making what is missing. A folder that the box has deleted, replaced or
/// renamed in an earlier run is left out, with all beneath it: the box's version stands.
pub(super) fn raise<'a>(store: BorrowedFd, plan: &'a MountPlan, owner: &Owner) -> Result<BTreeMap<&'a Path, OwnedFd>> {
    let mut opened: BTreeMap<&Path, OwnedFd> = BTreeMap::new();
    for path in paths(plan) {
        let Some((parent, name)) = place(path, store, |parent| opened.get(parent)) else { continue };
        let Some(bone) = plan.skeleton.get(path) else { continue };
        let make = || -> io::Result<()> {
            let _times = Writable::new(parent)?;
            match mkdirat(parent, name, Mode::RWXU) {
                Err(Errno::EXIST) => return Ok(()),
                made => made?,
            }
            let folder = open_folder(parent, name)?;
            if bone.content == Content::Attributes
                && has_attributes(path)
                && let Ok(host) = open_folder(CWD, path)
            {
                copy_attributes(host, &folder);
            }
            mark_as_copy(&folder, owner);
            if owner.privileged {
                set_owner(parent, name, bone.look)?;
            }
            fchmod(&folder, Mode::from_raw_mode(bone.look.mode))?;
            Ok(set_time(parent, name, bone.look)?)
        };
        make().cannot_at("make a layer for", path)?;
        if let Some(folder) = open_unreplaced(parent, name, owner).cannot_at("open the layer for", path)? {
            opened.insert(path, folder);
        }
    }
    Ok(opened)
}

/// Marks a folder as overlayfs does those that it copies up, by which a scan tells it from one that the box made.
pub(super) fn mark_as_copy(folder: &OwnedFd, owner: &Owner) {
    // This fails if overlayfs has marked it. Otherwise, the worst of a failure is a conflict over the folder's mode.
    let _ = fsetxattr(folder, owner.overlay_xattr("origin"), &[], XattrFlags::CREATE);
}

/// Whether the upper tree holds nothing but the scaffold, as it was raised.
pub(crate) fn is_all_there_is(store: BorrowedFd, poles: &[Pole], owner: &Owner) -> bool {
    let opened = open_all(store, poles, owner);
    let entries_in = |pole: &Pole| {
        let folder = opened.get(pole.path.as_path()).filter(|folder| pole.is_unchanged(folder))?;
        Some(entries(folder).ok()?.len())
    };
    // Each pole but the root is one entry of another.
    poles.iter().map(entries_in).sum::<Option<usize>>().is_some_and(|entries| entries + 1 == poles.len())
}

/// Removes the poles that are empty and unchanged. What cannot be removed does no harm until the host changes.
pub(crate) fn prune(store: BorrowedFd, poles: &[Pole], owner: &Owner) {
    let mut opened = open_all(store, poles, owner);
    for pole in poles.iter().rev().filter(|pole| pole.path.parent().is_some()) {
        if opened.remove(pole.path.as_path()).is_some_and(|folder| pole.is_unchanged(&folder))
            && let Some((parent, name)) = place(&pole.path, store, |parent| opened.get(parent))
            && let Ok(_writable) = Writable::new(parent)
        {
            let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
    }
}

fn open_all<'a>(store: BorrowedFd, poles: &'a [Pole], owner: &Owner) -> BTreeMap<&'a Path, OwnedFd> {
    let mut opened: BTreeMap<&Path, OwnedFd> = BTreeMap::new();
    for Pole { path, .. } in poles {
        let Some((parent, name)) = place(path, store, |parent| opened.get(parent)) else { continue };
        if let Ok(Some(folder)) = open_unreplaced(parent, name, owner) {
            opened.insert(path, folder);
        }
    }
    opened
}

/// The open folder that holds the upper version of `path`, and its name there.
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
    let folder = match open_folder(parent, name) {
        Err(Errno::NOTDIR | Errno::LOOP) => return Ok(None),
        opened => opened?,
    };
    let has = |attribute| fgetxattr(&folder, owner.overlay_xattr(attribute), &mut [0u8; 0]).is_ok();
    Ok((!has("opaque") && !has("redirect")).then_some(folder))
}
