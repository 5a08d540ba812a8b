//! Replacing a host file or directory, through the mount, with an equal one that belongs to the box.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, fchmod, futimens, mkdirat, openat, readlinkat, renameat,
    renameat_with, statat, symlinkat, unlinkat, utimensat,
};
use rustix::io::Errno;

use cordon_base::Cancellation;
use cordon_sys::tree::{MAX_DEPTH, Writable, copy_attributes, entries, open_directory, times_of};

use super::resolve::is_mount_point;

/// The end of a box that has been killed waits for this much of a copy at most.
const COPIED_AT_ONCE: u64 = 16 << 20;

fn spare_name() -> io::Result<CString> {
    Ok(CString::new(format!(".cordon-{:016x}", RandomState::new().hash_one(())))?)
}

/// Replaces a file or link. With `truncates`, its content is about to go and need not be readable. A file gets the
/// new `mode`, if there is one.
pub(super) fn file(
    directory: BorrowedFd,
    name: &OsStr,
    truncates: bool,
    mode: Option<u32>,
    is_killed: &Cancellation,
) -> io::Result<()> {
    let (name, spare) = (CString::new(name.as_bytes())?, spare_name()?);
    let _writable = Writable::new(directory)?;
    let replaced = copy(directory, &name, &spare, truncates, mode, is_killed)
        .and_then(|()| Ok(renameat(directory, &spare, directory, &name)?));
    if replaced.is_err() {
        // It may not have been made. The first failure is the one to report.
        let _ = unlinkat(directory, &spare, AtFlags::empty());
    }
    replaced
}

fn copy(
    directory: BorrowedFd,
    name: &CStr,
    spare: &CStr,
    truncates: bool,
    mode: Option<u32>,
    is_killed: &Cancellation,
) -> io::Result<()> {
    let status = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
    match FileType::from_raw_mode(status.st_mode) {
        FileType::Symlink => symlinkat(readlinkat(directory, name, Vec::new())?, directory, spare)?,
        FileType::RegularFile => {
            let create = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut copy = File::from(openat(directory, spare, create, Mode::RUSR | Mode::WUSR)?);
            let read = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            match openat(directory, name, read, Mode::empty()) {
                // dpkg's locks, for one, are empty files that only root may read.
                Err(Errno::ACCESS) if truncates || status.st_size == 0 => {}
                original => {
                    let original = File::from(original?);
                    copy_attributes(&original, &copy);
                    while !truncates && io::copy(&mut (&original).take(COPIED_AT_ONCE), &mut copy)? == COPIED_AT_ONCE {
                        is_killed.check()?;
                    }
                }
            }
            fchmod(&copy, Mode::from_raw_mode(mode.unwrap_or(status.st_mode)))?;
        }
        _ => return Err(Errno::OVERFLOW.into()),
    }
    Ok(utimensat(directory, spare, &times_of(&status), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Replaces a directory and all that it holds. If that fails, everything is moved back.
pub(super) fn directory(parent: BorrowedFd, name: &OsStr, is_killed: &Cancellation) -> io::Result<()> {
    let (name, spare) = (CString::new(name.as_bytes())?, spare_name()?);
    let _writable = Writable::new(parent)?;
    let moved = transplant(parent, &name, parent, &spare, 0, is_killed);
    moved.and(transplant(parent, &spare, parent, &name, 0, &Cancellation::default()))
}

/// Renames, or where overlayfs will not, moves piece by piece, into a directory that may already exist.
fn transplant(
    from: BorrowedFd,
    name: &CStr,
    to: BorrowedFd,
    new_name: &CStr,
    depth: usize,
    is_killed: &Cancellation,
) -> io::Result<()> {
    is_killed.check()?;
    if is_mount_point(openat(from, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?) {
        return Err(Errno::BUSY.into());
    }
    let rename = || renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE);
    let Err(refusal) = rename() else { return Ok(()) };
    let status = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    match (FileType::from_raw_mode(status.st_mode), refusal) {
        (FileType::Directory, Errno::XDEV | Errno::ACCESS | Errno::EXIST) if depth < MAX_DEPTH / 2 => {}
        (_, Errno::OVERFLOW) => {
            return file(from, OsStr::from_bytes(name.to_bytes()), false, None, is_killed).and_then(|()| Ok(rename()?));
        }
        _ => return Err(refusal.into()),
    }
    let old = open_directory(from, name)?;
    let old_is_writable = Writable::new(old.as_fd())?;
    let made = mkdirat(to, new_name, Mode::RWXU).is_ok();
    let new = open_directory(to, new_name)?;
    if made {
        copy_attributes(&old, &new);
        fchmod(&new, Mode::from_raw_mode(status.st_mode))?;
    }
    let new_is_writable = Writable::new(new.as_fd())?;
    for (inner, _) in entries(&old)? {
        transplant(old.as_fd(), &inner, new.as_fd(), &inner, depth + 1, is_killed)?;
    }
    drop((old_is_writable, new_is_writable));
    futimens(&new, &times_of(&status))?;
    Ok(unlinkat(from, name, AtFlags::REMOVEDIR)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_copy_for_a_box_that_has_been_killed_is_given_up_and_leaves_nothing() {
        let top = tempfile::tempdir().unwrap();
        let (directory, path) = (File::open(top.path()).unwrap(), top.path().join("large"));
        File::create(&path).unwrap().set_len(COPIED_AT_ONCE + 1).unwrap();
        let inode = path.metadata().unwrap().ino();
        let remake =
            |is_killed| file(directory.as_fd(), "large".as_ref(), false, None, &Cancellation::when(move || is_killed));
        assert!(
            remake(true).is_err() && path.metadata().unwrap().ino() == inode && entries(&directory).unwrap().len() == 1
        );
        remake(false).unwrap();
        assert!(path.metadata().is_ok_and(|it| it.ino() != inode && it.len() == COPIED_AT_ONCE + 1));
    }
}
