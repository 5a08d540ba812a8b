//! A file that has no name until it is finished, so that a process which is killed leaves nothing of it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, linkat, renameat_with};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::durable::{self, DRAFT_PREFIX, directory_of};

/// Only its owner may read it.
///
/// It has a passing name in two cases: throughout, on a file system without `O_TMPFILE` such as NFS or FAT, and for a
/// moment when it replaces a file, since only a rename can do that.
#[derive(Debug)]
pub struct Draft {
    file: File,
    passing_name: PathBuf,
    is_named: bool,
}

impl Draft {
    pub fn new(directory: &Path) -> io::Result<Self> {
        Self::with_passing_name(Self::passing_name_in(directory)?)
    }

    /// For a caller that wants to note the name before a file can have it.
    pub fn passing_name_in(directory: &Path) -> io::Result<PathBuf> {
        let mut random = [0; 8];
        rustix::io::retry_on_intr(|| getrandom(&mut random, GetRandomFlags::empty()))?;
        Ok(directory.join(format!("{DRAFT_PREFIX}{:016x}", u64::from_le_bytes(random))))
    }

    pub fn with_passing_name(passing_name: PathBuf) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, is_named) = match rustix::fs::open(directory_of(&passing_name), flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::OPNOTSUPP) => {
                (File::options().read(true).write(true).create_new(true).mode(0o600).open(&passing_name)?, true)
            }
            unnamed => (unnamed?.into(), false),
        };
        Ok(Self { file, passing_name, is_named })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it the name `path`, or fails with [`ErrorKind::AlreadyExists`]. Nothing is synced.
    pub fn add_as(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_named {
            return self.link(path);
        }
        // NFS has links and not this flag, and FAT the flag and no links.
        match renameat_with(CWD, &self.passing_name, CWD, path, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL) => fs::hard_link(&self.passing_name, path),
            renamed => Ok(renamed.map(|()| self.is_named = false)?),
        }
    }

    /// Gives it the name `path`, whatever had that. Nothing is synced, so this suits a cache that has a checksum.
    pub fn put_at(&mut self, path: &Path) -> io::Result<()> {
        if !self.is_named {
            match self.link(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.link(&self.passing_name)?,
                linked => return linked,
            }
            self.is_named = true;
        }
        fs::rename(&self.passing_name, path).map(|()| self.is_named = false)
    }

    /// As [`Self::put_at`], and it is on disk when this returns. Until then a power cut leaves the old file or the new.
    pub fn publish(mut self, path: &Path) -> io::Result<()> {
        durable::sync_file(&self.file)?;
        self.put_at(path)?;
        // Its count of links has changed, which a sync of the directory need not cover.
        durable::sync_file(&self.file)?;
        match durable::sync(directory_of(path)) {
            // A directory can be open to writing and closed to reading.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(rustix::fs::syncfs(&self.file)?),
            synced => synced,
        }
    }

    /// Before Linux 6.10, linking the descriptor itself takes a capability.
    fn link(&self, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, format!("/proc/self/fd/{}", self.file.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.is_named {
            let _ = fs::remove_file(&self.passing_name);
        }
    }
}
