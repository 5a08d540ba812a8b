//! Building the new entries beside their places, without touching anything that the host has.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::plan::kept_inode;
use super::step::{Action, Identity, Scratch, Spare};
use super::{Plan, attrs};
use crate::change::{Change, LinkGroup, Sharing};
use crate::dir::{self, Entry, Place};
use crate::meta::Kind;
use crate::version::Version;
use crate::{Progress, content, error};

pub(super) struct Stage<'a> {
    plan: &'a Plan,
    progress: &'a dyn Progress,
    /// Where the first member of each group of hard links was built.
    groups: HashMap<LinkGroup, PathBuf>,
}

impl<'a> Stage<'a> {
    pub fn build(plan: &'a Plan, scratch: &Scratch, progress: &'a dyn Progress) -> Result<()> {
        progress.begin("copying", Some(plan.selection.chosen.len()));
        let mut stage = Self { plan, progress, groups: HashMap::new() };
        for (number, (step, range)) in plan.steps.iter().enumerate() {
            let changes = &plan.selection.chosen[range.clone()];
            let spare = |spare| scratch.name(number, spare);
            match step.action {
                Action::Swap { .. } => stage.tree(changes, &step.path().with_file_name(spare(Spare::New)))?,
                Action::Rewrite { file, .. } => {
                    let sides = kept_inode(&changes[0], plan.committer).zip(changes[0].boxed.as_ref());
                    let (old, new) = sides.expect("a rewrite has both sides");
                    for (version, name) in [(old, spare(Spare::Old)), (new, spare(Spare::New))] {
                        let source = version.open()?;
                        let copied = scratch.dir.entry(&name).create_file().and_then(|to| content::copy(&source, &to));
                        copied.cannot_at("keep a copy of", step.path())?;
                    }
                    // From here on, an edit on the host is known by differing from the copy.
                    if dir::stat(&old.source).cannot_at("read", &old.source)?.as_ref().map(Identity::of) != Some(file) {
                        return Err(error::overtaken(&old.source));
                    }
                }
                Action::Adjust { .. } => {}
            }
        }
        Ok(())
    }

    /// Builds the first of `changes` at `spare`, and the others beneath it.
    fn tree(&mut self, changes: &[Change], spare: &Path) -> Result<()> {
        let top = &changes[0].path;
        let mut directories = Vec::new();
        for change in changes {
            self.progress.advance();
            let Some(boxed) = &change.boxed else { continue };
            let below = change.path.strip_prefix(top).expect("a step's changes lie beneath its first");
            let path: PathBuf = spare.iter().chain(below).collect();
            self.entry(change, boxed, &path).cannot_at("write", &change.path)?;
            if boxed.meta.is_dir() {
                directories.push((path, change, boxed));
            }
        }
        // Directories are finished last, and from the inside out, since filling one needs permission and changes its
        // time.
        for (path, change, boxed) in directories.into_iter().rev() {
            Place::of(&path).and_then(|place| self.finish(place.entry(), boxed)).cannot_at("write", &change.path)?;
        }
        Ok(())
    }

    fn entry(&mut self, change: &Change, boxed: &Version, path: &Path) -> io::Result<()> {
        let place = Place::of(path)?;
        let entry = place.entry();
        let linked = match &change.sharing {
            Sharing::Alone | Sharing::Severed => false,
            Sharing::Moved => link(&boxed.source, entry)?,
            Sharing::Host { twin, .. } => link(&twin.source, entry)?,
            Sharing::Group(group) => match self.groups.get(group) {
                Some(first) => link(first, entry)?,
                None => self.groups.insert(*group, path.to_owned()).is_some(),
            },
        };
        if linked {
            return Ok(());
        }

        let node = |kind| fs::mknodat(entry.dir, entry.name, kind, Mode::RUSR | Mode::WUSR, boxed.meta.device);
        match boxed.meta.kind {
            Kind::Dir => return Ok(fs::mkdirat(entry.dir, entry.name, Mode::RWXU)?),
            Kind::File => content::copy(&boxed.open_file()?, &entry.create_file()?)?,
            Kind::Symlink => fs::symlinkat(Place::of(&boxed.source)?.entry().read_link()?, entry.dir, entry.name)?,
            Kind::Fifo => node(FileType::Fifo)?,
            Kind::Socket => node(FileType::Socket)?,
            // A box can make no device. It can only have renamed a directory with one, which is linked above.
            Kind::Device => return Err(Errno::PERM.into()),
        }
        if change.host.as_ref().is_some_and(|host| host.meta.kind == boxed.meta.kind) {
            attrs::inherit(entry, Place::of(&change.path)?.entry())?;
        }
        self.finish(entry, boxed)
    }

    fn finish(&self, entry: Entry, boxed: &Version) -> io::Result<()> {
        attrs::set(entry, &boxed.meta.attrs, self.plan.committer)?;
        attrs::set_times(entry, Some(boxed.meta.atime), boxed.meta.attrs.mtime)
    }
}

/// Makes `entry` another name of `existing`. Says whether the file system allowed it.
fn link(existing: &Path, entry: Entry) -> io::Result<bool> {
    let existing = Place::of(existing)?;
    match fs::linkat(&existing.dir, existing.entry().name, entry.dir, entry.name, AtFlags::empty()) {
        Err(Errno::PERM | Errno::XDEV | Errno::MLINK | Errno::NOTSUP) => Ok(false),
        linked => Ok(linked.map(|()| true)?),
    }
}
