//! Writing files so that a power cut leaves the old version or the new, and never a part of either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::io::{Errno, retry_on_intr};

/// Gives `path` the content `bytes`, which is on disk when this returns. Only the owner of its directory may read it.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = directory_of(path);
    let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(directory)?;
    // Under sudo, the file must stay readable by the user whose directory this is.
    if rustix::process::geteuid().is_root() {
        let owner = fs::metadata(directory)?;
        fchown(&draft, Some(owner.uid()), Some(owner.gid()))?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync(directory)
}

/// How the name begins of a file that [`replace`] or a [`crate::draft::Draft`] leaves if it is killed.
pub const DRAFT_PREFIX: &str = ".draft-";

/// Puts a file's content, or the names in a directory, on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    sync_file(&File::open(path)?)
}

/// As [`sync`]. A pipe, a device, or a directory on some network file systems has nothing to sync, which is no failure.
pub fn sync_file(file: &File) -> io::Result<()> {
    match retry_on_intr(|| rustix::fs::fsync(file)) {
        Err(Errno::INVAL) => Ok(()),
        other => Ok(other?),
    }
}

/// Puts a directory on disk with all that is in it. Its own name is the business of the directory above.
pub fn sync_tree(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => sync(&entry.path())?,
            _ => {}
        }
    }
    sync(directory)
}

/// Makes a directory if it is missing, and then puts its name on disk, with the names above it, which may be as new.
pub fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    let (path, device) = (path.canonicalize()?, fs::metadata(path)?.dev());
    // A directory that the user cannot read is not one that cordon has made.
    let above = path.ancestors().skip(1).map_while(|directory| File::open(directory).ok());
    above
        .take_while(|directory| directory.metadata().is_ok_and(|it| it.dev() == device))
        .try_for_each(|it| sync_file(&it))
}

/// The directory that holds `path`, even if that is a bare name.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
