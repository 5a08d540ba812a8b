//! Comparing a kept commit with the host as it is now.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Context, Result};

use super::{Entry, Kept, Record, file_of};
use crate::base::Snapshot;
use crate::change::{Change, Sharing, Visibility};
use crate::commit::{Committer, Plan, Selection, times};
use crate::dir::{self, Dir, in_sight};
use crate::meta::{Attrs, Kind, Meta, Time};
use crate::version::Version;
use crate::wine;

/// The changes that take a commit back. In each, `boxed` is what the host had before.
pub struct Reversal<'a> {
    pub(super) kept: &'a Kept,
    pub(super) record: Record,
    pub(super) changes: Vec<Change>,
    later_work: Vec<PathBuf>,
    scanned_at: Time,
}

impl<'a> Reversal<'a> {
    /// Compares what `kept` left with what the host has now.
    pub fn new(kept: &'a Kept) -> Result<Self> {
        let (record, scanned_at) = (kept.record()?, Time::now());
        let mut reversal = Self { kept, record, changes: Vec::new(), later_work: Vec::new(), scanned_at };
        let paths: HashSet<PathBuf> = reversal.record.entries.iter().map(|entry| (&entry.path).into()).collect();
        for index in 0..reversal.record.entries.len() {
            reversal.compare(index, &paths)?;
        }
        Ok(reversal)
    }

    /// The paths that the host has changed since the commit, and where an undo would lose that.
    pub fn later_work(&self) -> &[PathBuf] {
        &self.later_work
    }

    pub fn count(&self) -> usize {
        self.changes.iter().filter(|change| change.visibility == Visibility::Listed).count()
    }

    /// The Wine prefixes whose registries it changes.
    pub fn prefixes(&self) -> impl Iterator<Item = &Path> {
        self.changes.iter().filter(|change| wine::is_hive(change)).map(|change| parent(&change.path))
    }

    /// Who made the commit.
    pub fn committer(&self) -> Committer {
        self.record.committer
    }

    /// Whether the box whose first run began then is the one that was committed.
    pub fn is_of_box_first_run_at(&self, started: Option<SystemTime>) -> bool {
        self.record.first_run == started
    }

    pub fn plan(&self, committer: Committer) -> Plan {
        let mut changes = self.changes.clone();
        let new_times = times::renew_restored(&mut changes, self.record.committed_at);
        Plan::of_steps(Selection::of(changes, self.scanned_at), committer, new_times)
    }

    fn compare(&mut self, index: usize, paths: &HashSet<PathBuf>) -> Result<()> {
        let entry = &self.record.entries[index];
        let path = PathBuf::from(&entry.path);
        let now = Version::on_host(&path)?;
        let is_dir = |kind: Option<Kind>| kind == Some(Kind::Dir);
        let (was, became) = (entry.before.as_ref().map(|it| it.kind), entry.after.as_ref().map(|it| it.kind));
        let is_as_committed = match (&entry.after, &now) {
            (None, None) => paths.contains(parent(&path)) || parent(&path).is_dir(),
            (Some(after), Some(now)) if is_dir(became) => {
                now.meta.is_dir() && (is_dir(was) || now.meta.attrs.mode == after.attrs.mode)
            }
            (Some(after), Some(now)) => after.attrs.mode == now.meta.attrs.mode && after.has_content_of(now),
            // There is nothing left to take back.
            (Some(_), None) if was.is_none() || is_dir(was) && is_dir(became) && !self.holds_old_entries(index) => {
                return Ok(());
            }
            (Some(_), None) | (None, Some(_)) => false,
        };
        if !is_as_committed {
            self.later_work.push(path);
            return Ok(());
        }
        if is_dir(became) && !is_dir(was) {
            let names = in_sight(Dir::open(&path).and_then(|dir| dir.names())).cannot_at("list", &path)?;
            let inside = names.into_iter().flatten().map(|name| path.join(name));
            self.later_work.extend(inside.filter(|inner| !paths.contains(inner)));
        }

        let mut change = Change::new(path, now, None);
        match (&entry.before, &entry.after, &change.host) {
            (Some(before), Some(after), Some(now)) if before.is_dir() && now.meta.is_dir() => {
                let attrs = directory_attrs(before, after, &now.meta.attrs);
                if attrs.same_but_for_time(&now.meta.attrs) {
                    change.visibility = Visibility::Unlisted;
                }
                change.boxed = Some(Version::new(Meta { attrs, ..before.clone() }, change.path.clone()));
            }
            (Some(before), ..) => {
                let (old, sharing) = self.old_version(index, entry, before)?;
                change.same_content = change.host.as_ref().is_some_and(|now| old.same_content(now));
                (change.boxed, change.sharing) = (Some(old), sharing);
            }
            (None, ..) => {}
        }
        self.changes.push(change);
        Ok(())
    }

    /// Whether the commit displaced anything in the directory of this entry.
    fn holds_old_entries(&self, index: usize) -> bool {
        let (directory, later) = (&self.record.entries[index].path, &self.record.entries[index + 1..]);
        later
            .iter()
            .take_while(|inner| Path::new(&inner.path).starts_with(directory))
            .any(|inner| inner.before.is_some())
    }

    /// What was at the entry's path, and which inode it is to have.
    fn old_version(&self, index: usize, entry: &Entry, before: &Meta) -> Result<(Version, Sharing)> {
        let mut old = Version::new(before.clone(), file_of(self.kept.directory(), index));
        if let Some(survivor) = &entry.survivor
            && let Some(twin) = Version::on_host(Path::new(&survivor.path))?
        {
            let is_copied = old.source.symlink_metadata().is_ok();
            if !is_copied {
                old.source = twin.source.clone();
            }
            // A link that the commit left alone may since have been replaced or edited.
            if !is_copied
                || survivor.is_rewritten
                || twin.meta.stamp.inode == before.stamp.inode && twin.same_content(&old)
            {
                return Ok((old, Sharing::Host { twin: Box::new(twin), stale: survivor.is_rewritten, unlisted: 0 }));
            }
        }
        // It was kept by a link, and can have its own inode back.
        if dir::stat(&old.source)
            .cannot_at("read", &old.source)?
            .is_some_and(|kept| kept.stamp.inode == before.stamp.inode)
        {
            return Ok((old, Sharing::Moved));
        }
        let is_linked = before.links > 1 && !before.is_dir();
        Ok((old, if is_linked { Sharing::Group(before.stamp.inode) } else { Sharing::Severed }))
    }
}

/// A directory's attributes `now`, less those of the commit's edits that still stand.
fn directory_attrs(before: &Meta, after: &Snapshot, now: &Attrs) -> Attrs {
    let mtime = if now.mtime == after.attrs.mtime { before.attrs.mtime } else { now.mtime };
    Attrs { mtime, ..before.attrs.merge(&after.attrs, now) }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
