//! Whether the two sides of one path differ, and by whose doing.

use super::read::Sides;
use crate::change::{Conflict, Visibility};
use crate::ledger::{Base, Note};
use crate::meta::{Attrs, Meta, Time, Xattrs};

pub(super) struct Verdict {
    pub note: Note,
    /// `None` if the box changed nothing here.
    pub visibility: Option<Visibility>,
    pub same_content: bool,
    pub conflict: Option<Conflict>,
    /// For a folder on both sides: the host's attributes, with the box's edits.
    pub merged: Option<Attrs>,
}

/// Without an `old` note, the box first touched the path no earlier than `since`, and `orphaned` is asked whether the
/// host had an entry then that it has not now.
pub(super) fn judge(sides: &Sides, old: Option<&Note>, since: Time, orphaned: impl Fn() -> bool) -> Verdict {
    let host = sides.host.as_ref().map(|host| &host.meta);
    let boxed = sides.boxed.as_ref().map(|boxed| &boxed.version.meta);
    let folders = host.zip(boxed).filter(|(host, boxed)| host.is_dir() && boxed.is_dir());
    let note = old.cloned().unwrap_or_else(|| {
        let alike = folders.is_some_and(|(host, boxed)| host.attrs.same_access(&boxed.attrs));
        let contested = host.map_or_else(orphaned, |host| host.stamp.ctime >= since && !alike);
        let base = if contested { Base::Contested } else { Base::of(host) };
        Note { base, idle: None, covered: None, born: host.is_none() }
    });
    let conflict = note.base.conflict_with(host);
    let same_content =
        matches!((&sides.host, &sides.boxed), (Some(host), Some(boxed)) if boxed.version.same_content(host));
    let mut verdict = Verdict { note, visibility: Some(Visibility::Listed), same_content, conflict, merged: None };
    match (host, boxed) {
        (Some(host), Some(boxed)) if folders.is_some() => verdict.merge_folders(host, boxed),
        (Some(host), Some(boxed)) if same_content && host.attrs == boxed.attrs => {
            (verdict.note.base, verdict.note.idle) = (Base::of(Some(host)), Some(boxed.stamp.ctime));
            (verdict.visibility, verdict.conflict) = (None, None);
        }
        (_, Some(boxed)) if verdict.note.idle == Some(boxed.stamp.ctime) => verdict.visibility = None,
        _ => {}
    }
    verdict
}

impl Verdict {
    /// The box's copy of a folder is mostly a by-product of changing something inside, so only its edits count.
    fn merge_folders(&mut self, host: &Meta, boxed: &Meta) {
        let merged = match &self.note.base {
            Base::Folder(base) => host.attrs.merge(base, &boxed.attrs),
            _ => host.attrs.merge(&Attrs { xattrs: Xattrs::new(), ..host.attrs.clone() }, &boxed.attrs),
        };
        if merged.same_access(&host.attrs) {
            (self.visibility, self.conflict) = ((merged != host.attrs).then_some(Visibility::Unlisted), None);
        }
        // Where the two sides have come to agree, that is the base of any later edit.
        let agree = match self.note.base {
            Base::Folder(_) => merged == host.attrs,
            _ => merged.same_access(&host.attrs),
        };
        if agree && boxed.attrs.same_access(&host.attrs) {
            self.note.base = Base::of(Some(if merged == host.attrs { boxed } else { host }));
        }
        self.merged = Some(merged);
    }
}
