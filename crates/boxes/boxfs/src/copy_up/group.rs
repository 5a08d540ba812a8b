//! Noting the group that a rootless box has given a file.

use std::io;
use std::os::fd::OwnedFd;

use cordon_changes::GROUP;
use cordon_sys::tree::fd_path;
use rustix::fs::{FileType, Mode, XattrFlags, chmod, fstat, fstatfs, getxattr, setxattr};

pub(super) fn is_noted(file: &OwnedFd) -> bool {
    getxattr(fd_path(file), GROUP, &mut [0u8; 0]).is_ok()
}

/// Only a file or directory of an overlay can hold the note. The group of anything else does not outlast the box, or means
/// nothing.
pub(super) fn note(file: &OwnedFd, gid: u32) -> io::Result<()> {
    let (status, path) = (fstat(file)?, fd_path(file));
    let (kind, mode) = (FileType::from_raw_mode(status.st_mode), Mode::from_raw_mode(status.st_mode));
    if !(kind.is_file() || kind.is_dir()) || fstatfs(file)?.f_type != libc::OVERLAYFS_SUPER_MAGIC {
        return Ok(());
    }
    // Setting an attribute takes permission to write, which chown does not.
    chmod(&path, mode | Mode::WUSR)?;
    let noted = setxattr(&path, GROUP, gid.to_string().as_bytes(), XattrFlags::empty());
    // As chown does, it keeps a program from running as a group or user that it was not meant to.
    let set_id = if mode.contains(Mode::XGRP) { Mode::SUID | Mode::SGID } else { Mode::SUID };
    chmod(&path, if kind.is_file() && noted.is_ok() { mode - set_id } else { mode })?;
    Ok(noted?)
}
