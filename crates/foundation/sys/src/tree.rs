//! Work on a tree that a box made, and that may therefore be arbitrarily deep, unreadable or full of links.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use cordon_base::OrLog;
use rustix::buffer::spare_capacity;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, Timespec, Timestamps, XattrFlags, chmodat, fchmod, fgetxattr,
    flistxattr, fsetxattr, fstat, openat, renameat, unlinkat,
};
use rustix::io::Errno;
use rustix::path::Arg;

/// Each level of a walk holds a descriptor, and the usual limit on those is 1024.
pub const MAX_DEPTH: usize = 400;

pub fn open_directory(parent: impl AsFd, name: impl Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// What `directory` holds, without `.` and `..`. A type may be unknown.
pub fn entries(directory: impl AsFd) -> io::Result<Vec<(CString, FileType)>> {
    let mut found = Vec::new();
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        if entry.file_name() != c"." && entry.file_name() != c".." {
            found.push((entry.file_name().to_owned(), entry.file_type()));
        }
    }
    Ok(found)
}

/// A path that names whatever `fd` is open on.
pub fn fd_path(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub fn times_of(status: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: status.st_atime, tv_nsec: status.st_atime_nsec as i64 },
        last_modification: Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as i64 },
    }
}

/// A file's extended attributes, as names and values.
pub fn attributes(file: BorrowedFd) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    /// The kernel's limit on a value, and on the list of names.
    const LARGEST: usize = 64 << 10;
    let (mut names, mut value) = (Vec::with_capacity(LARGEST), Vec::with_capacity(LARGEST));
    flistxattr(file, spare_capacity(&mut names))?;
    let read = |name: &[u8]| {
        value.clear();
        fgetxattr(file, name, spare_capacity(&mut value))?;
        Ok((name.to_vec(), value.clone()))
    };
    names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}

/// Few files have any, and this tells without opening one.
pub fn has_attributes(path: &Path) -> bool {
    rustix::fs::llistxattr(path, &mut [0u8; 0]).is_ok_and(|length| length > 0)
}

/// Gives a stand-in those extended attributes of a host file that it can take. Overlayfs's own are left out, since
/// it would act on them.
pub fn copy_attributes(from: impl AsFd, to: impl AsFd) {
    for (name, value) in attributes(from.as_fd()).unwrap_or_default() {
        if !name.starts_with(b"user.overlay.") && !name.starts_with(b"trusted.overlay.") {
            // An ordinary user may not set most `security.` and `trusted.` attributes.
            let _ = fsetxattr(&to, name, &value, XattrFlags::empty());
        }
    }
}

/// Lets its owner change a directory, whatever its mode. Dropping this puts back the directory's mode and times, since
/// what cordon does there must not look like a change.
pub struct Writable<'a> {
    directory: BorrowedFd<'a>,
    restore: Option<Mode>,
    times: Timestamps,
}

impl<'a> Writable<'a> {
    pub fn new(directory: BorrowedFd<'a>) -> io::Result<Self> {
        let status = fstat(directory)?;
        let mode = Mode::from_raw_mode(status.st_mode);
        let restore = (!mode.contains(Mode::RWXU)).then_some(mode);
        if restore.is_some() {
            fchmod(directory, mode | Mode::RWXU)?;
        }
        Ok(Self { directory, restore, times: times_of(&status) })
    }
}

impl Drop for Writable<'_> {
    fn drop(&mut self) {
        rustix::fs::futimens(self.directory, &self.times).or_log("restore a folder's times");
        if let Some(mode) = self.restore {
            fchmod(self.directory, mode).or_log("restore a folder's mode");
        }
    }
}

/// Calls `visit` with the directory, name and status of everything beneath `top`, which may be changing meanwhile.
pub fn walk(top: BorrowedFd, visit: &mut impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>) -> io::Result<()> {
    walk_from(top, visit, 0)
}

fn walk_from(
    directory: BorrowedFd,
    visit: &mut impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>,
    depth: usize,
) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    for (name, _) in entries(directory)? {
        let status = match rustix::fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            status => status?,
        };
        visit(directory, &name, &status)?;
        if FileType::from_raw_mode(status.st_mode).is_dir() {
            match open_directory(directory, &name) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                inner => walk_from(inner?.as_fd(), visit, depth + 1)?,
            }
        }
    }
    Ok(())
}

pub fn too_deep() -> io::Error {
    io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep"))
}

/// Removes the directory `path` and all that it holds, whatever its modes or depth. Links are never followed.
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
    /// Directories too deep to enter were moved to the top, for another pass.
    ExceptHoisted,
}

fn empty(top: BorrowedFd, directory: BorrowedFd, depth: usize) -> io::Result<Emptied> {
    let mut outcome = Emptied::Wholly;
    for (name, kind) in entries(directory)? {
        if kind != FileType::Directory {
            match unlinkat(directory, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {}
                result => {
                    result?;
                    continue;
                }
            }
        }
        if unlinkat(directory, &name, AtFlags::REMOVEDIR).is_ok() {
            continue;
        }
        let inner = open_to_empty(directory, &name)?;
        if depth == MAX_DEPTH {
            renameat(directory, &name, top, format!(".deep-{}", fstat(&inner)?.st_ino))?;
            outcome = Emptied::ExceptHoisted;
            continue;
        }
        if empty(top, inner.as_fd(), depth + 1)? == Emptied::ExceptHoisted {
            outcome = Emptied::ExceptHoisted;
        }
        unlinkat(directory, &name, AtFlags::REMOVEDIR)?;
    }
    Ok(outcome)
}

fn open_to_empty(parent: BorrowedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let directory = match open_directory(parent, name) {
        // A link would have given ELOOP or ENOTDIR, so this follows none.
        Err(Errno::ACCESS) => chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and(open_directory(parent, name))?,
        opened => opened?,
    };
    if fstat(&directory)?.st_mode & 0o700 != 0o700 {
        fchmod(&directory, Mode::RWXU)?;
    }
    Ok(directory)
}
