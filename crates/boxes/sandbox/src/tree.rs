//! Work on a tree that a box made, and that may therefore be arbitrarily deep, unreadable or full of links.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, Timespec, Timestamps, XattrFlags, chmodat, fchmod, fgetxattr,
    flistxattr, fsetxattr, fstat, openat, renameat, unlinkat,
};
use rustix::io::Errno;
use rustix::path::Arg;

/// Each level of a walk holds a descriptor, and the usual limit on those is 1024.
pub(crate) const MAX_DEPTH: usize = 400;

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

/// A path that names whatever `fd` is open on.
pub(crate) fn fd_path(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub(crate) fn times_of(status: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: status.st_atime, tv_nsec: status.st_atime_nsec as i64 },
        last_modification: Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as i64 },
    }
}

/// A file's extended attributes, as names and values.
pub(crate) fn attributes(file: BorrowedFd) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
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
pub(crate) fn has_attributes(path: &Path) -> bool {
    rustix::fs::llistxattr(path, &mut [0u8; 0]).is_ok_and(|length| length > 0)
}

/// Gives an imitation those extended attributes of a host file that it can take. Overlayfs's own would be orders.
pub(crate) fn copy_attributes(from: impl AsFd, to: impl AsFd) {
    for (name, value) in attributes(from.as_fd()).unwrap_or_default() {
        if !name.starts_with(b"user.overlay.") && !name.starts_with(b"trusted.overlay.") {
            let _ = fsetxattr(&to, name, &value, XattrFlags::empty());
        }
    }
}

/// Lets its owner change a folder, whatever its mode. Dropping this puts back the folder's mode and times, since
/// what cordon does there must not look like a change.
pub(crate) struct Writable<'a> {
    folder: BorrowedFd<'a>,
    restore: Option<Mode>,
    times: Timestamps,
}

impl<'a> Writable<'a> {
    pub fn new(folder: BorrowedFd<'a>) -> io::Result<Self> {
        let status = fstat(folder)?;
        let mode = Mode::from_raw_mode(status.st_mode);
        let restore = (!mode.contains(Mode::RWXU)).then_some(mode);
        if restore.is_some() {
            fchmod(folder, mode | Mode::RWXU)?;
        }
        Ok(Self { folder, restore, times: times_of(&status) })
    }
}

impl Drop for Writable<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::futimens(self.folder, &self.times);
        if let Some(mode) = self.restore {
            let _ = fchmod(self.folder, mode);
        }
    }
}

/// Calls `visit` with the folder, name and status of everything beneath `top`, which may be changing meanwhile.
pub(crate) fn walk(
    top: BorrowedFd,
    visit: &mut impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    walk_from(top, visit, 0)
}

fn walk_from(
    folder: BorrowedFd,
    visit: &mut impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>,
    depth: usize,
) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    for (name, _) in entries(folder)? {
        let status = match rustix::fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            status => status?,
        };
        visit(folder, &name, &status)?;
        if FileType::from_raw_mode(status.st_mode).is_dir() {
            match open_folder(folder, &name) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                inner => walk_from(inner?.as_fd(), visit, depth + 1)?,
            }
        }
    }
    Ok(())
}

pub(crate) fn too_deep() -> io::Error {
    io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep"))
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

/// Lets go of `namespaces`, and then removes the `rubbish` that they may use. If it can, it exits at once and leaves the
/// work to an orphan, so that nobody waits. Should the removal fail, `Home::sweep` tries again.
pub(crate) fn clear_up_and_exit(mut namespaces: Vec<OwnedFd>, rubbish: Option<&Path>) {
    let keep = Vec::from_iter(namespaces.iter().map(AsRawFd::as_raw_fd));
    let mut clear_up = || {
        namespaces.clear();
        let Some(path) = rubbish else { return };
        // The lock keeps `sweep` from starting on it too.
        let folder = std::fs::File::open(path).and_then(|folder| folder.lock().map(|()| folder));
        let _ = folder.and_then(|_locked| remove_tree(path));
    };
    cordon_sys::process::exit_leaving(&keep, &mut clear_up);
    clear_up();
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
            renameat(folder, &name, top, format!(".deep-{}", fstat(&inner)?.st_ino))?;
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
    if fstat(&folder)?.st_mode & 0o700 != 0o700 {
        fchmod(&folder, Mode::RWXU)?;
    }
    Ok(folder)
}
