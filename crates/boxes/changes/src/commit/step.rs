//! The steps that change the host.
//!
//! Nothing records how far a step has got. Each method reads that off the file system, so it can be called again after
//! a crash at any point.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use rustix::fs::{self, OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Committer, attrs, in_use};
use crate::dir::{Dir, Entry, Place, found};
use crate::meta::{Attrs, Meta, Time};
use crate::{content, error};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub path: OsString,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Action {
    /// Puts the staged entry, if there is a `new` one, in the place of the `old` one, if any, with all beneath it.
    Swap { old: Option<Identity>, new: bool, keep_old: bool },
    /// Overwrites a file whose inode must stay. Both contents are in the journal's directory.
    Rewrite { file: Identity, before: Attrs, after: Attrs },
    /// Changes a directory's own attributes. Unless it is `essential`, it is left out where it is not permitted.
    Adjust { before: Attrs, after: Attrs, essential: bool },
}

/// Tells whether a host entry is still the one that was reviewed. The commit's own links and renames move the ctime.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    mtime: Time,
}

impl Identity {
    pub fn of(meta: &Meta) -> Self {
        Self { inode: meta.stamp.inode, mtime: meta.attrs.mtime }
    }

    fn is_at(self, entry: Entry) -> io::Result<bool> {
        Ok(entry.stat()?.is_some_and(|meta| meta.stamp.inode == self.inode))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Spare {
    /// The staged entry; after an exchange, the one that it displaced.
    New,
    /// The displaced entry, where there was no exchange.
    Old,
    /// A tree that has been found fit to remove.
    Doomed,
}

/// What the steps of one commit share.
pub(super) struct Scratch {
    /// The journal's directory.
    pub dir: Dir,
    pub id: String,
    pub committer: Committer,
    /// When the changes were reviewed. Whatever was written later is someone else's work.
    pub scanned_at: Time,
    /// The first and last times that the commit gives to files. A file dated between them is the commit's own work.
    pub new_times: Option<(Time, Time)>,
}

impl Scratch {
    pub fn name(&self, step: usize, spare: Spare) -> String {
        format!(".cordon-{}-{step}.{spare:?}", self.id).to_lowercase()
    }

    /// Whether someone else has written to the entry or to anything in it, or is about to.
    fn is_fresh(&self, entry: Entry) -> io::Result<bool> {
        let is_ours = |time| self.new_times.is_some_and(|(first, last)| (first..=last).contains(&time));
        let is_fresh = |time| time > self.scanned_at && time <= Time::now() && !is_ours(time);
        entry.any_within(&|entry, meta| is_fresh(meta.attrs.mtime) || in_use::is_being_written(entry, meta))
    }
}

/// A step, with its directory open.
pub(super) struct OpenStep<'a> {
    step: &'a Step,
    scratch: &'a Scratch,
    place: Place,
    spares: [String; 3],
}

impl Step {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Opens the step's directory. `None` if the host has since removed that, and with it all that the step had to do
    /// with.
    pub fn site<'a>(&'a self, number: usize, scratch: &'a Scratch) -> Result<Option<OpenStep<'a>>> {
        let spares = [Spare::New, Spare::Old, Spare::Doomed].map(|spare| scratch.name(number, spare));
        let place = found(Place::of(self.path())).cannot_at("reach", self.path())?;
        Ok(place.map(|place| OpenStep { step: self, scratch, place, spares }))
    }
}

impl OpenStep<'_> {
    /// Carries the step out. Any file that it had to set aside is added to `kept`.
    pub fn forward(&self, kept: &mut Vec<PathBuf>) -> Result<()> {
        let done = match &self.step.action {
            Action::Swap { old, new, .. } => self.swap(*old, *new),
            Action::Rewrite { file, after, .. } => self.rewrite(*file, Spare::New, after, kept),
            Action::Adjust { before, after, essential } => self.adjust([before, after], *essential),
        };
        if done.cannot_at("write", self.step.path())? { Ok(()) } else { Err(error::overtaken(self.step.path())) }
    }

    /// Takes back as much of the step as was carried out.
    pub fn backward(&self, kept: &mut Vec<PathBuf>) -> Result<()> {
        let undone = match &self.step.action {
            Action::Swap { old, new, .. } => self.unswap(*old, *new),
            Action::Rewrite { file, before, .. } => self.rewrite(*file, Spare::Old, before, kept).map(drop),
            Action::Adjust { before, after, essential } => found(self.adjust([after, before], *essential)).map(drop),
        };
        undone.cannot_at("restore", self.step.path())
    }

    /// Removes what lies under the step's spare names. If it has ever been `exposed` under the real name and someone
    /// has written to it, or if it is `committed` over and was hidden, it gets a name beside the real one instead.
    pub fn clear(&self, exposed: bool, committed: bool, kept: &mut Vec<PathBuf>) -> io::Result<()> {
        let Action::Swap { keep_old, .. } = self.step.action else { return Ok(()) };
        let doomed = self.spare(Spare::Doomed);
        for entry in [self.spare(Spare::New), self.spare(Spare::Old)] {
            let Some(meta) = entry.stat()? else { continue };
            if committed && keep_old || exposed && self.scratch.is_fresh(entry)? {
                self.keep(kept, |name| rename(entry, name))?;
            } else if meta.is_dir() {
                // A half-removed tree would look freshly written after a crash, so it is renamed first.
                rename(entry, doomed)?;
            } else {
                entry.remove_tree()?;
            }
        }
        doomed.remove_tree()
    }

    fn spare(&self, spare: Spare) -> Entry<'_> {
        self.place.dir.entry(&self.spares[spare as usize])
    }

    /// Swaps the staged entry in, and returns whether the host's entry was still as reviewed.
    fn swap(&self, old: Option<Identity>, new: bool) -> io::Result<bool> {
        let (target, staged, aside) = (self.place.entry(), self.spare(Spare::New), self.spare(Spare::Old));
        if new && (staged.stat()?.is_none() || old.map_or(Ok(false), |old| old.is_at(staged))?) {
            return Ok(true);
        }
        if old.is_some() && aside.stat()?.is_none() {
            if target.stat()?.as_ref().map(Identity::of) != old || self.scratch.is_fresh(target)? {
                return Ok(false);
            }
            if new {
                match exchange(staged, target) {
                    // Not every file system can. The name is then missing for a moment.
                    Err(Errno::INVAL) => {}
                    exchanged => return Ok(exchanged.map(|()| true)?),
                }
            }
            rename(target, aside)?;
        }
        match if new { rename(staged, target) } else { Ok(()) } {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            renamed => renamed.map(|()| true),
        }
    }

    fn unswap(&self, old: Option<Identity>, new: bool) -> io::Result<()> {
        let (target, staged, aside) = (self.place.entry(), self.spare(Spare::New), self.spare(Spare::Old));
        let occupied = target.stat()?.is_some();
        if let Some(old) = old
            && old.is_at(staged)?
        {
            return if occupied { Ok(exchange(staged, target)?) } else { rename(staged, target) };
        }
        let displaced = aside.stat()?.is_some();
        // What is in the way is the staged entry, or else someone's new work, which `clear` will keep.
        if occupied && staged.stat()?.is_none() && (displaced || new && old.is_none()) {
            rename(target, staged)?;
        }
        match if displaced { rename(aside, target) } else { Ok(()) } {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(exchange(aside, target)?),
            renamed => renamed,
        }
    }

    /// Gives the file the content that the journal has as `content`. Says whether it is still the file that was
    /// reviewed.
    fn rewrite(&self, file: Identity, content: Spare, wanted: &Attrs, kept: &mut Vec<PathBuf>) -> io::Result<bool> {
        let target = self.place.entry();
        if !file.is_at(target)? {
            return Ok(false);
        }
        let saved = |spare: Spare| self.scratch.dir.entry(&self.spares[spare as usize]).open_file(OFlags::RDONLY);
        let (current, source) = (target.open_file(OFlags::RDONLY)?, saved(content)?);
        let begins = |whole: &File| content::starts_with(whole, &current);
        if !(begins(&source)? && current.metadata()?.len() == source.metadata()?.len()) {
            // Any state that a commit leaves is the start of one content or the other.
            if !begins(&saved(Spare::Old)?)? && !begins(&saved(Spare::New)?)? {
                self.keep(kept, |name| content::copy(&current, &name.create_file()?))?;
            }
            content::copy(&source, &target.open_file(OFlags::WRONLY | OFlags::TRUNC)?)?;
        }
        attrs::set(target, wanted, self.scratch.committer)?;
        attrs::set_times(target, None, wanted.mtime).map(|()| true)
    }

    /// Says whether the attributes that change were still as reviewed.
    fn adjust(&self, [from, to]: [&Attrs; 2], essential: bool) -> io::Result<bool> {
        match attrs::change(self.place.entry(), from, to, self.scratch.committer) {
            Err(error) if !essential && error.kind() == io::ErrorKind::PermissionDenied => Ok(true),
            set => set,
        }
    }

    /// Has `save` put something under a free name that a person will notice beside the real one.
    fn keep(&self, kept: &mut Vec<PathBuf>, save: impl Fn(Entry) -> io::Result<()>) -> io::Result<()> {
        let real = self.place.entry().name.to_string_lossy();
        let stem: String = real.chars().take(50).collect();
        for number in 1.. {
            let name = format!("{stem}.cordon-kept-{number}");
            if self.place.dir.entry(&name).stat()?.is_none() {
                save(self.place.dir.entry(&name))?;
                kept.push(self.step.path().with_file_name(name));
                break;
            }
        }
        Ok(())
    }
}

fn exchange(a: Entry, b: Entry) -> rustix::io::Result<()> {
    fs::renameat_with(a.dir, a.name, b.dir, b.name, RenameFlags::EXCHANGE)
}

/// Renames, but never over something else.
fn rename(from: Entry, to: Entry) -> io::Result<()> {
    match fs::renameat_with(from.dir, from.name, to.dir, to.name, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL) if to.stat()?.is_some() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL) => Ok(fs::renameat(from.dir, from.name, to.dir, to.name)?),
        renamed => Ok(renamed?),
    }
}
