//! Pairing what a box deleted with what it added, where it moved one to the other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::notes::Notes;
use crate::base::Base;
use crate::change::{Change, Move, Sharing, index_of, range};
use crate::conflict::Conflict;
use crate::dir::{self, in_sight};
use crate::ledger::Ledger;

/// For each place that something was moved to, where the host has it.
type Moves = BTreeMap<PathBuf, PathBuf>;

/// Marks both halves of each move among the sorted `changes`, and keeps in `ledger` what later scans need for that.
pub(super) fn pair(changes: &mut [Change], notes: &Notes, ledger: &mut Ledger) -> Result<()> {
    let mut moves: Moves = notes.ledger.moves.iter().map(|(to, from)| (to.into(), from.into())).collect();
    for (from, to) in &notes.log.renames {
        follow(&mut moves, from, to, |source| notes.has(source));
    }
    for (to, from) in &moves {
        for index in range(changes, to) {
            let path = &changes[index].path;
            // Something else was moved in here afterwards.
            if source_of(&moves, path).is_none_or(|(moved, _)| moved != to) {
                continue;
            }
            let source = rebased(path, to, from);
            let note = notes.get(source.as_os_str()).filter(|note| !matches!(note.base, Base::Absent));
            if let (Some(note), Some(_)) = (note, &changes[index].boxed) {
                mark(changes, index, &source, &note.base)?;
                ledger.moves.insert(to.into(), from.into());
                ledger.notes.entry(source.into()).or_insert(note);
            }
        }
    }
    Ok(())
}

fn mark(changes: &mut [Change], index: usize, source: &Path, base: &Base) -> Result<()> {
    let Some(left) = index_of(changes, source).filter(|&left| changes[left].boxed.is_none()) else {
        if in_sight(dir::stat(source)).cannot_at("read", source)?.is_some_and(|meta| meta.is_none()) {
            changes[index].conflict.get_or_insert(Conflict::SourceDeleted);
        }
        return Ok(());
    };
    let (old, new) = (changes[left].latest(), changes[index].latest());
    if old.meta.kind != new.meta.kind || changes[left].moved.is_some() {
        return Ok(());
    }
    let has_content = || base.snapshot().map_or_else(|| new.same_content(old), |base| base.has_content_of(new));
    let is_edited = !matches!(changes[index].sharing, Sharing::Moved) && !has_content()
        || old.meta.attrs.mode != new.meta.attrs.mode;
    changes[left].moved = Some(Move::To(changes[index].path.clone()));
    changes[index].moved = Some(Move::From { path: source.into(), is_edited });
    Ok(())
}

/// Takes one rename into account.
fn follow(moves: &mut Moves, from: &Path, to: &Path, is_the_hosts: impl Fn(&Path) -> bool) {
    let source = source_of(moves, from).map_or_else(|| from.to_owned(), |(moved, source)| rebased(from, moved, source));
    let carried = moves.range::<Path, _>((std::ops::Bound::Included(from), std::ops::Bound::Unbounded));
    let carried: Vec<PathBuf> =
        carried.map(|(path, _)| path.clone()).take_while(|path| path.starts_with(from)).collect();
    for path in carried {
        let source = moves.remove(&path).expect("it was just listed");
        moves.insert(rebased(&path, from, to), source);
    }
    if source != to && is_the_hosts(&source) {
        moves.insert(to.into(), source);
    } else {
        moves.remove(to);
    }
}

/// The innermost move that brought `path` here.
fn source_of<'m>(moves: &'m Moves, path: &Path) -> Option<(&'m PathBuf, &'m PathBuf)> {
    path.ancestors().find_map(|above| moves.get_key_value(above))
}

/// `path`, which is at or beneath `old`, with `new` in the place of that.
fn rebased(path: &Path, old: &Path, new: &Path) -> PathBuf {
    new.iter().chain(path.strip_prefix(old).expect("a path beneath it")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(renames: &[(&str, &str)]) -> Vec<String> {
        let mut moves = Moves::new();
        for (from, to) in renames {
            follow(&mut moves, from.as_ref(), to.as_ref(), |path| path.starts_with("/host"));
        }
        moves.iter().map(|(to, from)| format!("{} {}", from.display(), to.display())).collect()
    }

    #[test]
    fn a_chain_of_renames_is_one_move() {
        assert_eq!(after(&[("/host/a", "/b"), ("/b", "/c")]), ["/host/a /c"]);
        assert_eq!(after(&[("/host/a", "/new/a"), ("/new", "/newer")]), ["/host/a /newer/a"]);
        assert_eq!(after(&[("/host/d", "/e"), ("/e/f", "/g")]), ["/host/d /e", "/host/d/f /g"]);
        assert!(after(&[("/host/a", "/b"), ("/b", "/host/a")]).is_empty());
    }
}
