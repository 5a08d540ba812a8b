//! Copying a box, or its files alone so as to go back to them.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, SeekFrom, Stat, Uid, XattrFlags, chmodat, chownat,
    fsetxattr, ioctl_ficlone, linkat, mkdirat, mknodat, openat, readlinkat, renameat_with, seek, statat, symlinkat,
    utimensat,
};
use rustix::io::Errno;

use super::history::HISTORY;
use super::remains::{TORN, UNCLEAN};
use super::stored::MANIFEST;
use super::{BoxName, Home, LockedBox};
use crate::error;
use crate::tree::{MAX_DEPTH, attributes, entries, open_folder, remove_tree, times_of, too_deep};
use crate::userns::Errand;

/// The entries of a box's folder that hold its changes.
const STATE: [&str; 5] = ["upper", "work", "ledger", "bases", "originals"];
const SAVED: &str = "saved";

impl LockedBox {
    /// Makes a box with this one's options, history, service, alarms and changes. The two share nothing afterwards.
    pub fn clone_as(&self, name: &BoxName) -> Result<LockedBox> {
        self.check_owner()?;
        if self.home().open_box(name).is_ok() {
            return Err(error::exists(name));
        }
        let made = LockedBox::create(self.home(), name, self.options().clone(), |new| self.copy_to(new.path()))?;
        made.sync_name().map(|()| made)
    }

    /// Fills the folder of a clone with all that this crate keeps.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let copy = || copy_and_sync(self.path(), folder, |name| is_state(name) || is_description(name));
        self.as_owner(|| copy().cannot(format_args!("copy box \"{}\"", self.name())))
    }

    /// Fills `folder` with what [`Home::restore_box`] needs: all of the box but its changes.
    pub fn describe_in(&self, folder: &Path) -> io::Result<()> {
        copy_entries(self.path(), folder, |name| is_description(name) || name == MANIFEST).map(drop)
    }

    /// Keeps a copy of the box's files for [`Self::roll_back`]. The box must not be mounted.
    pub(crate) fn save_files(&self) -> Result<()> {
        let saved = self.path().join(SAVED);
        let copy = || {
            remove_tree(&saved)
                .and_then(|()| fs::create_dir(&saved))
                .and_then(|()| copy_and_sync(self.path(), &saved, is_state))
        };
        self.as_owner(|| copy().cannot_at("keep the box's files in", &saved))
    }

    pub(crate) fn roll_back(&self) -> Result<()> {
        let (saved, draft) = (self.path().join(SAVED), self.path().join(SAVED).join("draft"));
        let swap = |name: &&str| match (self.path().join(name), draft.join(name)) {
            (own, old) if own.exists() && old.exists() => Ok(renameat_with(CWD, own, CWD, old, RenameFlags::EXCHANGE)?),
            (own, old) if own.exists() => fs::rename(own, old),
            (own, old) if old.exists() => fs::rename(old, own),
            _ => Ok(()),
        };
        self.as_owner(|| {
            let copied = fs::create_dir(&draft).and_then(|()| copy_and_sync(&saved, &draft, is_state));
            let swapped = copied.and_then(|()| STATE.iter().try_for_each(swap));
            swapped.and_then(|()| remove_tree(&draft)).cannot("roll the box's files back")
        })
    }

    /// A copy that cannot be removed now goes with the box.
    pub(crate) fn forget_saved_files(&self) {
        let _ = remove_tree(&self.path().join(SAVED));
    }

    fn as_owner(&self, job: impl FnOnce() -> Result<()>) -> Result<()> {
        Errand::start(self.owner(), &[], job)?.finish()
    }
}

impl Home {
    /// Makes a box with no changes from what [`LockedBox::describe_in`] left in `folder`. It has its old owner.
    pub fn restore_box(&self, name: &BoxName, folder: &Path) -> Result<LockedBox> {
        let copy = |new: &LockedBox| copy_and_sync(folder, new.path(), is_description).cannot_at("copy", folder);
        let made = LockedBox::create_like(folder, self, name, copy)?;
        made.sync_name().map(|()| made)
    }
}

fn is_state(name: &str) -> bool {
    STATE.contains(&name)
}

fn is_description(name: &str) -> bool {
    [HISTORY, "alarms", UNCLEAN, TORN].contains(&name) || name.ends_with(".json") && name != MANIFEST
}

fn copy_and_sync(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let to = copy_entries(from, to, is_wanted)?;
    // A sync waits for everyone's writes, and a new box has nothing to lose.
    if entries(&to)?.is_empty() { Ok(()) } else { Ok(rustix::fs::syncfs(&to)?) }
}

/// Returns the folder `to`, open.
fn copy_entries(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<OwnedFd> {
    let (from, to) = (open_folder(CWD, from)?, open_folder(CWD, to)?);
    let mut copier = Copier { top: to.as_fd(), linked: HashMap::new() };
    for (name, _) in entries(&from)?.into_iter().filter(|(name, _)| name.to_str().is_ok_and(&is_wanted)) {
        copier.copy(from.as_fd(), to.as_fd(), &name, Path::new(""))?;
    }
    Ok(to)
}

struct Copier<'a> {
    top: BorrowedFd<'a>,
    /// Where the copy of each inode with several names is.
    linked: HashMap<u64, PathBuf>,
}

impl Copier<'_> {
    fn copy(&mut self, from: BorrowedFd, to: BorrowedFd, name: &CStr, folder: &Path) -> io::Result<()> {
        let path = folder.join(OsStr::from_bytes(name.to_bytes()));
        let status = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let kind = FileType::from_raw_mode(status.st_mode);
        if !kind.is_dir() && status.st_nlink > 1 {
            if let Some(first) = self.linked.get(&status.st_ino) {
                return Ok(linkat(self.top, first, to, name, AtFlags::empty())?);
            }
            self.linked.insert(status.st_ino, path.clone());
        }
        let mut opened: Option<(OwnedFd, OwnedFd)> = None;
        match kind {
            FileType::Directory if path.components().count() > MAX_DEPTH => return Err(too_deep()),
            FileType::Directory => {
                mkdirat(to, name, Mode::RWXU)?;
                let (old, new) = opened.insert((open_folder(from, name)?, open_folder(to, name)?));
                for (inner, _) in entries(&*old)? {
                    self.copy(old.as_fd(), new.as_fd(), &inner, &path)?;
                }
            }
            FileType::RegularFile => {
                let old = File::from(openat(from, name, OFlags::RDONLY | OFlags::NOFOLLOW, Mode::empty())?);
                let new = File::from(openat(to, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RWXU)?);
                copy_content(&old, &new, &status)?;
                opened = Some((old.into(), new.into()));
            }
            FileType::Symlink => symlinkat(readlinkat(from, name, Vec::new())?, to, name)?,
            _ => mknodat(to, name, kind, Mode::empty(), status.st_rdev)?,
        }
        // In this order, since chown clears set-ID bits and file capabilities.
        let (uid, gid) = (Uid::from_raw(status.st_uid), Gid::from_raw(status.st_gid));
        chownat(to, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        if let Some((old, new)) = opened {
            for (attribute, value) in attributes(old.as_fd())? {
                fsetxattr(&new, attribute, &value, XattrFlags::empty())?;
            }
        }
        if !kind.is_symlink() {
            chmodat(to, name, Mode::from_raw_mode(status.st_mode), AtFlags::empty())?;
        }
        Ok(utimensat(to, name, &times_of(&status), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Shares the blocks where the file system can, and otherwise copies all but the holes.
fn copy_content(mut old: &File, mut new: &File, status: &Stat) -> io::Result<()> {
    if ioctl_ficlone(new, old).is_ok() {
        return Ok(());
    }
    let mut end = 0;
    loop {
        let start = match seek(old, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return new.set_len(status.st_size as u64),
            start => start?,
        };
        end = seek(old, SeekFrom::Hole(start))?;
        old.seek(io::SeekFrom::Start(start))?;
        new.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut old.take(end - start), &mut new)?;
    }
}
