//! Directories in the state directory that last as long as one command. A lock tells the living from leftovers.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cordon_base::{Context, OrLog, Result};
use tempfile::TempDir;

use crate::catalog::Catalog;
use crate::directory::{Freed, abandoned, is_draft, lock_directory, remove};

/// A link in a scratch directory to a file elsewhere that is to go with it.
const DRAFT: &str = "draft";

/// Removed when it is dropped or, if its process is killed, when the next is made.
#[derive(Debug)]
pub struct Scratch {
    directory: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new(catalog: &Catalog) -> Result<Self> {
        let parent = catalog.scratch_directory();
        let _alone = lock_directory(&parent)?;
        remove_abandoned_in(&parent)?;
        let directory = TempDir::new_in(&parent).cannot_at("make a directory in", &parent)?;
        Ok(Self { _lock: lock_directory(directory.path())?, directory })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// If this process is killed, whoever clears this directory away also removes the draft whose passing name is
    /// `path`.
    pub fn adopt_draft(&self, path: &Path) -> Result<()> {
        std::path::absolute(path)
            .and_then(|path| symlink(path, self.path().join(DRAFT)))
            .cannot_at("write in", self.path())
    }

    /// A file with no name.
    pub(crate) fn file(&self) -> Result<File> {
        tempfile::tempfile_in(self.path()).cannot_at("make a file in", self.path())
    }

    /// How many more bytes its file system takes.
    pub(crate) fn room(&self) -> Result<u64> {
        let status = rustix::fs::statvfs(self.path()).cannot_at("look at", self.path())?;
        // Some file systems do not say.
        Ok(if status.f_blocks == 0 { u64::MAX } else { status.f_bavail.saturating_mul(status.f_frsize) })
    }
}

/// Removes the scratch directorys of processes that were killed. It makes nothing, so it works on a full disk.
pub fn clear(catalog: &Catalog) -> Result<Freed> {
    let parent = catalog.scratch_directory();
    if !parent.exists() {
        return Ok(Freed::default());
    }
    lock_directory(&parent).and_then(|_alone| remove_abandoned_in(&parent))
}

fn remove_abandoned_in(parent: &Path) -> Result<Freed> {
    let clear = |directory: &PathBuf| {
        let draft = fs::read_link(directory.join(DRAFT)).ok().filter(|draft| is_draft(draft) && !draft.is_dir());
        // It is outside the state directory, perhaps on a disk that is read-only by now, and must not stop the rest.
        let elsewhere = draft.and_then(|draft| remove(&draft).or_log("remove an unfinished file")).unwrap_or_default();
        remove(directory).map(|freed| [freed, elsewhere].into_iter().sum::<Freed>())
    };
    abandoned(parent)?.iter().map(clear).sum()
}
