//! Work on a tree that a box made, and that may therefore be arbitrarily deep, unreadable or full of links.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::path::Arg;

/// Each level of a walk holds a descriptor, and the usual limit on those is 1024.
const MAX_DEPTH: usize = 400;

pub(crate) fn open_folder(parent: impl AsFd, name: impl Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// What `folder` holds, without `.` and `..`. A type may be unknown.
pub(crate) fn entries(folder: impl AsFd) -> io::Result<Vec<(CString, FileType)>> {
    let mut found = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        if entry.file_name() != c"." && entry.file_name() != c".." {
            found.push((entry.file_name().to_owned(), entry.file_type()));
        }
    }
    Ok(found)
}

/// Removes the folder `path` and all that it holds, whatever its modes or depth. Links are never followed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = match open_to_empty(CWD, &path.as_cow_c_str()?) {
        Err(Errno::NOENT) => return Ok(()),
        opened => opened?,
    };
    while empty(top.as_fd(), top.as_fd(), 0)? == Emptied::ExceptHoisted {}
    std::fs::remove_dir(path)
}

#[derive(PartialEq)]
enum Emptied {
    Wholly,
    /// Folders too deep to enter were moved to the top, for another pass.
    ExceptHoisted,
}

fn empty(top: BorrowedFd, folder: BorrowedFd, depth: usize) -> io::Result<Emptied> {
    let mut outcome = Emptied::Wholly;
    for (name, kind) in entries(folder)? {
        if kind != FileType::Directory {
            match unlinkat(folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {}
                result => {
                    result?;
                    continue;
                }
            }
        }
        if unlinkat(folder, &name, AtFlags::REMOVEDIR).is_ok() {
            continue;
        }
        let inner = open_to_empty(folder, &name)?;
        if depth == MAX_DEPTH {
            renameat(folder, &name, top, format!(".deep-{}", rustix::fs::fstat(&inner)?.st_ino))?;
            outcome = Emptied::ExceptHoisted;
            continue;
        }
        if empty(top, inner.as_fd(), depth + 1)? == Emptied::ExceptHoisted {
            outcome = Emptied::ExceptHoisted;
        }
        unlinkat(folder, &name, AtFlags::REMOVEDIR)?;
    }
    Ok(outcome)
}

fn open_to_empty(parent: BorrowedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let folder = match open_folder(parent, name) {
        // A link would have given ELOOP or ENOTDIR, so this follows none.
        Err(Errno::ACCESS) => chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and(open_folder(parent, name))?,
        opened => opened?,
    };
    if rustix::fs::fstat(&folder)?.st_mode & 0o700 != 0o700 {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    Ok(folder)
}
