//! Finding what a box changed, by walking its upper layer beside the host.

mod box_tree;
mod boxed;
mod directory;
mod discarded;
mod git;
mod judge;
mod links;
mod moves;
mod notes;
mod read;

use std::ffi::OsStr;
use std::path::Path;

use cordon_base::{Context, OrLog, Result};

pub use self::box_tree::BoxTree;
use self::boxed::Boxed;
use self::directory::{Directory, Lower};
pub use self::discarded::Discarded;
use self::judge::Verdict;
use self::links::Links;
use self::notes::Notes;
use self::read::Sides;
use crate::base::{Base, BaseLog, Originals};
use crate::change::{Change, Sharing, Start, Upper, Visibility};
use crate::change_set::{Changes, Rename};
use crate::conflict::Conflict;
use crate::dir::in_sight;
use crate::hidden::splice_into_hidden;
use crate::ledger::{Ledger, Note};
use crate::meta::{Kind, Time};
use crate::wine::{self, Registries};
use crate::{Layers, Privilege, Progress, error};

/// The most bytes of paths that a scan visits, which bounds the memory that a box can make it use.
const MAX_PATH_BYTES: usize = 1 << 28;

/// Finds what a box changed. The box may be running.
pub fn scan(layers: &Layers, progress: &dyn Progress) -> Result<Changes> {
    Ok(Scan::run(layers, false, progress)?.0)
}

/// As [`scan`], but takes each pin for the host's directory. Such changes are all of the box's own edits, whatever the
/// host has done since, and are not to be committed.
pub fn scan_against_pins(layers: &Layers, progress: &dyn Progress) -> Result<Changes> {
    Ok(Scan::run(layers, true, progress)?.0)
}

/// Finds what a stopped box changed, and brings its ledger up to date.
pub fn scan_and_note(layers: &Layers, progress: &dyn Progress) -> Result<Changes> {
    let (changes, ledger) = Scan::run(layers, false, progress)?;
    // With nothing to note, a short run is spared the wait for the disk.
    if !ledger.notes.is_empty() || Ledger::path(layers).exists() {
        ledger.save(layers)?;
    }
    BaseLog::remove(layers)?;
    update_originals(layers, &changes, &ledger)?;
    Ok(changes)
}

/// Drops the texts that are no longer anything's base. Adds those of edited files that the run had no room for, while
/// the host still has them.
fn update_originals(layers: &Layers, changes: &Changes, ledger: &Ledger) -> Result<()> {
    let originals = Originals::of(layers);
    let digest = |note: &Note| note.base.snapshot().filter(|base| base.kind == Kind::File)?.digest;
    originals.retain(ledger.notes.values().filter_map(digest)).cannot_at("tidy", &layers.directory)?;
    for change in changes.iter().filter(|change| change.boxed.is_some() && change.conflict.is_none()) {
        if let (Some(host), Some(digest)) = (&change.host, ledger.notes.get(change.path.as_os_str()).and_then(digest))
            && !originals.path(&digest).exists()
            && let Ok(file) = host.open()
        {
            // Without its text the base still finds conflicts, and only cannot be merged.
            originals.keep(file).or_log("keep the text of a base");
        }
    }
    Ok(())
}

struct Scan<'a> {
    layers: &'a Layers,
    progress: &'a dyn Progress,
    old: Notes<'a>,
    new: Ledger,
    changes: Vec<Change>,
    renames: Vec<Rename>,
    links: Links,
    discarded: Discarded,
    /// How many discarded paths have been passed.
    passed_over: usize,
    path_bytes: usize,
}

impl<'a> Scan<'a> {
    fn run(layers: &'a Layers, takes_pins_for_host: bool, progress: &'a dyn Progress) -> Result<(Changes, Ledger)> {
        progress.begin("comparing", None);
        let scanned_at = Time::now();
        let mut scan = Self {
            layers,
            progress,
            old: Notes::load(layers)?,
            new: Ledger { noted_at: Some(scanned_at), ..Ledger::default() },
            changes: Vec::new(),
            renames: Vec::new(),
            links: Links::default(),
            discarded: Discarded::new(&layers.discarded),
            passed_over: 0,
            path_bytes: 0,
        };
        scan.walk(&Directory::root(layers, takes_pins_for_host)?)?;
        let visited = |path: &Path| scan.new.notes.contains_key(path.as_os_str());
        let mut all = scan.links.resolve(layers, scan.changes, visited)?;
        all.sort_by(|a, b| a.path.cmp(&b.path));
        all.retain(|change| !wine::is_wines_own(change));
        moves::pair(&mut all, &scan.old, &mut scan.new)?;

        let (mut registries, mut bases, since) = (Registries::default(), scan.old.ledger.bases, scan.old.since);
        let first_run = layers.runs.first().map_or(since, |run| run.started.into());
        let unless_hive = |change: Change| {
            let since = if scan.old.ledger.notes.contains_key(change.path.as_os_str()) { first_run } else { since };
            registries.take(layers, change, &mut bases, since)
        };
        let all = all.into_iter().filter_map(unless_hive).collect();
        bases.retain(|path, _| scan.new.notes.contains_key(path));
        Ok((Changes { all, renames: scan.renames, registries, scanned_at }, Ledger { bases, ..scan.new }))
    }

    /// Compares all that may differ in a directory. Says whether the host's directory shelters something from the box.
    fn walk(&mut self, directory: &Directory) -> Result<bool> {
        let (names, mut shelters) = directory.names(|path| self.old.has(path))?;
        for name in &names {
            shelters |= self.visit(directory, name)?;
        }
        Ok(shelters)
    }

    /// Compares one path and all beneath it. Says whether the host's entry is, or holds, something that must stay.
    fn visit(&mut self, parent: &Directory, name: &OsStr) -> Result<bool> {
        let path = parent.path.join(name);
        if path == self.layers.state {
            return Ok(true);
        }
        self.count(&path)?;
        if self.discarded.has(&path) {
            self.passed_over += 1;
            let on_host = parent.host.as_ref().map_or(Ok(None), |host| in_sight(host.entry(name).stat()));
            return Ok(on_host.cannot_at("read", &path)?.flatten().is_some());
        }
        let Some(mut sides) = Sides::read(self.layers, parent, name, &path)? else {
            // The box's deletion must not pass for one of whatever the host puts here later.
            let note = self.old.get(path.as_os_str()).unwrap_or(Note::new(Base::Absent));
            self.new.notes.insert(path.into(), note);
            return Ok(false);
        };
        let is_veiled = sides.host.is_some() && self.layers.is_veiled(&path) && !self.old.has_seen(&path);
        let hidden = parent.hidden || self.layers.hidden.contains(&path) || is_veiled;
        if sides.boxed.is_none() && (hidden || sides.host.as_ref().is_some_and(|host| host.meta.is_mount)) {
            return Ok(true);
        }

        let since = parent.covered.unwrap_or(self.old.since);
        let note = self.old.of(parent, &path, &sides)?;
        sides.keep_stand_in_at(&note.base, self.layers.privilege);
        if hidden && note.born {
            sides.keep_hosts_directory();
        }
        let mut verdict = judge::judge(self.layers, &sides, note);
        git::reconsider(self.layers, &path, &sides, &mut verdict);
        let Verdict { mut note, visibility, same_content, conflict, merged } = verdict;
        // In a later run it may have been exposed.
        let has_seen = conflict.is_none() && note.base.snapshot().is_some();
        let overwrites_hidden = hidden && sides.host.is_some() && merged.is_none() && !has_seen;
        let conflict = if overwrites_hidden { Some(Conflict::Hidden) } else { conflict };
        if let (Some(boxed), Some(merged)) = (&mut sides.boxed, merged) {
            boxed.version.meta.attrs = merged;
        }

        let (first_within, passed_over) = (self.changes.len(), self.passed_over);
        let mut shelters = hidden && sides.host.is_some();
        if let Some(mut directory) = parent.enter(self.layers, name, sides.boxed.as_ref(), sides.host.as_ref())? {
            note.covered = (!matches!(directory.lower, Lower::Host)).then(|| note.covered.unwrap_or(since));
            directory.covered = note.covered;
            directory.born = note.born;
            directory.hidden = hidden;
            // What a renamed directory reads from a pin stays there, whatever is committed.
            self.renames.extend(directory.rename(parent).filter(|_| !self.layers.pins.is_at(&directory.mount)));
            shelters |= self.walk(&directory)?;
        }
        // A directory that the box only passed through does not come back once the host has removed it, and one that it
        // made only for what is discarded goes with that.
        let passed_through = (matches!(note.base, Base::Directory(_)) || self.passed_over > passed_over)
            && sides.host.is_none()
            && sides.boxed.as_ref().is_some_and(Boxed::is_dir)
            && self.changes.len() == first_within;
        let start = conflict.map(|_| self.start(&note));
        self.new.notes.insert(path.clone().into(), note);

        let sharing = match sides.boxed.as_ref().map_or(Sharing::Alone, Boxed::sharing) {
            // The host must not get a link to a file of a pin.
            Sharing::Moved if self.layers.pins.is_at(&parent.mount) => Sharing::Alone,
            sharing => sharing,
        };
        if matches!(self.layers.privilege, Privilege::Root) {
            self.links.observe(parent, name, &sides, conflict);
        }
        let linked = matches!(sharing, Sharing::Group(_));
        // Without its own entry, the box would see the old one in a pin.
        let is_pinned = self.layers.pins.covers(&path);
        let upper = match parent.lower {
            _ if hidden || linked || is_pinned => Upper::Needed,
            Lower::Host => Upper::Removable,
            Lower::Nothing | Lower::Moved(..) => Upper::Dependent,
        };
        // Adding a name moves a directory's time on the host, even where the box has left that time as the host has it.
        let is_child = |it: &Change| it.visibility == Visibility::Listed && it.path.parent() == Some(&path);
        let to_date = || self.changes[first_within..].iter().any(is_child).then_some(Visibility::Unlisted);
        if let Some(visibility) = visibility.or(linked.then_some(Visibility::Undecided)).or_else(to_date)
            && !(passed_through || shelters && sides.boxed.is_none())
        {
            let change = Change::new(path, sides.host, sides.boxed.map(|boxed| boxed.version));
            let mut change = Change { conflict, same_content, start, visibility, sharing, upper, shelters, ..change };
            if splice_into_hidden(&mut change) && matches!(parent.lower, Lower::Host) && !is_pinned {
                change.upper = Upper::Removable;
            }
            self.changes.push(change);
        }
        Ok(shelters)
    }

    fn start(&self, note: &Note) -> Box<Start> {
        let digest = note.base.snapshot().and_then(|base| base.digest);
        let original = digest.map(|digest| Originals::of(self.layers).path(&digest));
        Box::new(Start { base: note.base.clone(), original })
    }

    fn count(&mut self, path: &Path) -> Result<()> {
        self.progress.advance();
        self.path_bytes += path.as_os_str().len();
        if self.path_bytes > MAX_PATH_BYTES { Err(error::too_many()) } else { Ok(()) }
    }
}
