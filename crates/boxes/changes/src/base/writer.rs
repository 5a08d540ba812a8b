//! Noting base versions while a box runs.
//!
//! A base is read through the box's own mounts. The host's entry may already be another, which the box has yet to see.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cordon_base::{Cancellation, OrLog};
use cordon_sys::file_handle::same_inode;
use rustix::fs::OFlags;

use super::entry::Base;
use super::log::{self, Record};
use super::originals::Originals;
use super::snapshot::{Intent, Snapshot};
use crate::content::{MAX_TEXT, digest_unless};
use crate::dir::{Entry, MAX_DEPTH, Place, found, in_sight};
use crate::meta::{Kind, Meta, Stamp};
use crate::overlay::{self, Presence};
use crate::version::Version;
use crate::{Layers, Privilege};

/// How much text a run keeps of the files that it writes, and of those that it only removes or alters. The second kind
/// come by the thousand, and are seldom merged.
const ROOM_FOR_WRITTEN: u64 = 256 << 20;
const ROOM_FOR_OTHERS: u64 = 16 << 20;
const BLOCK: u64 = 4096;

/// Renames only label changes as moves, and a box can make them without end.
const MAX_RENAMES: usize = 100_000;

/// Writes a box's log of bases. Each method is to be called before the change, with the box's root as `view`, and a
/// path that has no link in it.
pub struct BaseWriter {
    layers: Layers,
    /// The log and its length. It is opened at the first change.
    log: Option<(File, u64)>,
    /// What has been noted in this run, so that a call that keeps failing is noted once.
    noted: HashMap<PathBuf, Stamp>,
    room_for_written: u64,
    room_for_others: u64,
    renames: usize,
    has_gap: bool,
    cancellation: Cancellation,
}

impl BaseWriter {
    pub fn new(layers: Layers) -> Self {
        Self {
            layers,
            log: None,
            noted: HashMap::new(),
            room_for_written: ROOM_FOR_WRITTEN,
            room_for_others: ROOM_FOR_OTHERS,
            renames: 0,
            has_gap: false,
            cancellation: Cancellation::default(),
        }
    }

    /// Has long work stop early once `cancellation` is requested. The change that it was for must then not be made.
    pub fn cancelled_by(self, cancellation: Cancellation) -> Self {
        Self { cancellation, ..self }
    }

    pub fn before_change(&mut self, view: BorrowedFd, path: &Path, intent: Intent) -> io::Result<()> {
        if self.is_own_file(path) {
            return Ok(());
        }
        let Some(place) = found(Place::beneath(view, path))? else { return Ok(()) };
        self.note(place.entry(), path, Some(intent)).map(drop)
    }

    /// Notes the base of a file that is about to be opened for appending. It need not exist.
    pub fn before_append(&mut self, view: BorrowedFd, path: &Path) -> io::Result<()> {
        if self.layers.may_hide(path) && self.layers.in_upper(path).symlink_metadata().is_err() && path.is_file() {
            let seen = found(Place::beneath(view, path).and_then(|place| place.entry().stat()))?.flatten();
            if seen.is_none_or(|seen| seen.size == 0) {
                let is_new = self.noted.insert(path.into(), Stamp::default()) != Some(Stamp::default());
                return if is_new {
                    self.append(&Record::First { path: path.into(), base: Base::Unseen })
                } else {
                    Ok(())
                };
            }
        }
        self.before_change(view, path, Intent::Write)
    }

    /// What is at `to` needs a [`Self::before_change`] of its own.
    pub fn before_rename(&mut self, view: BorrowedFd, from: &Path, to: &Path) -> io::Result<()> {
        let Some(place) = found(Place::beneath(view, from))? else { return Ok(()) };
        let Some(meta) = place.entry().stat()? else { return Ok(()) };
        // Root's overlays move a directory without reading it, and go on showing whatever the host has in it.
        let is_redirected = meta.is_dir() && matches!(self.layers.privilege, Privilege::Root);
        if !self.is_own_file(from) {
            self.note_tree(place.entry(), from, (!is_redirected).then_some(Intent::Alter), 0)?;
        }

        let may_be_the_hosts = meta.is_dir() || self.noted.contains_key(from) || overlay::is_copy(&self.layers, from)?;
        if may_be_the_hosts && self.renames < MAX_RENAMES {
            self.renames += 1;
            self.append(&Record::Rename { from: from.into(), to: to.into() })?;
        }
        Ok(())
    }

    /// Notes that a change could not be followed. Paths with no base are then judged by their times.
    pub fn note_gap(&mut self) -> io::Result<()> {
        if !self.has_gap {
            self.append(&Record::Gap)?;
            self.has_gap = true;
        }
        Ok(())
    }

    /// Nearly every call is about a file that the box has already, and this tells so far sooner than its presence does.
    fn is_own_file(&self, path: &Path) -> bool {
        self.layers.in_upper(path).symlink_metadata().is_ok_and(|own| !own.is_dir())
    }

    fn note_tree(&mut self, entry: Entry, path: &Path, intent: Option<Intent>, depth: usize) -> io::Result<()> {
        if self.cancellation.is_requested() || !self.note(entry, path, intent)? || depth == MAX_DEPTH {
            return Ok(());
        }
        let Some(dir) = found(entry.open_dir())? else { return Ok(()) };
        for name in in_sight(dir.names())?.unwrap_or_default() {
            self.note_tree(dir.entry(&name), &path.join(&name), intent, depth + 1)?;
        }
        Ok(())
    }

    /// With no `intent`, a file is noted by its stamp alone. Says whether the entry is a directory of the host's.
    fn note(&mut self, entry: Entry, path: &Path, intent: Option<Intent>) -> io::Result<bool> {
        let Some(mut meta) = in_sight(entry.meta())?.flatten() else { return Ok(false) };
        let presence = overlay::presence(&self.layers, path)?;
        if presence == Presence::Own {
            return Ok(false);
        }
        meta.attrs.xattrs.retain(|name, _| overlay::is_carried(name));
        let is_noted = match presence {
            Presence::CopiedDirectory => self.noted.contains_key(path),
            _ => self.noted.get(path) == Some(&meta.stamp),
        };
        if !is_noted {
            let base = self.base(entry, path, &meta, intent);
            if self.cancellation.is_requested() {
                return Ok(false);
            }
            self.append(&match presence {
                Presence::CopiedDirectory => Record::CopiedDirectory { path: path.into(), base },
                _ => Record::First { path: path.into(), base },
            })?;
            self.noted.insert(path.into(), meta.stamp);
        }
        Ok(meta.is_dir())
    }

    fn base(&mut self, entry: Entry, path: &Path, seen: &Meta, intent: Option<Intent>) -> Base {
        if seen.is_dir() {
            return Base::Directory(Box::new(seen.attrs.clone()));
        }
        // A scan needs the whole of git's index, however large, to tell what has changed in it.
        let is_index = path.ends_with("index");
        let intent = intent.map(|intent| if is_index { Intent::Write } else { intent });
        let host = Version::on_host(path).or_log("compare a base with the host").flatten();
        // Root's overlays show under each name of a file what the box has written through another.
        let is_linked = seen.links > 1 && matches!(self.layers.privilege, Privilege::Root);
        let host = host.filter(|host| {
            same_inode(seen.stamp.inode, host.meta.stamp.inode)
                && (is_linked || seen.stamp.ctime == host.meta.stamp.ctime)
        });
        let digest = |entry: Entry, meta: &Meta| match meta.kind {
            Kind::File => digest_unless(&entry.open_file(OFlags::RDONLY).ok()?, &self.cancellation).ok(),
            _ => entry.digest(meta),
        };
        let (snapshot, intent) = match (&host, intent) {
            (Some(host), None) => return Base::Stamped(host.meta.stamp),
            (Some(host), Some(intent)) => {
                let digest = || digest(Place::of(path).ok()?.entry(), &host.meta);
                (Snapshot::new(&host.meta, Some(host), intent, digest), intent)
            }
            (None, _) => {
                let intent = intent.unwrap_or(Intent::Alter);
                (Snapshot::new(seen, None, intent, || digest(entry, seen)), intent)
            }
        };
        let may_be_kept = snapshot.kind == Kind::File && (is_index || snapshot.size <= MAX_TEXT);
        if may_be_kept && snapshot.digest.is_some() && self.take_room(snapshot.size, intent) {
            // Without its text the base still finds conflicts, and only cannot be merged.
            entry
                .open_file(OFlags::RDONLY)
                .and_then(|file| Originals::of(&self.layers).keep(file))
                .or_log("keep the text of a base");
        }
        Base::Snapshot(Box::new(snapshot))
    }

    fn take_room(&mut self, size: u64, intent: Intent) -> bool {
        let room = match intent {
            Intent::Write | Intent::Overwrite => &mut self.room_for_written,
            Intent::Alter | Intent::Remove => &mut self.room_for_others,
        };
        let left = room.checked_sub(size.max(BLOCK));
        *room = left.unwrap_or(*room);
        left.is_some()
    }

    /// A record that does not fit on the disk is written over by the next.
    fn append(&mut self, record: &Record) -> io::Result<()> {
        let (file, length) = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(open_log(&log::path(&self.layers))?),
        };
        let framed = record.framed()?;
        file.write_all_at(&framed, *length)?;
        *length += framed.len() as u64;
        Ok(())
    }
}

/// A run that ended uncleanly leaves its log, perhaps with a torn end.
fn open_log(path: &Path) -> io::Result<(File, u64)> {
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    let length = log::whole_length(&earlier) as u64;
    file.set_len(length).map(|()| (file, length))
}
