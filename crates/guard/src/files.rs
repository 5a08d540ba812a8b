//! A box's files, reached through one of its processes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cordon_tracee::{Tid, procfs};
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use crate::locked;

/// Opens a regular file as the task would, whatever links the box has planted. Nothing else is ever opened for real.
pub fn open_as(tid: Tid, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = open(procfs::path(tid, "root"), flags, Mode::empty())?;
    let found = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)?;
    let found = File::from(found);
    if found.metadata()?.is_file() { File::open(own_link(&found)) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// The file behind one of the task's mappings, unless it has been deleted or replaced.
pub fn open_mapped(tid: Tid, path: &Path, inode: u64) -> Option<File> {
    let is_it = |file: &File| file.metadata().is_ok_and(|it| it.ino() == inode);
    open_as(tid, path).ok().filter(is_it).or_else(|| File::open(procfs::path(tid, "exe")).ok().filter(is_it))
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
        let (status, mut known) = (file.metadata()?, locked(&self.0));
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
