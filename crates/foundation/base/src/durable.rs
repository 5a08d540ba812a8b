//! Writing files so that a power cut leaves the old version or the new, and never a part of either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::io::{Errno, retry_on_intr};

/// Gives `path` the content `bytes`, which is on disk when this returns. Only the owner of its folder may read it.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = directory_of(path);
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

/// How the name begins of a file that [`replace`] or a [`crate::draft::Draft`] leaves if it is killed.
pub const DRAFT_PREFIX: &str = ".draft-";

/// Puts a file's content, or the names in a folder, on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    sync_file(&File::open(path)?)
}

/// As [`sync`]. A pipe, a device, or a folder on some network file systems has nothing to sync, which is no failure.
pub fn sync_file(file: &File) -> io::Result<()> {
    match retry_on_intr(|| rustix::fs::fsync(file)) {
        Err(Errno::INVAL) => Ok(()),
        other => Ok(other?),
    }
}

/// Puts a folder on disk with all that is in it. Its own name is the business of the folder above.
pub fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => sync(&entry.path())?,
            _ => {}
        }
    }
    sync(folder)
}

/// Makes a folder if it is missing, and then puts its name on disk, with the names above it, which may be as new.
pub fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    let (path, device) = (path.canonicalize()?, fs::metadata(path)?.dev());
    // A folder that the user cannot read is not one that cordon has made.
    let above = path.ancestors().skip(1).map_while(|folder| File::open(folder).ok());
    above.take_while(|folder| folder.metadata().is_ok_and(|it| it.dev() == device)).try_for_each(|it| sync_file(&it))
}

/// The folder that holds `path`, even if that is a bare name.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
