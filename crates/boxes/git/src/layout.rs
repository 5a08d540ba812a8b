//! What is where in a repository. See gitrepository-layout(5).

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::Result;
use cordon_changes::Tree;

use crate::jailed::{lines, text_of};

/// No larger list of commits is read.
pub(crate) const LARGEST_LIST: u64 = 256 << 20;

/// The entries of a repository on which it depends whether `git fsck` passes.
const VITAL: [&str; 11] = [
    "HEAD",
    "commondir",
    "config",
    "index",
    "logs",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
    "worktrees",
];

/// Whether git takes `directory` for a repository.
pub fn is_repository(tree: &dyn Tree, directory: &Path) -> Result<bool> {
    let has = |name| tree.entry(&directory.join(name)).map(|entry| entry.is_some());
    Ok(has("HEAD")? && has("objects")? && has("refs")?)
}

/// The directories that are repositories in one of `trees`, and in which one of `paths` is vital.
pub fn repositories<'a>(paths: impl Iterator<Item = &'a Path>, trees: &[&dyn Tree]) -> Result<BTreeSet<PathBuf>> {
    let is_vital = |path: &&Path| {
        path.file_name().is_some_and(|name| VITAL.iter().any(|it| name == *it) || is_shared_index(name.as_bytes()))
    };
    let candidates = BTreeSet::from_iter(paths.flat_map(Path::ancestors).filter(is_vital).filter_map(Path::parent));
    let mut found = BTreeSet::new();
    for directory in candidates {
        for tree in trees {
            found.extend(is_repository(*tree, directory)?.then(|| directory.to_owned()));
        }
    }
    Ok(found)
}

/// Whether the entry at `path`, within a repository, is one of those that git writes in the course of any work, and that
/// mean nothing one by one.
pub fn is_bookkeeping(path: &Path) -> bool {
    let names = Vec::from_iter(path.iter().map(OsStrExt::as_bytes));
    let is_hex = |name: &[u8]| name.iter().all(u8::is_ascii_hexdigit);
    match names[..] {
        [.., last] if last.ends_with(b".lock") => false,
        [] | [b"objects" | b"hooks" | b"info" | b"branches" | b"worktrees" | b"modules"] => true,
        [b"objects", b"info", b"alternates" | b"http-alternates"] => false,
        [b"objects", b"info" | b"pack", ..] | [b"refs" | b"logs" | b"reftable", ..] => true,
        [b"objects", directory] => is_hex(directory),
        [b"objects", directory, name] => is_hex(directory) && is_hex(name),
        [b"hooks", name] => name.ends_with(b".sample"),
        [b"info", b"refs"] | [b"worktrees", _, b"commondir" | b"gitdir"] => true,
        [b"worktrees", _, ..] => is_bookkeeping(&PathBuf::from_iter(path.iter().skip(2))),
        [b"index" | b"packed-refs" | b"shallow" | b"description" | b"COMMIT_EDITMSG" | b"AUTO_MERGE"] => true,
        [b"HEAD" | b"ORIG_HEAD" | b"FETCH_HEAD"] => true,
        [name] => is_shared_index(name),
        _ => false,
    }
}

pub(crate) fn is_shared_index(name: &[u8]) -> bool {
    name.starts_with(b"sharedindex.")
}

/// Whether `path`, within a repository, is a loose object or part of a pack.
pub(crate) fn is_object_file(path: &Path) -> bool {
    match Vec::from_iter(path.iter().map(OsStrExt::as_bytes))[..] {
        [b"objects", b"pack", name] => name.starts_with(b"pack-"),
        [b"objects", [_, _], _] => true,
        _ => false,
    }
}

/// The commits that `HEAD` has been at, earliest first, in the repository or linked working tree at `directory`.
pub(crate) fn reflog(tree: &dyn Tree, directory: &Path) -> Result<Vec<String>> {
    let log = tree.read(&directory.join("logs/HEAD"), LARGEST_LIST)?.unwrap_or_default();
    let ids = lines(&log).filter_map(|line| line.split(|&byte| byte == b' ').nth(1));
    Ok(ids.filter(|id| !id.is_empty() && id.iter().all(u8::is_ascii_hexdigit)).map(text_of).collect())
}
