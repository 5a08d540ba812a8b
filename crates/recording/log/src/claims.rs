//! Keeps `gc` from freeing content that a recorder or an import relies on, and no log names yet.
//!
//! Each of them appends a content's hash to a file of its own in `claims/` before it looks for that content or stores
//! it. Two locks make that enough:
//!
//! - `claims/` is locked shared around each append, and exclusively while `gc` reads claims and frees a batch. So either
//!   `gc` sees the claim, or the claimant sees that the content is gone and stores it again.
//! - The store's folder is locked for the whole of a `gc`, and no file of claims is withdrawn meanwhile: its log may have
//!   been read before it was finished.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use parking_lot::Mutex;

use crate::scratch::{self, lock_folder, open_folder};
use crate::segment::fill;
use crate::{Freed, Hash};

const FOLDER: &str = "claims";
const MOST_REMEMBERED: usize = 1 << 15;

/// The claims of one process, which last until this is dropped.
#[derive(Debug)]
pub struct Claims {
    store: PathBuf,
    made: Mutex<Option<Made>>,
}

#[derive(Debug)]
struct Made {
    folder: File,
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
            none => none.insert(Made::new(&self.store.join(FOLDER))?),
        };
        made.append(hashes).cannot_at("write", &made.path)
    }
}

impl Made {
    fn new(place: &Path) -> Result<Self> {
        let folder = open_folder(place)?;
        let (file, path) = while_shared(&folder, || {
            let (file, path) = tempfile::NamedTempFile::new_in(place)?.keep()?;
            file.lock().map(|()| (file, path))
        })
        .cannot_at("make a file in", place)?;
        Ok(Self { folder, file, path, recent: HashSet::new() })
    }

    fn append(&mut self, hashes: &[Hash]) -> io::Result<()> {
        let new = Vec::from_iter(hashes.iter().filter(|hash| !self.recent.contains(hash)).flat_map(|hash| hash.0));
        if !new.is_empty() {
            while_shared(&self.folder, || (&self.file).write_all(&new))?;
            if self.recent.len() >= MOST_REMEMBERED {
                self.recent.clear();
            }
            self.recent.extend(hashes);
        }
        Ok(())
    }
}

fn while_shared<T>(folder: &File, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    // The recorder's timer interrupts whatever it waits for.
    rustix::io::retry_on_intr(|| rustix::fs::flock(folder, rustix::fs::FlockOperation::LockShared))?;
    let outcome = work();
    folder.unlock().and(outcome)
}

impl Drop for Claims {
    fn drop(&mut self) {
        if let Some(made) = self.made.get_mut()
            && let Ok(store) = File::open(&self.store)
            && store.try_lock_shared().is_ok()
        {
            // Otherwise a later `gc` removes it.
            let _ = fs::remove_file(&made.path);
        }
    }
}

/// Everyone's claims, as the one `gc` that is running sees them.
pub(crate) struct Register {
    folder: PathBuf,
    _alone: File,
    /// How far each file has been read.
    read: HashMap<PathBuf, u64>,
}

impl Register {
    /// Drops the claims of processes that have ended. Their logs are complete, so this must precede reading logs.
    pub fn open(store: &Path) -> Result<(Self, Freed)> {
        let register = Self { _alone: lock_folder(store)?, folder: store.join(FOLDER), read: HashMap::new() };
        let _still = lock_folder(&register.folder)?;
        scratch::remove_abandoned(&register.folder).map(|freed| (register, freed))
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(scratch::list(&self.folder)?.is_empty())
    }

    /// Adds new claims to `used`, and allows no more until the result is dropped.
    pub fn freeze(&mut self, used: &mut HashSet<Hash>) -> Result<File> {
        let still = lock_folder(&self.folder)?;
        for path in scratch::list(&self.folder)? {
            let done = self.read.entry(path.clone()).or_default();
            let (mut file, mut hash) = (BufReader::new(File::open(&path).cannot_at("open", &path)?), [0; 32]);
            file.seek(io::SeekFrom::Start(*done)).cannot_at("read", &path)?;
            while fill(&mut file, &mut hash).cannot_at("read", &path)? {
                used.insert(Hash(hash));
                *done += hash.len() as u64;
            }
        }
        Ok(still)
    }
}
