//! Whether the two sides of one path differ, and by whose doing.

use super::read::Sides;
use crate::Layers;
use crate::base::{Base, Intent};
use crate::change::Visibility;
use crate::conflict::Conflict;
use crate::ledger::Note;
use crate::meta::{Attrs, Meta, Xattrs};
use crate::version::Version;

pub(super) struct Verdict {
    pub note: Note,
    /// `None` if the box changed nothing here.
    pub visibility: Option<Visibility>,
    pub same_content: bool,
    pub conflict: Option<Conflict>,
    /// For a directory on both sides: the host's attributes, with the box's edits.
    pub merged: Option<Attrs>,
}

pub(super) fn judge(layers: &Layers, sides: &Sides, note: Note) -> Verdict {
    let host = sides.host.as_ref();
    let boxed = sides.boxed.as_ref().map(|boxed| &boxed.version);
    let conflict = note.base.conflict_with(host);
    let same_content = host.zip(boxed).is_some_and(|(host, boxed)| boxed.same_content(host));
    let mut verdict = Verdict { note, visibility: Some(Visibility::Listed), same_content, conflict, merged: None };
    match (host, boxed) {
        (Some(host), Some(boxed)) if host.meta.is_dir() && boxed.meta.is_dir() => {
            verdict.merge_directories(layers, &host.meta, &boxed.meta);
        }
        (Some(host), Some(boxed)) if verdict.sides_agree(&host.meta.attrs, &boxed.meta.attrs) => {
            verdict.rebase(host, boxed)
        }
        (_, Some(boxed)) if verdict.is_mere_copy(boxed) => verdict.visibility = None,
        // Both sides made the same edit, and the box has changed the attributes too.
        (Some(host), _)
            if same_content
                && verdict.note.base.snapshot().is_some_and(|base| base.attrs.same_but_for_time(&host.meta.attrs)) =>
        {
            verdict.conflict = None;
        }
        _ => {}
    }
    verdict
}

impl Verdict {
    /// A time alone is a change only while the host's is the one that the box started from.
    fn sides_agree(&self, host: &Attrs, boxed: &Attrs) -> bool {
        let host_has_moved = match &self.note.base {
            Base::Snapshot(base) => self.conflict.is_some() || base.attrs.mtime != host.mtime,
            Base::Absent => true,
            Base::Directory(_) | Base::Stamped(_) | Base::Contested | Base::Unseen => false,
        };
        !matches!(self.note.base, Base::Unseen)
            && self.same_content
            && host.same_but_for_time(boxed)
            && (host.mtime == boxed.mtime || host_has_moved)
    }

    /// What the two sides agree on is the base of any later edit.
    fn rebase(&mut self, host: &Version, boxed: &Version) {
        match &mut self.note.base {
            Base::Snapshot(base) if self.conflict.is_none() && base.digest.is_some() => {
                base.attrs.mtime = host.meta.attrs.mtime
            }
            base => *base = Base::of(Some(host), Intent::Write),
        }
        self.note.idle = Some(boxed.meta.stamp.ctime);
        (self.visibility, self.conflict) = (None, None);
    }

    /// Whether the box's entry is still what it started from. If only its time is new, that yields to the host's edit.
    fn is_mere_copy(&self, boxed: &Version) -> bool {
        let attrs = &boxed.meta.attrs;
        self.note.idle == Some(boxed.meta.stamp.ctime)
            || self.note.base.snapshot().is_some_and(|base| {
                base.attrs.same_but_for_time(attrs)
                    && (base.attrs.mtime == attrs.mtime || self.conflict.is_some())
                    && base.has_content_of(boxed)
            })
    }

    /// The box's copy of a directory is mostly a by-product of changing something inside, so only its edits count.
    fn merge_directories(&mut self, layers: &Layers, host: &Meta, boxed: &Meta) {
        let merged = match &self.note.base {
            Base::Directory(base) => host.attrs.merge(base, &boxed.attrs),
            _ => host.attrs.merge(&Attrs { xattrs: Xattrs::new(), ..host.attrs.clone() }, &boxed.attrs),
        };
        if merged.same_access(&host.attrs) {
            let is_dated_on_purpose = merged.mtime != host.attrs.mtime && !layers.was_running_at(merged.mtime);
            self.conflict = None;
            if merged.xattrs == host.attrs.xattrs && !is_dated_on_purpose {
                self.visibility = (merged != host.attrs).then_some(Visibility::Unlisted);
            }
        }
        // Where the two sides have come to agree, that is the base of any later edit.
        let agree = match self.note.base {
            Base::Directory(_) => merged == host.attrs,
            _ => merged.same_access(&host.attrs),
        };
        if agree && boxed.attrs.same_access(&host.attrs) {
            self.note.base = Base::Directory(Box::new(if merged == host.attrs { boxed } else { host }.attrs.clone()));
        }
        self.merged = Some(merged);
    }
}
