//! Keeping the host's Wine out of a prefix. A wineserver holds the registry in memory, and would write over a commit.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags, fcntl_lock};
use rustix::io::Errno;

use crate::dir::Place;

/// The locks that a prefix's wineserver takes. One that starts while they are held waits for some seconds.
pub struct PrefixLock {
    _held: Vec<File>,
}

impl PrefixLock {
    /// Locks a prefix against Wine. `None` if a wineserver has it open.
    pub fn take(prefix: &Path) -> Option<Self> {
        let open = |path: PathBuf| Place::of(&crate::resolve(&path)).ok()?.entry().open_file(OFlags::WRONLY).ok();
        let held: Vec<File> = lock_files(prefix).into_iter().filter_map(open).collect();
        let is_taken = |file| {
            matches!(fcntl_lock(file, FlockOperation::NonBlockingLockExclusive), Err(Errno::AGAIN | Errno::ACCESS))
        };
        (!held.iter().any(is_taken)).then_some(Self { _held: held })
    }
}

/// Wine keeps its servers' directories in `/tmp`. Debian's prefers `/run`, and otherwise names a directory in a file.
fn lock_files(prefix: &Path) -> Vec<PathBuf> {
    let Ok(status) = prefix.metadata() else { return Vec::new() };
    let mut directories =
        vec![format!("/tmp/.wine-{}", status.uid()).into(), format!("/run/user/{}/wine", status.uid()).into()];
    let note =
        Some(prefix.join("wineserver")).filter(|note| note.metadata().is_ok_and(|it| it.is_file() && it.len() < 256));
    if let Some(name) = note.and_then(|note| fs::read_to_string(note).ok()) {
        directories.extend([std::env::temp_dir(), "/tmp".into()].map(|directory| directory.join(&name)));
    }
    let lock = format!("server-{:x}-{:x}/lock", status.dev(), status.ino());
    directories.iter().map(|directory: &PathBuf| directory.join(&lock)).collect()
}
