//! Copying entries of a box's directory exactly: with holes, hard links, attributes and times.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_sys::tree::{MAX_DEPTH, attributes, entries, open_directory, times_of, too_deep};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, SeekFrom, Stat, Uid, XattrFlags, chmodat, chownat, fsetxattr,
    ioctl_ficlone, linkat, mkdirat, mknodat, openat, readlinkat, seek, statat, symlinkat, utimensat,
};
use rustix::io::Errno;

pub fn copy_and_sync(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let to = copy_entries(from, to, is_wanted)?;
    // A sync waits for everyone's writes, and a new box has nothing to lose.
    if entries(&to)?.is_empty() { Ok(()) } else { Ok(rustix::fs::syncfs(&to)?) }
}

/// Returns the directory `to`, open.
pub fn copy_entries(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<OwnedFd> {
    let (from, to) = (open_directory(CWD, from)?, open_directory(CWD, to)?);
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
    fn copy(&mut self, from: BorrowedFd, to: BorrowedFd, name: &CStr, directory: &Path) -> io::Result<()> {
        let path = directory.join(OsStr::from_bytes(name.to_bytes()));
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
                let (old, new) = opened.insert((open_directory(from, name)?, open_directory(to, name)?));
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
pub fn copy_content(mut old: &File, mut new: &File, status: &Stat) -> io::Result<()> {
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
