//! The files on a guest's disk that differ from when its recording began.
//!
//! A guest can put any time on a file, so contents are compared too. It can also write any file system, with
//! directories that hold themselves and files of any length, so both the names and the bytes read are counted against a
//! bound.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::schema::machine::Position;
use cordon_machine::Script;
use ext4_view::{Ext4, FileType, Metadata};

use super::disk::root_of;
use super::replay::{advance, open_segment};
use crate::files::{Before, Files, Item, LONGEST_PATH, Version};
use crate::investigation::{Investigation, WorkMeter};
use crate::layout::Layout;
use crate::regenerate::Source;

const PIECE: u64 = 64 << 10;
/// A name costs as much of the allowance as this many bytes, for each directory above it.
const NAME: u64 = 256;

/// As the disk stood once the event `at` was over, or else at the end.
pub fn files(investigation: Investigation, at: Option<u64>) -> Result<Files> {
    let script = Script::read(investigation.recording)?;
    let copy_at = |position| -> Result<File> {
        let (mut replay, raw) = (open_segment(investigation, &script, position)?, script.scratch_file()?);
        advance(investigation, &mut replay, position)?;
        replay.copy_disk(&raw)?;
        Ok(raw)
    };
    let (now, before) = (copy_at(script.position_of(at.unwrap_or(script.events))?)?, copy_at(Position::default())?);
    let size = now.metadata().cannot_at("examine", Path::new("the disk"))?.len();
    let mut comparison = Comparison {
        sides: [root_of(before)?, root_of(now)?],
        meter: WorkMeter::new(investigation, "comparing the disks", 0),
        // Each side is read once to compare it, and once to keep it.
        allowance: size.saturating_mul(4),
        spool: script.scratch_file()?,
        spooled: 0,
        items: Vec::new(),
    };
    let mut directories = vec![(PathBuf::from("/"), true)];
    while let Some((directory, was_there)) = directories.pop() {
        let mut old = if was_there { comparison.list(BEFORE, &directory)? } else { BTreeMap::new() };
        for (path, now) in comparison.list(NOW, &directory)? {
            let before = old.remove(&path);
            comparison.compare(&path, before.as_ref(), Some(&now))?;
            if now.is_dir() && path.as_os_str().len() <= LONGEST_PATH {
                directories.push((path, before.is_some_and(|it| it.is_dir())));
            }
        }
        old.iter().try_for_each(|(path, before)| comparison.compare(path, Some(before), None))?;
    }
    let caveat =
        at.map(|_| "what the guest had yet to write to its disk is not there; `cordon shell --at` shows that too");
    Ok(Files { items: comparison.items, spool: Some(comparison.spool), caveat })
}

const BEFORE: usize = 0;
const NOW: usize = 1;

struct Comparison<'a> {
    sides: [Ext4; 2],
    meter: WorkMeter<'a>,
    allowance: u64,
    /// The contents of the files that differ, one after another.
    spool: File,
    spooled: u64,
    items: Vec<Item>,
}

impl Comparison<'_> {
    fn spend(&mut self, amount: u64) -> Result<()> {
        let too_much = || Diagnostic::new("the guest's disk claims to hold far more than it can", "it may be forged");
        self.allowance = self.allowance.checked_sub(amount).ok_or_else(too_much)?;
        self.meter.step(0)
    }

    fn list(&mut self, side: usize, directory: &Path) -> Result<BTreeMap<PathBuf, Metadata>> {
        let (mut found, cost) = (BTreeMap::new(), NAME * directory.components().count() as u64);
        for entry in self.sides[side]
            .read_dir(bytes(directory))
            .map_err(std::io::Error::from)
            .cannot_at("list the guest's", directory)?
        {
            self.spend(cost)?;
            let entry = entry.map_err(std::io::Error::from).cannot_at("list the guest's", directory)?;
            let name = entry.file_name();
            if ![&b"."[..], b".."].contains(&name.as_ref()) {
                let path = directory.join(OsStr::from_bytes(name.as_ref()));
                let metadata =
                    entry.metadata().map_err(std::io::Error::from).cannot_at("examine the guest's", &path)?;
                found.insert(path, metadata);
            }
        }
        Ok(found)
    }

    fn compare(&mut self, path: &Path, before: Option<&Metadata>, now: Option<&Metadata>) -> Result<()> {
        let alike = before.zip(now).filter(|(before, now)| before.file_type() == now.file_type());
        let target = |side: usize| {
            let target = self.sides[side].read_link(bytes(path)).ok()?;
            Some(PathBuf::from(OsStr::from_bytes(target.as_ref())))
        };
        let targets =
            [(BEFORE, before), (NOW, now)].map(|(side, it)| it.filter(|it| it.is_symlink()).and_then(|_| target(side)));
        let is_rewritten = match alike {
            Some((before, now)) if now.file_type().is_regular_file() => {
                before.len() != now.len() || !self.is_same(path, now.len())?
            }
            Some(_) => targets[BEFORE] != targets[NOW],
            None => true,
        };
        let rights = |it: &Metadata| (it.mode(), it.uid(), it.gid());
        if !is_rewritten && before.map(rights) == now.map(rights) {
            return Ok(());
        }
        let version = match now.map(|now| (now.file_type(), now.len())) {
            _ if path.as_os_str().len() > LONGEST_PATH => Version::Unknown,
            None => Version::Deleted,
            Some((FileType::Regular, length)) => {
                let kept = self.keep(NOW, path, length)?;
                kept.and_then(|source| Layout::of(Some((source, length)), &[])).map_or(Version::Unknown, Version::File)
            }
            Some((FileType::Directory, _)) => Version::Directory { is_new: is_rewritten },
            Some((FileType::Symlink, _)) => targets[NOW].clone().map_or(Version::Unknown, Version::Link),
            Some((FileType::Fifo, _)) => Version::Pipe,
            Some((FileType::Socket | FileType::BlockDevice | FileType::CharacterDevice, _)) => return Ok(()),
        };
        let before = match before {
            Some(it) if it.file_type().is_regular_file() => {
                self.keep(BEFORE, path, it.len())?.map_or(Before::SomethingElse, |kept| Before::Content(kept, it.len()))
            }
            Some(_) => Before::SomethingElse,
            None => Before::Nothing,
        };
        let (mode, seconds) = (now.map(|it| it.mode().into()), now.map(|it| it.modified().seconds()));
        let modified = seconds.map(|seconds| (seconds.max(0) as u64).saturating_mul(1_000_000));
        self.items.push(Item { path: path.into(), now: version, before, is_rewritten, mode, modified });
        Ok(())
    }

    /// A file that cannot be read counts as changed.
    fn is_same(&mut self, path: &Path, length: u64) -> Result<bool> {
        let [Ok(mut before), Ok(mut now)] = self.sides.each_ref().map(|side| side.open(bytes(path))) else {
            return Ok(false);
        };
        for offset in (0..length).step_by(PIECE as usize) {
            self.spend(2 * PIECE.min(length - offset))?;
            if !matches!((piece(&mut before), piece(&mut now)), (Ok(one), Ok(other)) if one == other) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` if it cannot be read, or is mostly a hole that is larger than the disk.
    fn keep(&mut self, side: usize, path: &Path, length: u64) -> Result<Option<Source>> {
        let file = self.sides[side].open(bytes(path)).ok().filter(|_| length < self.allowance / 4);
        let (Some(mut file), start) = (file, self.spooled) else { return Ok(None) };
        self.spooled += length;
        for offset in (0..length).step_by(PIECE as usize) {
            self.spend(PIECE.min(length - offset))?;
            let Ok(bytes) = piece(&mut file) else { return Ok(None) };
            if bytes.iter().any(|byte| *byte != 0) {
                self.spool.write_all_at(&bytes, start + offset).cannot_at("keep a copy of", path)?;
            }
        }
        Ok(Some(Source::Spooled(start)))
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn piece(file: &mut ext4_view::File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(PIECE as usize);
    file.take(PIECE).read_to_end(&mut bytes).map(|_| bytes)
}
