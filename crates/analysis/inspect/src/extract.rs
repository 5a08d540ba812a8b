//! Making a plan's files in an empty directory.
//!
//! The plan may hold links to anywhere. Every path is therefore opened beneath the directory with no link followed, and
//! no file gets a set-ID bit.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cordon_base::{Context, Diagnostic, Result};
use cordon_boxfs::{Layers, is_own_directory};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, XattrFlags};
use rustix::fs::{fchmod, fsetxattr, linkat, mkdirat, mknodat, openat2, symlinkat};

use crate::files::{Files, Item, Version};
use crate::investigation::{Investigation, WorkMeter};
use crate::regenerate::ByteRequests;

const HARMLESS_BITS: u32 = 0o1777;

#[derive(Debug, Default)]
pub struct Written {
    /// All but directories.
    pub files: usize,
    /// The host's files that the run had deleted.
    pub deleted: usize,
    /// Those whose content the recording does not give.
    pub unknown: Vec<PathBuf>,
    /// Those in a directory that each box has afresh.
    pub left_out: Vec<PathBuf>,
}

/// Writes each file at `directory/<absolute path>`.
pub fn to_directory(files: &Files, investigation: Investigation, directory: &Path) -> Result<Written> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).cannot_at("make", directory)?;
    if fs::read_dir(directory).cannot_at("list", directory)?.next().is_some() {
        let cause = format!("{} is not empty", cordon_base::escape(directory));
        return Err(Diagnostic::new(cause, "give --to a new folder, so that no other files pass for the run's"));
    }
    Extraction::new(directory, None)?.run(investigation, files)
}

/// Makes the files the changes of a box that has never run.
pub fn as_changes(files: &Files, investigation: Investigation, layers: &Layers) -> Result<Written> {
    fs::create_dir_all(&layers.upper).cannot_at("make", &layers.upper)?;
    Extraction::new(&layers.upper, Some(layers))?.run(investigation, files)
}

struct Extraction<'a> {
    place: &'a Path,
    top: OwnedFd,
    layers: Option<&'a Layers>,
    directories: HashSet<&'a Path>,
    /// The directories that are only there to hold others, outermost first.
    holders: Vec<&'a Path>,
}

impl<'a> Extraction<'a> {
    fn new(place: &'a Path, layers: Option<&'a Layers>) -> Result<Self> {
        let (top, root) = (File::open(place).cannot_at("open", place)?.into(), Path::new("/"));
        Ok(Self { place, top, layers, directories: [root].into(), holders: vec![root] })
    }

    fn run(mut self, investigation: Investigation, Files { items, spool, .. }: &'a Files) -> Result<Written> {
        let (mut written, mut requests, mut made) = (Written::default(), ByteRequests::new(spool.as_ref()), Vec::new());
        let mut meter = WorkMeter::new(investigation, "making the files", items.len() as u64);
        let is_left_out = |item: &Item| self.layers.is_some() && is_own_directory(&item.path);
        let (left_out, kept): (Vec<_>, Vec<_>) = items.iter().enumerate().partition(|(_, item)| is_left_out(item));
        written.left_out.extend(left_out.into_iter().map(|(_, item)| item.path.clone()));
        for (index, item) in kept {
            meter.step(index as u64)?;
            match &item.now {
                Version::Unknown => written.unknown.push(item.path.clone()),
                Version::Deleted => written.deleted += 1,
                Version::Directory { .. } => made.push(item),
                Version::File(layout) => {
                    layout.request(index, &mut requests);
                    made.push(item);
                }
                _ => {}
            }
            written.files +=
                usize::from(!matches!(item.now, Version::Unknown | Version::Deleted | Version::Directory { .. }));
            self.make(item, items).cannot_at("make", &self.shown(&item.path))?;
        }

        let mut latest: Option<(usize, File)> = None;
        requests.fill(investigation, self.place, &mut |index, offset, bytes| {
            let file = match latest.take().filter(|(latest, _)| *latest == index) {
                Some((_, file)) => file,
                None => self.open(&items[index].path, OFlags::WRONLY)?,
            };
            latest.insert((index, file)).1.write_all_at(bytes, offset)
        })?;

        // Innermost first, since a directory's mode may shut out even its owner.
        let finished = made.iter().map(|item| (&*item.path, Some(*item)));
        let mut finished = Vec::from_iter(finished.chain(self.holders.iter().map(|path| (*path, None))));
        finished.sort_by_key(|(path, _)| std::cmp::Reverse(path.as_os_str().len()));
        finished
            .into_iter()
            .try_for_each(|(path, item)| self.finish(path, item).cannot_at("finish", &self.shown(path)))?;
        Ok(written)
    }

    fn make(&mut self, item: &'a Item, items: &[Item]) -> io::Result<()> {
        if matches!((&item.now, self.layers), (Version::Unknown, _) | (Version::Deleted, None)) {
            return Ok(());
        }
        let missing =
            Vec::from_iter(item.path.ancestors().skip(1).take_while(|above| !self.directories.contains(above)));
        for path in missing.into_iter().rev() {
            self.make_directory(path)?;
            self.holders.push(path);
        }
        let (directory, name) = self.directory_of(&item.path)?;
        match &item.now {
            Version::File(layout) => {
                self.open(&item.path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.set_len(layout.size)?
            }
            Version::SameAs(other) => {
                let (other_directory, other_name) = self.directory_of(&items[*other].path)?;
                linkat(other_directory, other_name, directory, name, AtFlags::empty())?;
            }
            Version::Directory { is_new } => {
                self.make_directory(&item.path)?;
                if let Some(layers) = self.layers.filter(|_| *is_new) {
                    let made = self.open(&item.path, OFlags::DIRECTORY)?;
                    fsetxattr(made, layers.owner.overlay_xattr("opaque"), b"y", XattrFlags::empty())?;
                }
            }
            Version::Link(target) => symlinkat(target, directory, name)?,
            Version::Pipe => mknodat(directory, name, FileType::Fifo, Mode::from(item.mode.unwrap_or(0) & 0o777), 0)?,
            Version::Deleted => mknodat(directory, name, FileType::CharacterDevice, Mode::empty(), 0)?,
            Version::Unknown => {}
        }
        Ok(())
    }

    fn make_directory(&mut self, path: &'a Path) -> io::Result<()> {
        let (directory, name) = self.directory_of(path)?;
        self.directories.insert(path);
        Ok(mkdirat(directory, name, Mode::from(0o755))?)
    }

    /// Sets the mode and time. In a box, a directory that stands for one of the host's must also look like that one.
    fn finish(&self, path: &Path, item: Option<&Item>) -> io::Result<()> {
        let (file, mut mode) = (self.open(path, OFlags::RDONLY)?, item.and_then(|item| item.mode));
        let is_hosts = item.is_none_or(|item| matches!(item.now, Version::Directory { is_new: false }));
        if let Some(Layers { owner, .. }) = self.layers.filter(|_| is_hosts)
            && let Some(host) = fs::symlink_metadata(path).ok().filter(|host| host.is_dir())
        {
            mode.get_or_insert(owner.stand_in_mode(host.mode(), host.uid(), host.gid()));
            if owner.privileged {
                fchown(&file, Some(host.uid()), Some(host.gid()))?;
            }
        }
        if let Some(time) = item.and_then(|item| item.modified) {
            file.set_modified(UNIX_EPOCH + Duration::from_micros(time))?;
        }
        if let Some(mode) = mode {
            fchmod(file, Mode::from(mode & HARMLESS_BITS))?;
        }
        Ok(())
    }

    fn directory_of<'p>(&self, path: &'p Path) -> io::Result<(File, &'p OsStr)> {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok((self.open(directory, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let inner = path.strip_prefix("/").ok().filter(|inner| *inner != Path::new("")).unwrap_or(Path::new("."));
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(openat2(&self.top, inner, flags | OFlags::CLOEXEC, mode, resolve)?.into())
    }

    fn shown(&self, path: &Path) -> PathBuf {
        self.place.join(path.strip_prefix("/").unwrap_or(path))
    }
}
