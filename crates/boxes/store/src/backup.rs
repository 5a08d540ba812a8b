//! A copy of a box's changes, to go back to after an alarm.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cordon_base::{Context, OrLog, Result, os_text};
use cordon_confine::{OwnerJob, OwnerProcess};
use cordon_sys::tree::{open_directory, remove_tree, walk};
use rustix::fs::{CWD, FileType, RenameFlags, Stat, renameat_with};
use serde::{Deserialize, Serialize};

use crate::LockedBox;
use crate::copy::copy_and_sync;
use crate::layout::{BACKUP, CHANGES};

/// The box must not be mounted during any of its methods, and this process must have one thread, or a fork server.
/// Dropping it removes the copy.
pub struct Backup {
    path: PathBuf,
}

impl Backup {
    pub fn take(locked: &LockedBox) -> Result<Self> {
        let backup = Self { path: locked.path().join(BACKUP) };
        Job::Take(locked.path().into()).run_for(locked).cannot_at("keep the box's files in", &backup.path)?;
        Ok(backup)
    }

    /// Gives the box its changes as they were. This can be done any number of times.
    pub fn restore(&self, locked: &LockedBox) -> Result<()> {
        Job::Restore(locked.path().into()).run_for(locked).cannot("roll the box's files back")
    }

    /// False only if the box has made, written or removed nothing since that time, so that restoring loses nothing.
    pub fn may_lose_work(locked: &LockedBox, since: SystemTime) -> bool {
        // File times come from a clock that lags by a tick.
        let since =
            since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(Duration::from_millis(10));
        let since = (since.as_secs() as i64, u64::from(since.subsec_nanos()));
        let mut check_older = |_: BorrowedFd, _: &CStr, status: &Stat| {
            // Making and pruning the scaffold moves the ctime of the directories round it.
            let time = match FileType::from_raw_mode(status.st_mode) {
                FileType::Directory => (status.st_mtime, status.st_mtime_nsec),
                _ => (status.st_ctime, status.st_ctime_nsec),
            };
            if time >= since { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(()) }
        };
        !open_directory(locked.directory(), "upper").is_ok_and(|upper| walk(upper.as_fd(), &mut check_older).is_ok())
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        // A copy that cannot be removed now goes with the box.
        remove_tree(&self.path).or_log("remove the copy of the box's files");
    }
}

/// Each has the box's directory.
#[derive(Serialize, Deserialize)]
enum Job {
    Take(#[serde(with = "os_text")] PathBuf),
    Restore(#[serde(with = "os_text")] PathBuf),
}

impl Job {
    fn run_for(self, locked: &LockedBox) -> Result<()> {
        OwnerProcess::spawn(locked.owner(), self, Vec::new())?.finish()
    }
}

impl OwnerJob for Job {
    fn run(self, _: Vec<OwnedFd>) -> Result<()> {
        match self {
            Self::Take(directory) => Ok(copy_changes(&directory, &directory.join(BACKUP))?),
            Self::Restore(directory) => Ok(restore(&directory)?),
        }
    }
}

fn copy_changes(from: &Path, to: &Path) -> io::Result<()> {
    remove_tree(to)?;
    fs::create_dir(to)?;
    copy_and_sync(from, to, |name| CHANGES.contains(&name))
}

fn restore(directory: &Path) -> io::Result<()> {
    let draft = directory.join(BACKUP).join("draft");
    copy_changes(&directory.join(BACKUP), &draft)?;
    for name in CHANGES {
        let (own, old) = (directory.join(name), draft.join(name));
        match (own.try_exists()?, old.try_exists()?) {
            (true, true) => renameat_with(CWD, own, CWD, old, RenameFlags::EXCHANGE)?,
            (true, false) => fs::rename(own, old)?,
            (false, true) => fs::rename(old, own)?,
            (false, false) => {}
        }
    }
    remove_tree(&draft)
}
