//! The host's files, as far as planning needs to know them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cordon_base::OrLog;
use cordon_changes::Pins;
use cordon_sys::btrfs;
use rustix::fs::{Access, AtFlags, CWD, FileType, access, statat};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Directory,
    File,
    Link,
    /// A socket, pipe or device.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStatus {
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

pub trait Host {
    /// What is at `path` itself, if anything that the user can reach.
    fn look(&self, path: &Path) -> Option<FileStatus>;

    /// The names in `directory`; none if it cannot be listed.
    fn list(&self, directory: &Path) -> Vec<OsString>;

    /// As [`Self::list`], but may leave out what is no directory.
    fn list_directories(&self, directory: &Path) -> Vec<OsString> {
        self.list(directory)
    }

    /// Whether `directory` holds nothing.
    fn is_empty(&self, directory: &Path) -> bool {
        self.list(directory).is_empty()
    }

    /// The outermost subvolumes beneath `directory`, which is on Btrfs.
    fn subvolumes(&self, directory: &Path) -> Vec<PathBuf>;

    /// The user's access to `path` as `rwx` bits, which an access list may make wider than the mode says.
    fn access(&self, path: &Path) -> u32;
}

#[derive(Default)]
pub struct RealHost {
    pins: Pins,
    /// Planning asks about most paths several times.
    looks: RefCell<HashMap<OsString, Option<FileStatus>>>,
}

impl RealHost {
    /// The host with these in the place of its own directories.
    pub fn with_pins(pins: Pins) -> Self {
        Self { pins, ..Self::default() }
    }
}

impl FileStatus {
    fn at(path: &Path) -> Option<Self> {
        let found = statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT).ok()?;
        Some(Self {
            kind: match FileType::from_raw_mode(found.st_mode) {
                FileType::Directory => Kind::Directory,
                FileType::RegularFile => Kind::File,
                FileType::Symlink => Kind::Link,
                _ => Kind::Special,
            },
            mode: found.st_mode & 0o7777,
            uid: found.st_uid,
            gid: found.st_gid,
            size: found.st_size as u64,
            modified: (found.st_mtime, found.st_mtime_nsec as i64),
            changed: (found.st_ctime, found.st_ctime_nsec as i64),
        })
    }
}

impl Host for RealHost {
    fn look(&self, path: &Path) -> Option<FileStatus> {
        *self.looks.borrow_mut().entry(path.into()).or_insert_with(|| FileStatus::at(&self.pins.source(path)))
    }

    fn list(&self, directory: &Path) -> Vec<OsString> {
        entries(&self.pins.source(directory)).map(|entry| entry.file_name()).collect()
    }

    fn list_directories(&self, directory: &Path) -> Vec<OsString> {
        let directory = &self.pins.source(directory);
        // Most directories are leaves. Two links mean no subdirectory; file systems that do not count them say one.
        if rustix::fs::stat(directory).is_ok_and(|found| found.st_nlink == 2) {
            return Vec::new();
        }
        let is_directory = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        entries(directory).filter(is_directory).map(|entry| entry.file_name()).collect()
    }

    fn is_empty(&self, directory: &Path) -> bool {
        let directory = &self.pins.source(directory);
        rustix::fs::stat(directory).is_ok_and(|found| found.st_nlink <= 2) && entries(directory).next().is_none()
    }

    fn subvolumes(&self, directory: &Path) -> Vec<PathBuf> {
        let found = fs::File::open(directory).and_then(|directory| btrfs::subvolumes_beneath(directory.as_fd()));
        found.or_log("list subvolumes").into_iter().flatten().map(|path| directory.join(path)).collect()
    }

    fn access(&self, path: &Path) -> u32 {
        let path = &self.pins.source(path);
        let granted = [Access::READ_OK, Access::WRITE_OK, Access::EXEC_OK].map(|how| access(path, how).is_ok());
        granted.into_iter().fold(0, |bits, granted| bits << 1 | u32::from(granted))
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().map_while(Result::ok)
}
