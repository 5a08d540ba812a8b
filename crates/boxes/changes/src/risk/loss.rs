//! Deletions of what the user would miss, and no tool would make again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::patterns::Patterns;
use super::places::{DOCUMENTS, REPLACEABLE, STORAGE};
use super::shell::{self, Shell};
use super::survey::Places;
use crate::change::Change;
use crate::change_set::Changes;

/// Fewer files than this are worth a flag only if they are documents, or all of a directory in the home.
const MANY: usize = 10;

/// Each flagged change, with the number of files that go. A deleted directory stands for all in it, and the first of
/// the files that go from a directory which stays stands for the others.
pub fn find<'a>(changes: &'a Changes, places: &Places) -> Vec<(&'a Path, usize)> {
    let is_lost = |change: &Change| change.moved.is_none() && change.boxed.is_none() && !change.latest().meta.is_dir();
    let (mut losses, mut loose) = (Vec::new(), HashMap::<&Path, (&Path, usize)>::new());
    let mut rest = &changes.all[..];
    while let [change, after @ ..] = rest {
        rest = after;
        if change.removes_directory() {
            let (contents, after) = after.split_at(after.partition_point(|it| it.path.starts_with(&change.path)));
            losses.push((&*change.path, &*change.path, contents.iter().filter(|it| is_lost(it)).count()));
            rest = after;
        } else if let Some(directory) = change.path.parent().filter(|_| is_lost(change)) {
            loose.entry(directory).or_insert((&change.path, 0)).1 += 1;
        }
    }
    losses.extend(loose.into_iter().map(|(directory, (first, files))| (first, directory, files)));

    let (documents, replaceable) = (documents(places), Patterns::of(&[("", REPLACEABLE)]));
    let owned = Vec::from_iter(
        places.home.iter().cloned().chain(STORAGE.split_whitespace().map(PathBuf::from)).chain(documents.clone()),
    );
    let is_project = |directory: &Path| {
        !owned.iter().any(|it| it.starts_with(directory))
            && (Some(directory) == places.workplace.as_deref() || directory.join(".git").exists())
    };
    let matters = |&(path, directory, files): &(&Path, &Path, usize)| {
        let top = owned.iter().filter(|top| directory.starts_with(top)).max_by_key(|top| top.as_os_str().len());
        let is_replaceable =
            |top: &Path| replaceable.position(&Vec::from_iter(directory), top.iter().count()).is_some();
        match top {
            _ if files == 0 || places.dependency_in(directory).is_some() => false,
            // A repository's history, wherever it is.
            _ if path == directory && (path.ends_with(".git") || path.join(".git").is_dir()) => true,
            None => false,
            // Deleting files is part of working on a project, so that is not flagged.
            Some(top) if is_replaceable(top) || path.ancestors().skip(1).any(is_project) => false,
            Some(top) => files >= MANY || documents.contains(top) || (path == directory && path.parent() == Some(top)),
        }
    };
    losses.into_iter().filter(matters).map(|(path, _, files)| (path, files)).collect()
}

fn documents(places: &Places) -> Vec<PathBuf> {
    let Some(home) = &places.home else { return Vec::new() };
    let shell = Shell::new(Some(home));
    let lists = shell.expand("${XDG_CONFIG_HOME:-$HOME/.config}/user-dirs.dirs");
    let lines =
        lists.iter().filter_map(|list| super::survey::read(list.as_ref())).flat_map(|text| shell::commands(&text));
    let named = lines.flat_map(|line| shell.expand(line[0].split_once('=').unwrap_or_default().1));
    let all = named
        .chain(DOCUMENTS.split_whitespace().map(String::from))
        .map(|directory| super::resolve(&home.join(directory)));
    all.filter(|directory| directory != home).collect()
}
