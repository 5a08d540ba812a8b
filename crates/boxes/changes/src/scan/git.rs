//! The writes by which git changes nothing that matters, and which must not get in the way of a commit.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::judge::Verdict;
use super::read::Sides;
use crate::Layers;
use crate::base::Originals;
use crate::conflict::Conflict;
use crate::content::Digest;
use crate::git_index::{GitIndex, LARGEST_INDEX};
use crate::meta::Kind;
use crate::version::Version;

/// Amends the verdict on a `path` that is in a repository.
pub(super) fn reconsider(layers: &Layers, path: &Path, sides: &Sides, verdict: &mut Verdict) {
    let Some(boxed) = sides.boxed.as_ref().map(|boxed| &boxed.version).filter(|_| verdict.visibility.is_some()) else {
        return;
    };
    let names = <[_; 3]>::try_from(Vec::from_iter(path.iter().rev().take(3).map(OsStrExt::as_bytes)));
    let is_in_repository = |depth| path.ancestors().nth(depth).is_some_and(|it| it.join("HEAD").is_file());
    match (names, &sides.host) {
        (Ok([b"index", ..]), Some(host)) if is_in_repository(1) => judge_index(layers, host, boxed, verdict),
        // An object is named by its content. git dates one anew in place of writing it again.
        (Ok([_, directory, b"objects"]), Some(host)) if directory != b"info" && is_in_repository(3) => {
            let is_made_by_both = directory.len() == 2 && verdict.conflict == Some(Conflict::Created);
            let is_plain = boxed.meta.kind == Kind::File && boxed.meta.attrs.same_but_for_time(&host.meta.attrs);
            if is_plain && (verdict.same_content || is_made_by_both) {
                (verdict.visibility, verdict.conflict) = (None, None);
            }
        }
        // `git gc` removes the directories that it has emptied.
        (Ok([[_, _], b"objects", _]), None) if boxed.meta.is_dir() && is_in_repository(2) => verdict.conflict = None,
        _ => {}
    }
}

/// Even `git status` writes the index. A side has changed it only if something else is staged there.
fn judge_index(layers: &Layers, host: &Version, boxed: &Version, verdict: &mut Verdict) {
    let staged = |version: &Version| staged_in(&version.read(LARGEST_INDEX).ok()?);
    let (Some(on_host), Some(in_box)) = (staged(host), staged(boxed)) else { return };
    let original = || {
        let digest = verdict.note.base.snapshot()?.digest?;
        staged_in(&Originals::read(&Originals::of(layers).path(&digest), &digest)?)
    };
    let base = if verdict.conflict.is_none() { Some(on_host) } else { original() };
    if in_box == on_host || Some(in_box) == base {
        (verdict.visibility, verdict.conflict) = (None, None);
    } else if Some(on_host) == base {
        verdict.conflict = None;
    }
}

fn staged_in(index: &[u8]) -> Option<Digest> {
    GitIndex::parse(index).map(|index| index.staged())
}
