//! Keeps `gc` from freeing content that a recorder or an import relies on, and no log names yet.
//!
//! Each of them appends a content's hash to a file of its own in `claims/` before it looks for that content or stores
//! it. Two locks make that enough:
//!
//! - `claims/` is locked shared around each append, and exclusively while `gc` reads claims and frees a batch. So either
//!   `gc` sees the claim, or the claimant sees that the content is gone and stores it again.
//! - The store's directory is locked for the whole of a `gc`, and no file of claims is withdrawn meanwhile: its log may have
//!   been read before it was finished.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use parking_lot::Mutex;

use crate::directory::{Freed, abandoned, list, lock_directory, open_directory, remove, remove_cache};
use crate::hash::Hash;
use crate::segment::read_struct;

const DIRECTORY: &str = "claims";
const MOST_REMEMBERED: usize = 1 << 15;

/// The claims of one process, which last until this is dropped.
#[derive(Debug)]
pub struct Claims {
    store: PathBuf,
    made: Mutex<Option<ClaimFile>>,
}

#[derive(Debug)]
struct ClaimFile {
    directory: File,
    file: File,
    path: PathBuf,
    recent: HashSet<Hash>,
}

impl Claims {
    pub fn in_store(store: &Path) -> Self {
        Self { store: store.to_owned(), made: Mutex::default() }
    }

    pub fn claim(&self, hashes: &[Hash]) -> Result<()> {
        let mut made = self.made.lock();
        let made = match &mut *made {
            Some(made) => made,
            none => none.insert(ClaimFile::new(&self.store.join(DIRECTORY))?),
        };
        made.append(hashes).cannot_at("write", &made.path)
    }
}

impl ClaimFile {
    fn new(place: &Path) -> Result<Self> {
        let directory = open_directory(place)?;
        let (file, path) = while_shared(&directory, || {
            let (file, path) = tempfile::NamedTempFile::new_in(place)?.keep()?;
            file.lock().map(|()| (file, path))
        })
        .cannot_at("make a file in", place)?;
        Ok(Self { directory, file, path, recent: HashSet::new() })
    }

    fn append(&mut self, hashes: &[Hash]) -> io::Result<()> {
        let new = Vec::from_iter(hashes.iter().filter(|hash| !self.recent.contains(hash)).flat_map(|hash| hash.0));
        if !new.is_empty() {
            while_shared(&self.directory, || (&self.file).write_all(&new))?;
            if self.recent.len() >= MOST_REMEMBERED {
                self.recent.clear();
            }
            self.recent.extend(hashes);
        }
        Ok(())
    }
}

fn while_shared<T>(directory: &File, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // The recorder's timer interrupts whatever it waits for.
    rustix::io::retry_on_intr(|| rustix::fs::flock(directory, rustix::fs::FlockOperation::LockShared))?;
    let outcome = work();
    directory.unlock().and(outcome)
}

impl Drop for Claims {
    fn drop(&mut self) {
        if let Some(made) = self.made.get_mut()
            && let Ok(store) = File::open(&self.store)
            && store.try_lock_shared().is_ok()
        {
            // Otherwise a later `gc` removes it.
            remove_cache(&made.path);
        }
    }
}

/// Everyone's claims, as the one `gc` that is running sees them.
pub(crate) struct AllClaims {
    directory: PathBuf,
    _alone: File,
    /// How far each file has been read.
    read: HashMap<PathBuf, u64>,
}

impl AllClaims {
    /// Drops the claims of processes that have ended. Their logs are complete, so this must precede reading logs.
    pub fn open(store: &Path) -> Result<(Self, Freed)> {
        let all_claims =
            Self { _alone: lock_directory(store)?, directory: store.join(DIRECTORY), read: HashMap::new() };
        let _still = lock_directory(&all_claims.directory)?;
        let freed = abandoned(&all_claims.directory)?.iter().map(|path| remove(path)).sum::<Result<_>>()?;
        Ok((all_claims, freed))
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(list(&self.directory)?.is_empty())
    }

    /// Adds new claims to `used`, and allows no more until the result is dropped.
    pub fn freeze(&mut self, used: &mut HashSet<Hash>) -> Result<File> {
        let still = lock_directory(&self.directory)?;
        for path in list(&self.directory)? {
            let done = self.read.entry(path.clone()).or_default();
            let mut file = BufReader::new(File::open(&path).cannot_at("open", &path)?);
            file.seek(io::SeekFrom::Start(*done)).cannot_at("read", &path)?;
            while let Some(hash) = read_struct(&mut file).cannot_at("read", &path)? {
                used.insert(hash);
                *done += size_of::<Hash>() as u64;
            }
        }
        Ok(still)
    }
}
