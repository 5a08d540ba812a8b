//! Finding the base of each path: in the supervisor's log, in the ledger, or by inference.

use std::ffi::OsStr;
use std::path::Path;

use cordon_base::Result;

use super::directory::{Directory, Lower};
use super::read::{Sides, see_through_stand_in};
use crate::base::{Base, BaseLog, Intent};
use crate::layers::JIFFY;
use crate::ledger::{Ledger, Note};
use crate::meta::Time;
use crate::version::Version;
use crate::{Layers, Privilege};

/// All that was known of a box's paths before this scan.
pub(super) struct Notes<'a> {
    layers: &'a Layers,
    pub ledger: Ledger,
    pub log: BaseLog,
    /// When the earliest run that the ledger does not cover began.
    pub since: Time,
    /// Whether those runs, and the last in any case, logged their bases.
    has_bases: bool,
}

impl<'a> Notes<'a> {
    pub fn load(layers: &'a Layers) -> Result<Self> {
        let (log, ledger) = (BaseLog::read(layers)?, Ledger::load(layers)?);
        let is_new = |started| Some(Time::from(started)) > ledger.noted_at;
        let new_runs = || layers.runs.iter().filter(|run| is_new(run.started));
        let since = new_runs().next().map(|run| run.started.into()).or(ledger.noted_at).unwrap_or_default();
        let has_bases = layers.runs.last().is_some_and(|run| run.has_bases) && new_runs().all(|run| run.has_bases);
        Ok(Self { layers, ledger, log, since, has_bases })
    }

    /// What has been written down about `path`.
    pub fn get(&self, path: &OsStr) -> Option<Note> {
        let noted = self.ledger.notes.get(path);
        self.log.base(path, noted.is_some()).cloned().map(Note::new).or_else(|| noted.cloned())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.ledger.notes.contains_key(path.as_os_str()) || self.log.base(path.as_os_str(), false).is_some()
    }

    /// Whether the box is known to have seen something at `path`.
    pub fn has_seen(&self, path: &Path) -> bool {
        self.get(path.as_os_str()).is_some_and(|note| !matches!(note.base, Base::Absent | Base::Unseen))
    }

    /// The note for `path`, a child of `parent`.
    pub fn of(&mut self, parent: &Directory, path: &Path, sides: &Sides) -> Result<Note> {
        let is_running = self.layers.runs.last().is_some_and(|run| run.ended.is_none());
        if is_running && sides.host.is_some() && !self.has(path) {
            self.log.catch_up()?;
        }
        let since = parent.covered.unwrap_or(self.since);
        let noted = self.ledger.notes.get(path.as_os_str());
        let is_pinned = self.layers.pins.covers(path);
        let base = match (self.log.base(path.as_os_str(), noted.is_some()), noted) {
            (Some(logged), _) => self.with_hosts_ids(self.in_hosts_terms(logged.clone(), sides), sides),
            (None, Some(note)) => return Ok(Note { base: self.with_hosts_ids(note.base.clone(), sides), ..*note }),
            // Whatever the host has there, the box did not start from it.
            (None, None)
                if self.layers.is_out_of_sight(path) && sides.host.as_ref().is_some_and(|it| !it.meta.is_dir()) =>
            {
                Base::Absent
            }
            (None, None) if is_pinned => {
                let pinned = Base::of(Version::on_host(&self.layers.pins.source(path))?.as_ref(), Intent::Write);
                self.with_hosts_ids(self.in_hosts_terms(pinned, sides), sides)
            }
            (None, None) if self.has_bases && !self.log.has_gap => infer_from_silence(parent, sides, since),
            (None, None) => return Ok(infer_from_times(parent, sides, since)),
        };
        let mut note = Note::new(base);
        // Entries come and go in a directory with no base being noted, and each moves its time.
        if let (Base::Directory(base), Some(host)) = (&mut note.base, &sides.host)
            && host.meta.stamp.ctime < since - JIFFY
            && !is_pinned
        {
            base.mtime = host.meta.attrs.mtime;
        }
        Ok(note)
    }

    /// A rootless box can name nobody but its user, and a scan in a user namespace sees all others as nobody. So ids
    /// are not compared.
    fn with_hosts_ids(&self, mut base: Base, sides: &Sides) -> Base {
        match (&mut base, &sides.host) {
            _ if matches!(self.layers.privilege, Privilege::Root) => {}
            (Base::Directory(attrs), Some(host)) => attrs.take_ids_from(&host.meta.attrs),
            (Base::Snapshot(seen), Some(host)) => seen.attrs.take_ids_from(&host.meta.attrs),
            _ => {}
        }
        base
    }

    /// The log has what the box saw, which may have been a stand-in.
    fn in_hosts_terms(&self, mut base: Base, sides: &Sides) -> Base {
        let (Privilege::Rootless { user, as_root }, Some(host)) = (self.layers.privilege, &sides.host) else {
            return base;
        };
        match &mut base {
            Base::Directory(attrs) => see_through_stand_in(attrs, true, &host.meta.attrs, user, as_root),
            Base::Snapshot(seen) => see_through_stand_in(&mut seen.attrs, false, &host.meta.attrs, user, as_root),
            Base::Absent | Base::Stamped(_) | Base::Contested | Base::Unseen => {}
        }
        base
    }
}

/// The log has every host entry that the box changed. So one that it lacks was not there, or was only copied.
fn infer_from_silence(parent: &Directory, sides: &Sides, since: Time) -> Base {
    let is_in_place = matches!(parent.lower, Lower::Host);
    let Some(copy) =
        sides.boxed.as_ref().filter(|it| is_in_place && it.markers.is_copy() && it.markers.is_transparent())
    else {
        return Base::Absent;
    };
    if copy.is_dir() {
        return Base::Directory(Box::new(copy.version.meta.attrs.clone()));
    }
    // The one change that is not followed is a new time, set through a descriptor.
    let dated = sides.host.as_ref().filter(|host| host.meta.stamp.ctime < since && copy.version.same_content(host));
    Base::of(dated, Intent::Alter)
}

/// For a run whose bases were not all logged. The host's entry is the base only if it is older than the run.
fn infer_from_times(parent: &Directory, sides: &Sides, since: Time) -> Note {
    let is_contested = match (&sides.host, &sides.boxed) {
        (Some(host), Some(boxed)) if host.meta.is_dir() && boxed.is_dir() => {
            host.meta.stamp.ctime >= since && !host.meta.attrs.same_access(&boxed.version.meta.attrs)
        }
        (Some(host), _) => host.meta.stamp.ctime >= since,
        (None, boxed) => boxed.as_ref().is_some_and(|boxed| parent.lost_on_host(boxed, since)),
    };
    let mut base = if is_contested { Base::Contested } else { Base::of(sides.host.as_ref(), Intent::Remove) };
    // If the host has moved a directory's time, the box may have the earlier one through no act of its own.
    if let (Base::Directory(base), Some(host), Some(boxed)) = (&mut base, &sides.host, &sides.boxed)
        && host.meta.stamp.ctime >= since - JIFFY
    {
        base.mtime = boxed.version.meta.attrs.mtime;
    }
    Note { born: sides.host.is_none(), ..Note::new(base) }
}
