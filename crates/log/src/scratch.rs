//! Folders in the state directory that last as long as one command, and the locks that tell the living from leftovers.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::Doing;
use crate::{Freed, Result, Shelf};

/// Removed when it is dropped or, if its process is killed, when the next is made.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new(shelf: &Shelf) -> Result<Self> {
        let parent = shelf.scratch_folder();
        let _alone = lock_folder(&parent)?;
        remove_abandoned(&parent)?;
        let folder = TempDir::new_in(&parent).doing("make a folder in", &parent)?;
        Ok(Self { _lock: lock_folder(folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// How many more bytes its file system takes.
    pub fn room(&self) -> Result<u64> {
        let status = rustix::fs::statvfs(self.path()).doing("look at", self.path())?;
        // Some file systems do not say.
        Ok(if status.f_blocks == 0 { u64::MAX } else { status.f_bavail.saturating_mul(status.f_frsize) })
    }
}

pub fn open_folder(path: &Path) -> Result<File> {
    fs::create_dir_all(path).and_then(|()| File::open(path)).doing("make", path)
}

pub fn lock_folder(path: &Path) -> Result<File> {
    let folder = open_folder(path)?;
    folder.lock().doing("lock", path).map(|()| folder)
}

/// Whether some process has a file or folder locked.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// What a folder holds. One that is missing holds nothing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other.doing("list", folder),
    }
}

/// Removes all in `folder` that no process holds. The caller has locked it, so that nothing is caught being made.
pub fn remove_abandoned(folder: &Path) -> Result<Freed> {
    list(folder)?.iter().filter(|path| !is_held(path)).map(|path| remove(path)).sum()
}

/// Removes a file or a tree, if it is still there.
pub fn remove(path: &Path) -> Result<Freed> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(Freed::default()) };
    let (freed, removed) = if metadata.is_dir() {
        (list(path)?.iter().map(|path| remove(path)).sum::<Result<_>>()?, fs::remove_dir(path))
    } else {
        (Freed { files: 1, bytes: metadata.blocks() * 512 }, fs::remove_file(path))
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Freed::default()),
        other => other.doing("remove", path).map(|()| freed),
    }
}
