//! Deletions of what the user would miss, and no tool would make again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Places;
use super::patterns::Patterns;
use super::places::{DOCUMENTS, REPLACEABLE, STORAGE};
use super::shell::{self, Shell};
use crate::change::{Change, Changes};

/// Fewer files than this are worth a flag only if they are documents, or all of a folder in the home.
const MANY: usize = 10;

/// Each flagged change, with the number of files that go. A deleted folder stands for all in it, and the first of the
/// files that go from a folder which stays stands for the others.
pub fn find<'a>(changes: &'a Changes, places: &Places) -> Vec<(&'a Path, usize)> {
    let is_lost = |change: &Change| change.moved.is_none() && change.boxed.is_none() && !change.latest().meta.is_dir();
    let (mut losses, mut loose) = (Vec::new(), HashMap::<&Path, (&Path, usize)>::new());
    let mut rest = &changes.all[..];
    while let [change, after @ ..] = rest {
        rest = after;
        if change.removes_folder() {
            let (contents, after) = after.split_at(after.partition_point(|it| it.path.starts_with(&change.path)));
            losses.push((&*change.path, &*change.path, contents.iter().filter(|it| is_lost(it)).count()));
            rest = after;
        } else if let Some(folder) = change.path.parent().filter(|_| is_lost(change)) {
            loose.entry(folder).or_insert((&change.path, 0)).1 += 1;
        }
    }
    losses.extend(loose.into_iter().map(|(folder, (first, files))| (first, folder, files)));

    let (documents, replaceable) = (documents(places), Patterns::of(&[("", REPLACEABLE)]));
    let owned = Vec::from_iter(
        places.home.iter().cloned().chain(STORAGE.split_whitespace().map(PathBuf::from)).chain(documents.clone()),
    );
    let is_project = |folder: &Path| {
        !owned.iter().any(|it| it.starts_with(folder))
            && (Some(folder) == places.workplace.as_deref() || folder.join(".git").exists())
    };
    let matters = |&(path, folder, files): &(&Path, &Path, usize)| {
        let top = owned.iter().filter(|top| folder.starts_with(top)).max_by_key(|top| top.as_os_str().len());
        let is_replaceable = |top: &Path| replaceable.position(&Vec::from_iter(folder), top.iter().count()).is_some();
        match top {
            _ if files == 0 || places.dependency_in(folder).is_some() => false,
            // A repository's history, wherever it is.
            _ if path == folder && (path.ends_with(".git") || path.join(".git").is_dir()) => true,
            None => false,
            // To delete files is part of working on a project.
            Some(top) if is_replaceable(top) || path.ancestors().skip(1).any(is_project) => false,
            Some(top) => files >= MANY || documents.contains(top) || (path == folder && path.parent() == Some(top)),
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
    let all =
        named.chain(DOCUMENTS.split_whitespace().map(String::from)).map(|folder| super::resolve(&home.join(folder)));
    all.filter(|folder| folder != home).collect()
}
