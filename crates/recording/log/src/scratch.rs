//! Folders in the state directory that last as long as one command, and the locks that tell the living from leftovers.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use cordon_base::durable::DRAFT_PREFIX;
use cordon_base::{Context, Result};
use tempfile::TempDir;

use crate::{Catalog, Freed};

/// A link in a scratch folder to a file elsewhere that is to go with it.
const DRAFT: &str = "draft";

/// Removed when it is dropped or, if its process is killed, when the next is made.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new(catalog: &Catalog) -> Result<Self> {
        let parent = catalog.scratch_folder();
        let _alone = lock_folder(&parent)?;
        remove_abandoned_in(&parent)?;
        let folder = TempDir::new_in(&parent).cannot_at("make a folder in", &parent)?;
        Ok(Self { _lock: lock_folder(folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// If this process is killed, whoever clears this folder away also removes the draft whose passing name is `path`.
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

/// Removes the scratch folders of processes that were killed. It makes nothing, so it works on a full disk.
pub fn clear(catalog: &Catalog) -> Result<Freed> {
    let parent = catalog.scratch_folder();
    if !parent.exists() {
        return Ok(Freed::default());
    }
    lock_folder(&parent).and_then(|_alone| remove_abandoned_in(&parent))
}

fn remove_abandoned_in(parent: &Path) -> Result<Freed> {
    let clear = |folder: &PathBuf| {
        let draft = fs::read_link(folder.join(DRAFT)).ok().filter(|draft| is_draft(draft) && !draft.is_dir());
        // It is outside the state directory, perhaps on a disk that is read-only by now, and must not stop the rest.
        let elsewhere = draft.and_then(|draft| remove(&draft).ok()).unwrap_or_default();
        remove(folder).map(|freed| [freed, elsewhere].into_iter().sum::<Freed>())
    };
    list(parent)?.iter().filter(|folder| !is_held(folder)).map(clear).sum()
}

/// Whether this is the name that a file has while it is being written.
pub fn is_draft(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    [DRAFT_PREFIX, ".tmp"].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub fn open_folder(path: &Path) -> Result<File> {
    fs::create_dir_all(path).and_then(|()| File::open(path)).cannot_at("make", path)
}

pub fn lock_folder(path: &Path) -> Result<File> {
    let folder = open_folder(path)?;
    folder.lock().cannot_at("lock", path).map(|()| folder)
}

/// Whether some process has a file or folder locked.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// What a folder holds. One that is missing holds nothing.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other.cannot_at("list", folder),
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
        other => other.cannot_at("remove", path).map(|()| freed),
    }
}
