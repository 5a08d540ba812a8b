//! A box's files, reached through one of its processes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use cordon_tracee::{Doing, Result, Tid, procfs};
use parking_lot::Mutex;
use rustix::fs::ResolveFlags;
use rustix::io::Errno;

/// Opens a regular file as the task would, whatever links the box has planted. Nothing else is ever opened for real.
///
/// `None` if the path leads to no such file that may be read.
pub fn open_as(tid: Tid, path: &Path) -> Result<Option<File>> {
    const ACTION: &str = "open a file in the box";
    let found = match procfs::resolve(tid, path, true, ResolveFlags::NO_MAGICLINKS)? {
        Err(errno) if is_about_path(errno) => return Ok(None),
        other => other.doing(ACTION)?,
    };
    if !found.metadata().doing(ACTION)?.is_file() {
        return Ok(None);
    }
    match File::open(proc_fd_path(&found)) {
        Err(cause) if Errno::from_io_error(&cause).is_some_and(is_about_path) => Ok(None),
        other => other.map(Some).doing(ACTION),
    }
}

/// Whether `errno` is an answer about a path, which the box would get too. Any other error leaves the question open,
/// and must not let a program run unchecked.
fn is_about_path(errno: Errno) -> bool {
    use Errno as E;
    matches!(errno, E::NOENT | E::NOTDIR | E::LOOP | E::NAMETOOLONG | E::XDEV | E::ACCESS | E::PERM | E::STALE)
}

/// Opens the file behind one of the task's mappings. `None` if it has been deleted or replaced.
pub fn open_mapped(tid: Tid, path: &Path, inode: u64) -> Result<Option<File>> {
    if let Some(file) = open_as(tid, path)?
        && procfs::is_mapped_as(&file, inode)?
    {
        return Ok(Some(file));
    }
    let program = procfs::open(tid, "exe", File::options().read(true))?;
    Ok(procfs::is_mapped_as(&program, inode)?.then_some(program))
}

pub fn proc_fd_path(file: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}

/// A file's identity, size and change time. It changes whenever the content may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion([i64; 5]);

impl FileVersion {
    pub fn of(it: &Metadata) -> Self {
        Self([it.dev() as i64, it.ino() as i64, it.size() as i64, it.ctime(), it.ctime_nsec()])
    }
}

/// Caches a value that is computed from a file's content. Its clones share the cache.
#[derive(Clone, Default)]
pub struct FileCache<T>(Arc<Mutex<HashMap<FileVersion, T>>>);

impl<T: Clone> FileCache<T> {
    pub fn get(&self, file: &File, work_out: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        const MOST: usize = 4096;
        let (status, mut known) = (file.metadata()?, self.0.lock());
        if let Some(found) = known.get(&FileVersion::of(&status)) {
            return Ok(found.clone());
        }
        let found = work_out(file)?;
        // File times are coarse, so one that was just written may be written again unnoticed.
        let seconds = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
        if status.ctime() + 1 < seconds && known.len() < MOST {
            known.insert(FileVersion::of(&status), found.clone());
        }
        Ok(found)
    }
}
