//! Listing, locking and emptying the directories that several processes share.

use std::fs::{self, File, TryLockError};
use std::io;
use std::iter::Sum;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_base::durable::DRAFT_PREFIX;
use cordon_base::{Context, OrLog, Result};

/// What was removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Freed {
    pub files: u64,
    pub bytes: u64,
}

impl Freed {
    /// Removes a file or a tree, if it is still there.
    pub fn by_removing(path: &Path) -> Result<Self> {
        remove(path)
    }
}

impl Sum for Freed {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self { files: sum.files + part.files, bytes: sum.bytes + part.bytes })
    }
}

/// Turns the failure that says that there is no such file into `None`.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Removes a file that need not be there, and that does no harm if it stays.
pub fn remove_cache(path: &Path) {
    if_exists(fs::remove_file(path)).or_log(format_args!("remove {}", path.display()));
}

/// Makes `path` with `make`, after making its directory if that turns out to be missing.
pub fn with_directory<T>(path: &Path, mut make: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match (make(), path.parent()) {
        (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(directory)?;
            make()
        }
        (result, _) => result,
    }
}

/// Whether this is the name that a file has while it is being written.
pub fn is_draft(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    [DRAFT_PREFIX, ".tmp"].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub fn open_directory(path: &Path) -> Result<File> {
    fs::create_dir_all(path).and_then(|()| File::open(path)).cannot_at("make", path)
}

pub fn lock_directory(path: &Path) -> Result<File> {
    let directory = open_directory(path)?;
    directory.lock().cannot_at("lock", path).map(|()| directory)
}

/// Whether some process has a file or directory locked. Callers free what it guards if not, so a doubt is a failure.
pub fn is_held(path: &Path) -> Result<bool> {
    let Some(file) = if_exists(File::open(path)).cannot_at("open", path)? else { return Ok(false) };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error).cannot_at("lock", path),
    }
}

/// What a directory holds. One that is missing holds nothing.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(if_exists(paths).cannot_at("list", directory)?.unwrap_or_default())
}

/// All in `directory` that no process holds. The caller has locked it, so that nothing is caught being made.
pub fn abandoned(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut abandoned = Vec::new();
    for path in list(directory)? {
        if !is_held(&path)? {
            abandoned.push(path);
        }
    }
    Ok(abandoned)
}

/// Removes a file or a tree, if it is still there.
pub fn remove(path: &Path) -> Result<Freed> {
    let Some(metadata) = if_exists(fs::symlink_metadata(path)).cannot_at("remove", path)? else {
        return Ok(Freed::default());
    };
    let (freed, removed) = if metadata.is_dir() {
        (list(path)?.iter().map(|path| remove(path)).sum::<Result<_>>()?, fs::remove_dir(path))
    } else {
        (Freed { files: 1, bytes: metadata.blocks() * 512 }, fs::remove_file(path))
    };
    Ok(if_exists(removed).cannot_at("remove", path)?.map_or_else(Freed::default, |()| freed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_cannot_be_tried_is_neither_held_nor_free() {
        let top = tempfile::tempdir().unwrap();
        let [held, missing, looped] = ["held", "missing", "looped"].map(|name| top.path().join(name));
        let lock = lock_directory(&held).unwrap();
        assert_eq!((is_held(&held), is_held(&missing)), (Ok(true), Ok(false)));
        drop(lock);
        assert_eq!(abandoned(top.path()), Ok(vec![held]));
        std::os::unix::fs::symlink(&looped, &looped).unwrap();
        assert!(is_held(&looped).is_err() && abandoned(top.path()).is_err());
    }
}
