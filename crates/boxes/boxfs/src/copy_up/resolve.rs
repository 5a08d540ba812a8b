//! Looking paths up in a box, from outside it. No look-up can leave the box's root.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_sys::tree::fd_path;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatxFlags, fstat, fstatfs, openat2, statx};
use rustix::io::Errno;

use super::calls::{HelpLevel, Place};

/// A file in the box: its directory, its name there and its status.
pub(super) struct Found {
    pub directory: OwnedFd,
    pub path: PathBuf,
    pub status: Stat,
}

impl Found {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }
}

#[derive(Clone)]
pub(super) struct Resolver {
    root: Arc<OwnedFd>,
    level: HelpLevel,
}

impl Resolver {
    pub fn new(root: Arc<OwnedFd>, level: HelpLevel) -> Self {
        Self { root, level }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// The path, with no link in it, of what is at `place`. `None` if nothing is, or nothing that an overlay holds.
    pub fn real_path(&self, place: &Place) -> io::Result<Option<PathBuf>> {
        match self.resolve(&place.path, if place.follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW }) {
            Ok(file) if fstatfs(&file)?.f_type == libc::OVERLAYFS_SUPER_MAGIC => {
                std::fs::read_link(fd_path(&file)).map(Some)
            }
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            // Only with `--root` may the box enter a directory that its supervisor may not.
            Err(Errno::ACCESS) if self.level == HelpLevel::User => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn is_absent(&self, place: &Place) -> bool {
        matches!(self.resolve(&place.path, OFlags::PATH | OFlags::NOFOLLOW), Err(Errno::NOENT))
    }

    /// As [`Self::real_path`], for a name that need not exist.
    pub fn real_name(&self, place: &Place) -> io::Result<Option<PathBuf>> {
        let Some((directory, name)) = place.path.parent().zip(place.path.file_name()) else { return Ok(None) };
        Ok(self.real_path(&Place { path: directory.into(), follow: true })?.map(|directory| directory.join(name)))
    }

    pub fn open(&self, place: &Place) -> io::Result<(OwnedFd, Stat)> {
        let file =
            self.resolve(&place.path, if place.follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW })?;
        let status = fstat(&file)?;
        Ok((file, status))
    }

    /// Finds the directory that really holds `file`, which a link may have led to.
    pub fn locate(&self, file: &OwnedFd, status: Stat) -> io::Result<Found> {
        let place = Place { path: std::fs::read_link(fd_path(file))?, follow: false };
        let (directory, _) = self.open_parent(&place)?;
        Ok(Found { directory, path: place.path, status })
    }

    pub fn open_parent<'a>(&self, place: &'a Place) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = place.path.parent().zip(place.path.file_name()).ok_or(Errno::INVAL)?;
        let directory = self.resolve(parent, OFlags::RDONLY | OFlags::DIRECTORY)?;
        if fstatfs(&directory)?.f_type != libc::OVERLAYFS_SUPER_MAGIC {
            return Err(Errno::XDEV.into());
        }
        Ok((directory, name))
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let attempt = || openat2(&*self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), within);
        // A `..` is refused if anything on the machine was renamed meanwhile.
        std::iter::repeat_with(attempt)
            .take(32)
            .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }
}

/// The kernel protects a mount point only from its own mount namespace. From outside, renaming one would unmount it.
pub(super) fn is_mount_point(file: impl AsFd) -> bool {
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(rustix::fs::StatxAttributes::MOUNT_ROOT))
}
