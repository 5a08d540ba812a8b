//! Writing files so that a power cut leaves the old version or the new, and never a part of either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

/// Gives `path` the content `bytes`, which is on disk when this returns. Only the owner of its folder may read it.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder)?;
    // Under sudo, the file must stay readable by the user whose folder this is.
    if rustix::process::geteuid().is_root() {
        let owner = fs::metadata(folder)?;
        fchown(&draft, Some(owner.uid()), Some(owner.gid()))?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync(folder)
}

/// How the name begins of a file that [`replace`] leaves if it is killed.
pub const DRAFT_PREFIX: &str = ".draft-";

/// Puts a file's content, or the names in a folder, on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
