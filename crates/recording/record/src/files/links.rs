//! Finding the symbolic links that lie on the way to a file.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_abi::agent::changes_file;
use cordon_abi::{Args, names, nr};
use cordon_log::schema::{Event, Fact, FileKind, Original};
use cordon_monitor::Result;
use cordon_tracee::{Tid, procfs};
use libc::{O_DIRECTORY, O_NOFOLLOW};
use rustix::fs::{FileType, ResolveFlags};
use rustix::io::Errno;

use super::open_file::{OpenFile, absolute};

/// The kernel follows no more for one name.
const MOST_LINKS: usize = 40;
const MOST_REMEMBERED: usize = 4096;

/// Whether a syscall makes or removes a name, and leaves alone whatever that names.
pub fn changes_only_directory(number: u32) -> bool {
    matches!(number, nr::mkdir | nr::mkdirat | nr::rmdir | nr::unlink | nr::unlinkat | nr::symlink | nr::symlinkat)
}

/// The part of a name in which links are followed.
pub fn followed_part(name: &Path, follows: bool) -> Option<&Path> {
    if follows { Some(name) } else { name.parent().filter(|directory| !directory.as_os_str().is_empty()) }
}

/// Looks for links in the names that the agent has logged as they were given. That is a few milliseconds late, which is
/// soon enough for links that the run did not make.
#[derive(Default)]
pub struct LinkFinder {
    /// The paths that have led to a change in this batch of records.
    recent: HashSet<(Option<u32>, PathBuf)>,
    /// Absolute paths that have led to a read. Missing a link there costs only a file's true name, so once is enough.
    read: HashSet<OsString>,
}

impl LinkFinder {
    pub fn start_batch(&mut self) {
        self.recent.clear();
        if self.read.len() > MOST_REMEMBERED {
            self.read.clear();
        }
    }

    /// Adds the links on the way to the event of a syscall that the agent made. `began` is the start of the run, in the
    /// units of a file's times.
    pub fn note_links(&mut self, tid: Tid, began: i64, number: u32, args: &Args, event: &mut Event) -> Result<()> {
        let is_directory = |fact: &Fact| matches!(fact, Fact::Descriptor(it) if it.kind() == FileKind::Directory);
        let flags = args[if number == nr::open { 1 } else { 2 }] as i32;
        let (follows, only_reads) = match number {
            // The listener lets these through only where there is no link.
            _ if changes_file(number, args) => return Ok(()),
            // Names may then be given from there.
            nr::open | nr::openat if flags & O_DIRECTORY != 0 || event.facts().any(is_directory) => {
                (flags & O_NOFOLLOW == 0, false)
            }
            // Another open, or a look for a path that may be hidden. No other syscall has a name in its event.
            _ => (false, true),
        };
        let given = event.facts().filter_map(|fact| if let Fact::Path(name) = fact { Some(name) } else { None }).last();
        let Some(path) = given.and_then(|name| followed_part(Path::new(OsStr::from_bytes(name)), follows)) else {
            return Ok(());
        };
        let directory = names(number, args).last().and_then(|name| name.directory);
        let is_new = if only_reads {
            path.is_absolute() && !self.read.contains(path.as_os_str()) && self.read.insert(path.into())
        } else {
            self.recent.insert((directory, path.into()))
        };
        if is_new {
            for link in links_in(tid, directory, path, began)? {
                event.note(Fact::Original(link));
            }
        }
        Ok(())
    }
}

/// The symbolic links from before the run that a task goes through to reach `path`.
pub fn links_in(tid: Tid, directory: Option<u32>, path: &Path, began: i64) -> Result<Vec<Original>> {
    let (mut ahead, mut links) = (Vec::new(), Vec::new());
    if let Some(path) = absolute(tid, directory, path)?
        && matches!(procfs::resolve(tid, &path, true, ResolveFlags::NO_SYMLINKS)?, Err(Errno::LOOP))
    {
        ahead.push(path);
    }
    for _ in 0..MOST_LINKS {
        let Some(path) = ahead.pop() else { break };
        // The links in these two differ from process to process.
        let steps = path.ancestors().filter(|step| !step.starts_with("/proc") && !step.starts_with("/dev"));
        let mut found = Vec::new();
        for step in steps {
            let file = procfs::resolve(tid, step, false, ResolveFlags::empty())?.map_or(Ok(None), OpenFile::named)?;
            if let Some(link) = file.filter(|it| FileType::from_raw_mode(it.status.mode).is_symlink()) {
                found.push((link.path(), link.target()?, link.status));
            }
            if found.len() == MOST_LINKS {
                break;
            }
        }
        for (path, target, status) in found {
            ahead.push(Path::new(OsStr::from_bytes(&path)).with_file_name(OsStr::from_bytes(&target)));
            let original = Original { path, mode: status.mode, data: target.into(), unreadable: false };
            if status.modified <= began && !links.contains(&original) {
                links.push(original);
            }
        }
    }
    Ok(links)
}
