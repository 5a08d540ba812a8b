//! Copying a host directory that is in use, as a box is to see it.
//!
//! Hard links become separate files. Sockets and devices, which are dead in a box, are left out. What the user may not
//! read is empty, and what is someone else's becomes a stand-in of theirs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use cordon_confine::Owner;
use cordon_sys::mount_table;
use cordon_sys::tree::{copy_attributes, entries, times_of};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Uid, chmodat, chownat, fchmod, fchown, fstat,
    futimens, mkdirat, mknodat, openat, openat2, readlinkat, statat, symlinkat, utimensat,
};
use rustix::io::Errno;

use crate::copy::{copy_content, create_file};

/// A thread takes this many files at a time, all from one directory.
const BATCH: usize = 256;
/// More threads only wait for each other in the file system.
const MOST_THREADS: usize = 8;

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub(super) struct Copier<'a> {
    pub owner: &'a Owner,
    /// Whether the owner is uid 0 in the box.
    pub as_root: bool,
    /// These are empty in the copy.
    pub hidden: &'a BTreeSet<PathBuf>,
    /// So are these directories, which have pins of their own.
    pub elsewhere: &'a [&'a Path],
}

/// A host entry, and where its copy goes.
struct Pair {
    from: PathBuf,
    to: PathBuf,
}

/// What is left to do once the directories are made.
#[derive(Default)]
struct Work {
    /// Parents first.
    directories: Vec<(Pair, Stat)>,
    /// The index of a directory, and names in it of regular files.
    batches: Vec<(usize, Vec<Box<OsStr>>)>,
    left_out: BTreeSet<PathBuf>,
}

impl Copier<'_> {
    /// Returns the hidden paths that it met.
    pub fn copy(&self, from: &Path, to: &Path, progress: &dyn Fn(u64)) -> io::Result<BTreeSet<PathBuf>> {
        let mut work = Work::default();
        let mounts = mount_table::read().map_err(io::Error::other)?;
        self.begin(Pair { from: from.into(), to: to.into() }, &mut work)?;
        let mut next = 0;
        while let Some((Pair { from, .. }, _)) = work.directories.get(next) {
            progress(0);
            let is_pseudo = mounts.iter().any(|mount| mount.at == *from && mount.is_pseudo());
            if !is_pseudo && !self.hidden.contains(from) && (next == 0 || !self.elsewhere.contains(&&**from)) {
                self.list(next, &mut work)?;
            }
            next += 1;
        }
        self.copy_files(&work, progress)?;
        for (Pair { from, to }, status) in work.directories.iter().rev() {
            let copy = File::open(to)?;
            if let Some(original) = if_readable(open_directory(from))? {
                copy_attributes(original, &copy);
            }
            self.finish(&copy, status)?;
        }
        Ok(work.left_out)
    }

    fn list(&self, index: usize, work: &mut Work) -> io::Result<()> {
        let Pair { from, to } = &work.directories[index].0;
        let (from, to) = (from.clone(), to.clone());
        let Some(directory) = if_readable(open_directory(&from))? else { return Ok(()) };
        let mut files = Vec::new();
        for (name, kind) in entries(&directory)? {
            let name = OsStr::from_bytes(name.to_bytes());
            let from = from.join(name);
            if kind == FileType::RegularFile && !self.hidden.contains(&from) {
                files.push(name.into());
            } else {
                self.begin(Pair { from, to: to.join(name) }, work)?;
            }
        }
        work.batches.extend(files.chunks(BATCH).map(|names| (index, names.to_vec())));
        Ok(())
    }

    /// Copies one entry, but for what a directory holds.
    fn begin(&self, pair: Pair, work: &mut Work) -> io::Result<()> {
        let Pair { from, to } = &pair;
        let Some(status) = if_readable(statat(CWD, from, AtFlags::SYMLINK_NOFOLLOW))? else { return Ok(()) };
        let (kind, is_hidden) = (FileType::from_raw_mode(status.st_mode), self.hidden.contains(from));
        work.left_out.extend(is_hidden.then(|| from.clone()));
        match kind {
            FileType::Directory => {
                mkdirat(CWD, to, Mode::RWXU)?;
                work.directories.push((pair, status));
                return Ok(());
            }
            _ if is_hidden => return self.finish(&create_file(CWD, to, Mode::empty())?, &status),
            FileType::RegularFile => {
                let parent = |path: &Path| open_directory(path.parent().unwrap_or(path));
                let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
                return self.copy_file((&parent(from)?, &name(from)), (&parent(to)?, &name(to)));
            }
            FileType::Symlink => match if_readable(readlinkat(CWD, from, Vec::new()))? {
                Some(target) => symlinkat(target, CWD, to)?,
                None => return Ok(()),
            },
            FileType::Fifo => {
                mknodat(CWD, to, kind, Mode::empty(), 0)?;
                chmodat(CWD, to, self.mode(&status), AtFlags::empty())?;
            }
            _ => return Ok(()),
        }
        if let Some((uid, gid)) = self.ids(&status) {
            chownat(CWD, to, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(utimensat(CWD, to, &times_of(&status), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// This thread takes its share, and reports the progress of all.
    fn copy_files(&self, work: &Work, progress: &dyn Fn(u64)) -> io::Result<()> {
        let next = AtomicUsize::new(0);
        let share = |progress: &dyn Fn(u64)| loop {
            let number = next.fetch_add(1, Relaxed);
            let Some((index, names)) = work.batches.get(number) else { return Ok(()) };
            progress((100 * number / work.batches.len()) as u64);
            if let Err(error) = self.copy_batch(&work.directories[*index].0, names) {
                next.store(work.batches.len(), Relaxed);
                return Err(error);
            }
        };
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(work.batches.len());
        thread::scope(|scope| {
            let others = (1..threads).map(|_| thread::Builder::new().spawn_scoped(scope, || share(&|_| {})));
            let others = others.collect::<io::Result<Vec<_>>>()?;
            let joined =
                others.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.fold(share(progress), io::Result::and)
        })
    }

    fn copy_batch(&self, directory: &Pair, names: &[Box<OsStr>]) -> io::Result<()> {
        let Some(from) = if_readable(open_directory(&directory.from))? else { return Ok(()) };
        let to = open_directory(&directory.to)?;
        names.iter().try_for_each(|name| self.copy_file((&from, name), (&to, name)))
    }

    /// Each is a directory and a name in it.
    fn copy_file(&self, from: (&OwnedFd, &OsStr), to: (&OwnedFd, &OsStr)) -> io::Result<()> {
        let original = if_readable(openat(from.0, from.1, READ, Mode::empty()))?.map(File::from);
        let status = original.as_ref().map_or_else(|| statat(from.0, from.1, AtFlags::SYMLINK_NOFOLLOW), fstat);
        let Some(status) = if_readable(status)?.filter(|it| FileType::from_raw_mode(it.st_mode).is_file()) else {
            return Ok(());
        };
        let copy = create_file(to.0, to.1, self.mode(&status))?;
        if let Some(original) = original {
            copy_content(&original, &copy, &status)?;
            // First, since chown clears file capabilities.
            self.set_owner(&copy, &status)?;
            copy_attributes(&original, &copy);
            return self.set_mode_and_times(&copy, &status);
        }
        self.finish(&copy, &status)
    }

    fn finish(&self, copy: &File, status: &Stat) -> io::Result<()> {
        self.set_owner(copy, status).and_then(|()| self.set_mode_and_times(copy, status))
    }

    fn set_owner(&self, copy: &File, status: &Stat) -> io::Result<()> {
        Ok(self.ids(status).map_or(Ok(()), |(uid, gid)| fchown(copy, Some(uid), Some(gid)))?)
    }

    fn set_mode_and_times(&self, copy: &File, status: &Stat) -> io::Result<()> {
        // A look costs far less than a change, which the file system journals.
        if Mode::from_raw_mode(fstat(copy)?.st_mode) != self.mode(status) {
            fchmod(copy, self.mode(status))?;
        }
        Ok(futimens(copy, &times_of(status))?)
    }

    /// Only root's copies keep their owners.
    fn ids(&self, status: &Stat) -> Option<(Uid, Gid)> {
        self.owner.privileged.then(|| (Uid::from_raw(status.st_uid), Gid::from_raw(status.st_gid)))
    }

    fn mode(&self, Stat { st_mode, st_uid, st_gid, .. }: &Stat) -> Mode {
        Mode::from_raw_mode(if self.as_root { *st_mode } else { self.owner.stand_in_mode(*st_mode, *st_uid, *st_gid) })
    }
}

fn open_directory(path: &Path) -> rustix::io::Result<OwnedFd> {
    openat2(CWD, path, READ | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Returns `None` for what is closed to the user, or has just been removed or replaced.
fn if_readable<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::ACCESS | Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => Ok(Some(other?)),
    }
}
