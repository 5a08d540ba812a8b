//! What an investigator must be told of the host's files, to follow the names that calls use with the box gone.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cordon_abi::{Args, Memory, Name, PAGE, names, nr};
use cordon_log::schema::{Event, Fact, FileKind, Original};
use cordon_tracee::{Tid, procfs};
use libc::{AT_SYMLINK_FOLLOW, O_ACCMODE, O_CREAT, O_DIRECTORY, O_NOFOLLOW, O_RDONLY, O_TRUNC};
use rustix::fs::{FileType, ResolveFlags};
use rustix::io::Errno;

use super::calls::Pending;
use super::descriptors::{Open, absolute};
use super::step::Step;
use cordon_monitor::Result;

/// The kernel follows no more for one name.
const MOST_LINKS: usize = 40;
/// The most files that are stored of a folder that is renamed, and how many go in one event.
const MOST_MOVED: usize = 1 << 20;
const LOT: usize = 256;
const MOST_WAYS: usize = 4096;

impl Step<'_, '_> {
    pub fn open_flags(&self, call: &Pending) -> Option<i32> {
        match call.number {
            nr::open => Some(call.args[1] as i32),
            nr::openat => Some(call.args[2] as i32),
            nr::openat2 => Some(self.space.memory.number(call.args[2], 4) as i32),
            nr::creat => Some(libc::O_WRONLY | O_CREAT | O_TRUNC),
            _ => None,
        }
    }

    pub fn opens_for_change(&self, call: &Pending) -> bool {
        self.open_flags(call).is_some_and(|flags| flags & O_ACCMODE != O_RDONLY || flags & (O_CREAT | O_TRUNC) != 0)
    }

    /// Notes the files that a call is about to change or give another name, and the links on the way to them. Returns
    /// the first of those files.
    pub fn note_names(&mut self, call: &Pending) -> Result<Option<Open>> {
        let renames = matches!(call.number, nr::rename | nr::renameat | nr::renameat2);
        let follows = match call.number {
            nr::linkat => call.args[4] as i32 & AT_SYMLINK_FOLLOW != 0,
            nr::link | nr::lchown | nr::mknod | nr::mknodat => false,
            nr::truncate | nr::chmod | nr::fchmodat | nr::fchmodat2 | nr::chown | nr::fchownat => true,
            _ if renames || changes_folder(call.number) => false,
            _ if self.opens_for_change(call) => true,
            _ => return Ok(None),
        };
        let mut first = None;
        for Name { folder, address } in names(call.number, &call.args) {
            let name = PathBuf::from(OsString::from_vec(self.space.memory.string(address, PAGE as usize)));
            folder.map(|fd| self.look_at(fd)).transpose()?;
            if let Some(way) = way_to(&name, follows) {
                let links = links_in(self.task.tid, folder, way, self.run.contents.began)?;
                links.into_iter().for_each(|link| self.note(Fact::Original(link)));
            }
            let found = (!changes_folder(call.number)).then(|| self.open_named(folder, &name, follows)).transpose()?;
            let Some(file) = found.flatten() else { continue };
            if let Some(original) = self.run.contents.original(&file)? {
                self.note(Fact::Original(original));
            }
            if renames && file.status.kind() == FileKind::Directory {
                self.note_all_in(&file, call.began)?;
            }
            first.get_or_insert(file);
        }
        Ok(first)
    }

    /// Once a folder has moved, nothing else says what was in it. The notes go in events of their own, before the call.
    fn note_all_in(&mut self, folder: &Open, time: u64) -> Result<()> {
        let (mut ahead, mut notes, mut seen) = (folder.entries()?, Vec::new(), 0);
        while let Some(path) = ahead.pop() {
            if let Some(file) = folder.beneath(&path)? {
                ahead.extend(file.entries()?.into_iter().map(|name| path.join(name)));
                notes.extend(self.run.contents.original(&file)?.map(|it| Fact::Original(it).into()));
            }
            seen += 1;
            if seen == MOST_MOVED {
                self.run.warn_once(format!("only {MOST_MOVED} files of a folder that was renamed are recorded"));
                ahead.clear();
            }
            if notes.len() == LOT || ahead.is_empty() && !notes.is_empty() {
                self.run.journal.push(Event { time, notes: std::mem::take(&mut notes), ..Event::default() });
            }
        }
        Ok(())
    }
}

/// Whether a call makes or removes a name, and leaves alone whatever that names.
fn changes_folder(number: u32) -> bool {
    matches!(number, nr::mkdir | nr::mkdirat | nr::rmdir | nr::unlink | nr::unlinkat | nr::symlink | nr::symlinkat)
}

/// The part of a name in which links are followed.
fn way_to(name: &Path, follows: bool) -> Option<&Path> {
    if follows { Some(name) } else { name.parent().filter(|folder| !folder.as_os_str().is_empty()) }
}

/// Looks for links in the names that the agent has logged as they were given. That is a few milliseconds late, which is
/// soon enough for links that the run did not make.
#[derive(Default)]
pub struct Ways {
    /// Those that have led to a change since the ring was last drained.
    recent: HashSet<(Option<u32>, PathBuf)>,
    /// Absolute ones that have led to a read. Missing a link there costs only a file's true name, so once is enough.
    read: HashSet<OsString>,
}

impl Ways {
    pub fn start_draining(&mut self) {
        self.recent.clear();
        if self.read.len() > MOST_WAYS {
            self.read.clear();
        }
    }

    /// `began` is the start of the run, as in a file's times.
    pub fn note_links(&mut self, tid: Tid, began: i64, number: u32, args: &Args, event: &mut Event) -> Result<()> {
        let is_folder = |fact: &Fact| matches!(fact, Fact::Descriptor(it) if it.kind() == FileKind::Directory);
        let flags = args[if number == nr::open { 1 } else { 2 }] as i32;
        let (follows, only_reads) = match number {
            nr::open | nr::openat if flags & O_CREAT != 0 => (false, false),
            // Names may then be given from there.
            nr::open | nr::openat if flags & O_DIRECTORY != 0 || event.facts().any(is_folder) => {
                (flags & O_NOFOLLOW == 0, false)
            }
            nr::open | nr::openat => (false, true),
            _ if changes_folder(number) => (false, false),
            _ => return Ok(()),
        };
        let given = event.facts().filter_map(|fact| if let Fact::Path(name) = fact { Some(name) } else { None }).last();
        let Some(way) = given.and_then(|name| way_to(Path::new(OsStr::from_bytes(name)), follows)) else {
            return Ok(());
        };
        let folder = names(number, args).last().and_then(|name| name.folder);
        let is_new = match only_reads {
            true => way.is_absolute() && !self.read.contains(way.as_os_str()) && self.read.insert(way.into()),
            false => self.recent.insert((folder, way.into())),
        };
        if is_new {
            links_in(tid, folder, way, began)?.into_iter().for_each(|link| event.note(Fact::Original(link)));
        }
        Ok(())
    }
}

/// The symbolic links from before the run that a task goes through to reach `way`.
fn links_in(tid: Tid, folder: Option<u32>, way: &Path, began: i64) -> Result<Vec<Original>> {
    let (mut ahead, mut links) = (Vec::new(), Vec::new());
    if let Some(way) = absolute(tid, folder, way)?
        && matches!(procfs::resolve(tid, &way, true, ResolveFlags::NO_SYMLINKS)?, Err(Errno::LOOP))
    {
        ahead.push(way);
    }
    for _ in 0..MOST_LINKS {
        let Some(way) = ahead.pop() else { break };
        // The links in these two differ from process to process.
        let steps = way.ancestors().filter(|step| !step.starts_with("/proc") && !step.starts_with("/dev"));
        let mut found = Vec::new();
        for step in steps {
            let file = procfs::resolve(tid, step, false, ResolveFlags::empty())?.map_or(Ok(None), Open::named)?;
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
