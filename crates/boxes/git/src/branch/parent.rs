//! Keeping a box's uncommitted work from undoing what the host has committed meanwhile.
//!
//! A box that has no pin follows the host's branch, but keeps its own copy of each file that it has changed. Put on top
//! of a later commit, such a copy would silently take back that commit's edits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result, escape};
use cordon_changes::{Change, merge_text};

use super::stage::Edit;
use super::work::Work;
use crate::jailed::{lines, records, text_of};
use crate::replica::Replica;

/// How far back the commit is looked for that the box started from.
const MOST_ANCESTORS: usize = 200;

/// Returns the commit that the `edits` are to follow: `tip`, or the ancestor of that which they were made to. If it is
/// neither, they are merged with `tip`. `committed` are the paths of the box's own commits, if it has any.
pub(super) fn choose(
    work: &Work,
    tip: &str,
    committed: Option<&BTreeSet<PathBuf>>,
    edits: &mut BTreeMap<PathBuf, Edit>,
) -> Result<String> {
    let is_overtaken = |path: &Path, change: &Change| {
        change.conflict.is_some() && !committed.is_some_and(|committed| committed.contains(path))
    };
    let overtaken =
        edits.iter().filter_map(|(path, edit)| Some((path.clone(), edit.change.filter(|it| is_overtaken(path, it))?)));
    let overtaken = Vec::from_iter(overtaken);
    if overtaken.is_empty() {
        return Ok(tip.into());
    }
    // The box's own commits must stay.
    let limit = format!("--max-count={}", if committed.is_some() { 1 } else { MOST_ANCESTORS });
    for commit in lines(&work.replica.run(&["rev-list", "--first-parent", &limit, tip], &[])?).map(text_of) {
        if is_start(work.replica, &commit, &overtaken)? {
            return Ok(commit);
        }
    }
    let blobs = Blobs::of(work.replica, tip)?;
    for (path, change) in overtaken {
        let current = blobs.read(&path)?;
        let is_agreed = || change.own_text().is_ok_and(|own| own == current);
        if change.started_from(current.as_deref()) || is_agreed() {
            continue;
        }
        match current.and_then(|current| merged(change, &current)) {
            Some(text) => edits.get_mut(&path).expect("it is one of them").merged = Some(text),
            None if work.is_forced => {}
            None => {
                return Err(Diagnostic::new(
                    format_args!(
                        "its uncommitted {} would undo what the host has committed since",
                        escape(&change.path)
                    ),
                    "nothing was changed\nsettle that in the box and commit it there, or take the box's version with --force",
                ));
            }
        }
    }
    Ok(tip.into())
}

/// Whether `commit` has each file just as the box first found it.
fn is_start(replica: &Replica, commit: &str, changes: &[(PathBuf, &Change)]) -> Result<bool> {
    let blobs = Blobs::of(replica, commit)?;
    for (path, change) in changes {
        if !change.started_from(blobs.read(path)?.as_deref()) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn merged(change: &Change, current: &[u8]) -> Option<Vec<u8>> {
    merge_text(&change.base_text().ok()??, current, &change.own_text().ok()??)
}

/// The files of one commit.
struct Blobs<'a> {
    replica: &'a Replica<'a>,
    ids: BTreeMap<Vec<u8>, String>,
}

impl<'a> Blobs<'a> {
    fn of(replica: &'a Replica, commit: &str) -> Result<Self> {
        let blob = |record: &[u8]| match Vec::from_iter(record.splitn(4, |byte| b" \t".contains(byte)))[..] {
            [_, b"blob", id, path] => Some((path.to_vec(), text_of(id))),
            _ => None,
        };
        Ok(Self {
            replica,
            ids: records(&replica.run(&["ls-tree", "-r", "-z", commit], &[])?).filter_map(blob).collect(),
        })
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let id = self.ids.get(path.as_os_str().as_encoded_bytes());
        id.map(|id| self.replica.run(&["cat-file", "blob", id], &[])).transpose()
    }
}
