//! The text of base versions, for patches and merges, and those that are git's indexes.
//!
//! Each is a file named by its digest, and is checked against that when read. So none needs syncing, and one that is
//! missing costs only a merge.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Layers;
use crate::content::{self, Digest, MAX_TEXT, is_text};
use crate::dir::found;
use crate::git_index::{self, LARGEST_INDEX};

pub(crate) struct Originals(PathBuf);

impl Originals {
    pub fn of(layers: &Layers) -> Self {
        Self(layers.directory.join("originals"))
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(blake3::Hash::from_bytes(*digest).to_string())
    }

    /// Keeps `file` if it is text or an index.
    pub fn keep(&self, file: File) -> io::Result<()> {
        const SNIFFED: u64 = 8 << 10;
        let mut bytes = Vec::new();
        (&file).take(SNIFFED).read_to_end(&mut bytes)?;
        let is_index = bytes.starts_with(git_index::MAGIC);
        let largest = if is_index { LARGEST_INDEX } else { MAX_TEXT };
        if !(is_index || is_text(&bytes)) || file.metadata()?.len() > largest {
            return Ok(());
        }
        file.take(largest).read_to_end(&mut bytes)?;
        if !(is_index || is_text(&bytes)) {
            return Ok(());
        }
        let path = self.path(&content::digest_of(&bytes));
        crate::record::make_directory(&self.0)?;
        fs::write(&path, bytes).and_then(|()| crate::record::give_to_owner(&path))
    }

    pub fn read(path: &Path, digest: &Digest) -> Option<Vec<u8>> {
        fs::read(path).ok().filter(|bytes| content::digest_of(bytes) == *digest)
    }

    /// Removes all but the `wanted`.
    pub fn retain(&self, wanted: impl Iterator<Item = Digest>) -> io::Result<()> {
        let Some(entries) = found(fs::read_dir(&self.0))? else { return Ok(()) };
        let wanted: HashSet<PathBuf> = wanted.map(|digest| self.path(&digest)).collect();
        for entry in entries {
            let path = entry?.path();
            if !wanted.contains(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
