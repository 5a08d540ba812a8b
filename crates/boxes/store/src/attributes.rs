//! All that is kept of an entry of a box's directory, besides its content.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_sys::tree::attributes;
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags, chmodat, chownat, fremovexattr,
    fsetxattr, openat, statat, utimensat,
};
use serde::{Deserialize, Serialize};

/// It is stored in snapshots.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    /// The type, and the permissions.
    mode: u32,
    uid: u32,
    gid: u32,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    /// Only a file or a directory has any.
    extended: Vec<(Vec<u8>, Vec<u8>)>,
}

/// An entry that has been looked at.
pub struct Examined {
    pub status: Stat,
    pub attributes: Attributes,
    /// It is open for reading, if it is a file or a directory.
    pub opened: Option<OwnedFd>,
}

impl Attributes {
    pub fn examine(directory: BorrowedFd, name: &CStr) -> io::Result<Examined> {
        let status = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let opened = open(directory, name, FileType::from_raw_mode(status.st_mode))?;
        let extended = opened.as_ref().map_or(Ok(Vec::new()), |opened| attributes(opened.as_fd()))?;
        let Stat { st_mode: mode, st_uid: uid, st_gid: gid, .. } = status;
        let attributes = Self { mode, uid, gid, modified: (status.st_mtime, status.st_mtime_nsec as i64), extended };
        Ok(Examined { status, attributes, opened })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Gives them to an entry of the same kind. It was last read when it was last written.
    pub fn apply(&self, directory: BorrowedFd, name: &CStr) -> io::Result<()> {
        // In this order, since chown clears set-ID bits and file capabilities.
        chownat(
            directory,
            name,
            Some(Uid::from_raw(self.uid)),
            Some(Gid::from_raw(self.gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        if let Some(opened) = open(directory, name, self.kind())? {
            // A security module's label is not the owner's to remove.
            let is_unwanted =
                |name: &[u8]| !name.starts_with(b"security.") && self.extended.iter().all(|it| it.0 != name);
            for (name, _) in attributes(opened.as_fd())?.into_iter().filter(|(name, _)| is_unwanted(name)) {
                fremovexattr(&opened, name)?;
            }
            self.extended
                .iter()
                .try_for_each(|(name, value)| fsetxattr(&opened, &name[..], value, XattrFlags::empty()))?;
        }
        if !self.kind().is_symlink() {
            chmodat(directory, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1 };
        Ok(utimensat(
            directory,
            name,
            &Timestamps { last_access: time, last_modification: time },
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}

fn open(directory: BorrowedFd, name: &CStr, kind: FileType) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok((kind.is_file() || kind.is_dir()).then(|| openat(directory, name, flags, Mode::empty())).transpose()?)
}
