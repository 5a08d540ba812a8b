//! Building the two layers that lie between a box's changes and the host.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chmodat, chownat, linkat, mkdirat, mknodat,
    openat, readlink, statat, symlinkat, utimensat,
};
use rustix::io::Errno;

use super::host::{FileStatus, Kind};
use super::mount_api::relative;
use super::own::MEDIA;
use super::plan::{Content, MountPlan, SkeletonEntry};
use cordon_sys::tree::{copy_attributes, has_attributes, open_directory};

/// The directories of the stage that hold the box's skeleton, and that of its veils.
pub(super) const SKELETON: &str = "skeleton";
pub(super) const VEILS: &str = "veils";

/// Fills the empty directory `top` with the skeleton. The umask must be zero.
pub(super) fn build(top: BorrowedFd, skeleton: &BTreeMap<PathBuf, SkeletonEntry>, privileged: bool) -> Result<()> {
    for (path, entry) in skeleton {
        make(top, relative(path), path, entry, privileged).cannot_at("imitate", path)?;
    }
    // Last, because making an entry changes the time of its directory.
    skeleton.iter().try_for_each(|(path, entry)| set_time(top, relative(path), entry.look).cannot_at("imitate", path))
}

/// Adds to the `/run` in the box's `root` what it is to have of the host's, and a place for the overlay of [`MEDIA`].
pub(super) fn fill_run(root: BorrowedFd, plan: &MountPlan, privileged: bool) -> Result<()> {
    let media = plan.skeleton.get_key_value(Path::new(MEDIA));
    let mut links: Vec<&Path> = Vec::new();
    for (path, entry) in plan.run.iter().chain(media) {
        // What cordon has put there stays as it is. Nothing is made through a link, which would lead to the host.
        let existing =
            statat(root, relative(path), AtFlags::SYMLINK_NOFOLLOW).map(|it| FileType::from_raw_mode(it.st_mode));
        if existing.is_err() && !links.iter().any(|link| path.starts_with(link)) {
            make(root, relative(path), path, entry, privileged).cannot_at("imitate", path)?;
        }
        links.extend((entry.look.kind == Kind::Link || existing == Ok(FileType::Symlink)).then_some(path.as_path()));
    }
    Ok(())
}

/// Makes `name`, beneath `top`, an imitation of the host's `path`.
pub(super) fn make(
    top: BorrowedFd,
    name: &Path,
    path: &Path,
    SkeletonEntry { look, content }: &SkeletonEntry,
    privileged: bool,
) -> io::Result<()> {
    let mode = Mode::from_raw_mode(look.mode);
    match look.kind {
        Kind::Directory => {
            make_directory(top, name, mode)?;
            if *content == Content::Attributes
                && has_attributes(path)
                && let Ok(host) = open_directory(CWD, path)
            {
                copy_attributes(host, open_directory(top, name)?);
            }
        }
        // Here and below: what has left the host since planning is no reason to fail.
        Kind::Link => match readlink(path, Vec::new()) {
            Ok(target) => symlinkat(target, top, name)?,
            Err(_) => return Ok(()),
        },
        _ => {
            let mut file = File::from(openat(top, name, OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, mode)?);
            match content {
                Content::Given(bytes) => file.write_all(bytes)?,
                Content::Copy => {
                    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                    let Ok(host) = openat(CWD, path, flags, Mode::empty()) else { return Ok(()) };
                    copy_attributes(&host, file.as_fd());
                    io::copy(&mut File::from(host), &mut file)?;
                }
                _ => {}
            }
        }
    }
    if privileged {
        set_owner(top, name, *look)?;
    }
    // mkdir takes the set-group-ID bit from the parent, and chown and write clear set-ID bits.
    let is_special = look.kind == Kind::Directory || look.mode > 0o777;
    if is_special && look.kind != Kind::Link {
        chmodat(top, name, mode, AtFlags::empty())?;
    }
    Ok(())
}

/// Fills the empty directory `top` with a whiteout for each mask.
pub(super) fn build_masks(top: BorrowedFd, plan: &MountPlan) -> Result<()> {
    // There are hundreds, and a link costs half as much as a new whiteout.
    const FIRST: &str = "../whiteout";
    mknodat(top, FIRST, FileType::CharacterDevice, Mode::empty(), 0).cannot("make a whiteout")?;
    let (mut made, mut opened) = (Path::new("/"), open_directory(top, ".").cannot("open the masks' folder")?);
    for path in &plan.masks {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { continue };
        if directory != made {
            let missing = Vec::from_iter(directory.ancestors().take_while(|above| !made.starts_with(above)));
            let directories =
                missing.iter().rev().try_for_each(|above| make_directory(top, relative(above), Mode::RWXU));
            opened = directories.and_then(|()| open_directory(top, relative(directory))).cannot_at("hide", path)?;
            made = directory;
        }
        linkat(top, FIRST, &opened, name, AtFlags::empty()).cannot_at("hide", path)?;
    }
    Ok(())
}

pub(super) fn make_directory(parent: impl AsFd, name: &Path, mode: Mode) -> rustix::io::Result<()> {
    match mkdirat(parent, name, mode) {
        Err(Errno::EXIST) => Ok(()),
        made => made,
    }
}

pub(super) fn set_owner(parent: impl AsFd, name: &Path, look: FileStatus) -> rustix::io::Result<()> {
    chownat(parent, name, Some(Uid::from_raw(look.uid)), Some(Gid::from_raw(look.gid)), AtFlags::SYMLINK_NOFOLLOW)
}

pub(super) fn set_time(parent: impl AsFd, name: &Path, look: FileStatus) -> rustix::io::Result<()> {
    let time = Timespec { tv_sec: look.modified.0, tv_nsec: look.modified.1 };
    match utimensat(parent, name, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)
    {
        Err(Errno::NOENT) => Ok(()),
        set => set,
    }
}
