//! The stored files that this process relies on, and that may not be on disk yet.
//!
//! A file gets its name in the store at once, and is synced later with the others. It is then made read-only, which
//! tells later recordings that it is on disk with its name. One that is still writable may be a running recorder's or a
//! killed one's, so whoever uses it syncs it too.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, OrLog, Result, durable};
use parking_lot::{Mutex, MutexGuard};

use crate::tuning::Tuning;

/// Each fsync flushes the disk's cache. For more files than this, one sync of the whole file system is quicker, though
/// it waits for what other programs have written.
const MOST_SYNCED_SINGLY: usize = 256;
/// This keeps the memory of a long run flat.
const MOST_WAITING: usize = 1 << 15;

#[derive(Debug)]
pub(crate) struct SyncQueue {
    store: PathBuf,
    tuning: Tuning,
    files: Mutex<Files>,
}

#[derive(Debug, Default)]
struct Files {
    waiting: HashSet<PathBuf>,
    /// Those whose writeback has yet to be started.
    fresh: Vec<PathBuf>,
}

impl SyncQueue {
    pub fn in_store(store: &Path, tuning: Tuning) -> Self {
        Self { store: store.to_owned(), tuning, files: Mutex::default() }
    }

    pub fn add(&self, path: PathBuf) {
        let mut files = self.files();
        if files.waiting.insert(path.clone()) {
            files.fresh.push(path);
        }
    }

    /// For a file that another process stored.
    pub fn add_unless_synced(&self, path: PathBuf, metadata: &Metadata) {
        if !metadata.permissions().readonly() {
            self.add(path);
        }
    }

    /// Does some of the work of [`Self::sync`] ahead of time.
    pub fn advance(&self) -> Result<()> {
        if self.files().waiting.len() >= MOST_WAITING {
            return self.sync();
        }
        self.start_writeback();
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.start_writeback();
        let waiting = std::mem::take(&mut self.files().waiting);
        if waiting.len() > MOST_SYNCED_SINGLY {
            File::open(&self.store).and_then(|it| Ok(rustix::fs::syncfs(it)?)).cannot_at("write", &self.store)?;
        } else {
            // The names of a file's directory and of the store may be as new as its own.
            let directorys = BTreeSet::from_iter(waiting.iter().flat_map(|path| path.ancestors().skip(1).take(3)));
            let mut all = waiting.iter().map(PathBuf::as_path).chain(directorys);
            all.try_for_each(|path| durable::sync(path).cannot_at("write", path))?;
        }
        for path in &waiting {
            // Without the mark, it is only synced again.
            fs::set_permissions(path, Permissions::from_mode(0o400)).or_log("mark a stored file as synced");
        }
        Ok(())
    }

    fn start_writeback(&self) {
        let fresh = std::mem::take(&mut self.files().fresh);
        for path in fresh {
            // The sync that follows opens it too, and reports any failure.
            if let Ok(file) = File::open(path) {
                (self.tuning.start_writeback)(&file);
            }
        }
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock()
    }
}
