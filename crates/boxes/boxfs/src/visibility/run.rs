//! What a box gets of the host's `/run`, which holds its sockets and its services' secrets: names, and nothing in them.
//!
//! NixOS and Guix reach every program through a link there, some version managers put links there on `PATH`, and a
//! service expects its directory to exist.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cordon_base::Result;
use cordon_sys::command::CommandSpec;

use super::links::Resolver;
use super::search::list;
use crate::mounts::is_own_directory;

const RUN: &str = "/run";
const MOST_ENTRIES: usize = 1024;

/// The links and directories at the top of `/run`, and those on the way to `command`'s programs.
pub(super) fn names(command: Option<&CommandSpec>) -> Result<BTreeSet<PathBuf>> {
    let top = list(Path::new(RUN), MOST_ENTRIES)?.into_iter();
    let top = top.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink() || kind.is_dir()));
    let mut names = BTreeSet::from_iter(top.map(|entry| entry.path()));

    let mut resolver = Resolver::default();
    let search_path = command.and_then(|command| command.variable("PATH")).unwrap_or_default();
    for directory in std::env::split_paths(search_path).filter(|it| it.starts_with(RUN) || it.starts_with("/var/run")) {
        for link in resolver.follow(&directory).links {
            names.extend(link.ancestors().map(Path::to_owned));
        }
    }
    names.retain(|path| path.parent().is_some_and(|parent| parent.starts_with(RUN)) && is_own_directory(path));
    Ok(names)
}
