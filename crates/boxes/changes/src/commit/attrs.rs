//! Giving an entry its owner, extended attributes, mode and times.

use std::io;
use std::os::fd::AsRawFd;

use cordon_sys::own_files;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::dir::Entry;
use crate::meta::{Attrs, Kind, MARK, Owner, Time};
use crate::overlay::is_carried;

/// The user who commits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Committer {
    pub id: Owner,
    /// Whether that is root of the whole machine, who can give files away.
    pub privileged: bool,
}

impl Committer {
    /// Says whether it could. Anyone but root can only move an entry of their own to one of their groups.
    fn give(self, entry: Entry, from: Owner, to: Owner) -> io::Result<bool> {
        if self.privileged {
            let (uid, gid) = (Uid::from_raw(to.uid), Gid::from_raw(to.gid));
            fs::chownat(entry.dir, entry.name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(true);
        }
        Ok(from.uid == self.id.uid && to.uid == self.id.uid && own_files::set_group(entry.dir, entry.name, to.gid)?)
    }
}

/// Sets whatever differs from `wanted`, times aside.
pub(super) fn set(entry: Entry, wanted: &Attrs, committer: Committer) -> io::Result<()> {
    let mut current = entry.meta()?.ok_or(Errno::NOENT)?;
    if current.attrs.owner != wanted.owner && committer.give(entry, current.attrs.owner, wanted.owner)? {
        // That cleared setuid bits and capabilities.
        current = entry.meta()?.ok_or(Errno::NOENT)?;
    }
    if current.kind == Kind::Symlink {
        return Ok(());
    }

    let path = entry.short_path();
    let had = &current.attrs.xattrs;
    for name in had.keys().filter(|name| (is_carried(name) || *name == MARK) && !wanted.xattrs.contains_key(*name)) {
        fs::lremovexattr(&path, &name[..])?;
    }
    for (name, value) in wanted.xattrs.iter().filter(|(name, value)| had.get(*name) != Some(value)) {
        match fs::lsetxattr(&path, &name[..], value, XattrFlags::empty()) {
            // A file system with no attributes still takes the file.
            Err(Errno::NOTSUP) if name == MARK => {}
            set => set?,
        }
    }

    if current.attrs.mode != wanted.mode {
        // chmod follows links, but not one that it reaches by way of an open descriptor.
        let held = fs::openat(entry.dir, entry.name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        fs::chmod(format!("/proc/self/fd/{}", held.as_raw_fd()), Mode::from_raw_mode(wanted.mode))?;
    }
    Ok(())
}

/// Changes only what differs between `from` and `to`, and of that only what nobody else has changed meanwhile. Says
/// whether that was all of it.
pub(super) fn change(entry: Entry, from: &Attrs, to: &Attrs, committer: Committer) -> io::Result<bool> {
    let current = entry.meta()?.ok_or(Errno::NOENT)?.attrs;
    let wanted = to.merge(from, &current);
    set(entry, &wanted, committer)?;
    Ok(wanted.same_but_for_time(&current.merge(from, to)))
}

/// Gives a file what a write in place would have kept and no box can set: its security label, and root's own
/// attributes.
pub(super) fn inherit(entry: Entry, replaced: Entry) -> io::Result<()> {
    let is_kept =
        |name: &[u8]| name.starts_with(b"trusted.") || name == b"security.selinux" || name == b"security.SMACK64";
    for (name, value) in replaced.xattrs()?.iter().filter(|(name, _)| is_kept(name)) {
        match fs::lsetxattr(entry.short_path(), &name[..], value, XattrFlags::empty()) {
            // The security policy has the last word on labels.
            Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP) => {}
            set => set?,
        }
    }
    Ok(())
}

/// Only its owner may date a file. What belongs to another keeps the time of the commit, as it would that of a write.
pub(super) fn set_times(entry: Entry, atime: Option<Time>, mtime: Time) -> io::Result<()> {
    let last_access = atime.map_or(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, Into::into);
    let times = Timestamps { last_access, last_modification: mtime.into() };
    match fs::utimensat(entry.dir, entry.name, &times, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::PERM) => Ok(()),
        set => Ok(set?),
    }
}
