//! A private directory for one command's passing files.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, OrLog, Result};
use cordon_sys::tree::remove_tree;

use crate::Home;

/// Dropping it removes the directory. [`Home::sweep`] gets one whose process was killed.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(home: &Home) -> Result<Self> {
        home.make_room();
        let path = home.limbo_path();
        let lock = DirBuilder::new().mode(0o700).create(&path).and_then(|()| File::open(&path));
        let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).cannot_at("make", &path)?;
        Ok(Self { path, _lock })
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.path).or_log("remove a scratch directory");
    }
}
