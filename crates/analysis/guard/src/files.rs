//! A box's files, reached through one of its processes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use cordon_sys::file_handle::same_inode;
use cordon_tracee::{Doing, Result, Tid, is_shortage, procfs};
use parking_lot::Mutex;
use rustix::fs::ResolveFlags;

/// Opens a regular file as the task would, whatever links the box has planted. Nothing else is ever opened for real.
///
/// `None` if the path leads to no such file that may be read.
pub fn open_as(tid: Tid, path: &Path) -> Result<Option<File>> {
    const ACTION: &str = "open a file in the box";
    let Ok(found) = procfs::resolve(tid, path, true, ResolveFlags::NO_MAGICLINKS)? else { return Ok(None) };
    if !found.metadata().doing(ACTION)?.is_file() {
        return Ok(None);
    }
    match File::open(own_link(&found)) {
        Err(cause) if !is_shortage(&cause) => Ok(None),
        other => other.map(Some).doing(ACTION),
    }
}

/// The file behind one of the task's mappings, unless it has been deleted or replaced.
pub fn open_mapped(tid: Tid, path: &Path, inode: u64) -> Result<Option<File>> {
    let is_it = |file: &File| file.metadata().map(|it| same_inode(it.ino(), inode)).doing("look at a mapped file");
    if let Some(file) = open_as(tid, path)?
        && is_it(&file)?
    {
        return Ok(Some(file));
    }
    let program = procfs::open(tid, "exe", File::options().read(true))?;
    Ok(is_it(&program)?.then_some(program))
}

pub fn own_link(file: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
}

/// Changes whenever a file's content may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version([i64; 5]);

impl Version {
    pub fn of(it: &Metadata) -> Self {
        Self([it.dev() as i64, it.ino() as i64, it.size() as i64, it.ctime(), it.ctime_nsec()])
    }
}

/// What has been worked out about files. Its clones share it.
#[derive(Clone, Default)]
pub struct Memo<T>(Arc<Mutex<HashMap<Version, T>>>);

impl<T: Clone> Memo<T> {
    pub fn get(&self, file: &File, work_out: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        const MOST: usize = 4096;
        let (status, mut known) = (file.metadata()?, self.0.lock());
        if let Some(found) = known.get(&Version::of(&status)) {
            return Ok(found.clone());
        }
        let found = work_out(file)?;
        // File times are coarse, so one that was just written may be written again unnoticed.
        let seconds = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
        if status.ctime() + 1 < seconds && known.len() < MOST {
            known.insert(Version::of(&status), found.clone());
        }
        Ok(found)
    }
}
