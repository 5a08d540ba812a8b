//! Copying entries of a box's directory exactly: with holes, hard links, attributes and times.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_sys::tree::{MAX_DEPTH, entries, open_directory, too_deep};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, SeekFrom, Stat, ioctl_ficlone, linkat, mkdirat, mknodat, openat, readlinkat, seek,
    symlinkat,
};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::attributes::{Attributes, Examined};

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
        let Examined { status, attributes, opened } = Attributes::examine(from, name)?;
        let kind = attributes.kind();
        if !kind.is_dir() && status.st_nlink > 1 {
            if let Some(first) = self.linked.get(&status.st_ino) {
                return Ok(linkat(self.top, first, to, name, AtFlags::empty())?);
            }
            self.linked.insert(status.st_ino, path.clone());
        }
        match opened {
            Some(_) if kind.is_dir() && path.components().count() > MAX_DEPTH => return Err(too_deep()),
            Some(old) if kind.is_dir() => {
                mkdirat(to, name, Mode::RWXU)?;
                let new = open_directory(to, name)?;
                for (inner, _) in entries(&old)? {
                    self.copy(old.as_fd(), new.as_fd(), &inner, &path)?;
                }
            }
            Some(old) => copy_content(&old.into(), &create_file(to, name, Mode::empty())?, &status)?,
            None if kind.is_symlink() => symlinkat(readlinkat(from, name, Vec::new())?, to, name)?,
            None => mknodat(to, name, kind, Mode::empty(), status.st_rdev)?,
        }
        attributes.apply(to, name)
    }
}

/// Makes a file that its owner may read and write, whatever other permissions `mode` gives. It is open for writing.
pub fn create_file(directory: impl AsFd, name: impl Arg, mode: Mode) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, mode | Mode::RUSR | Mode::WUSR)?.into())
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
