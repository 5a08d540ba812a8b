//! What still shows in a home that is veiled.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::git;
use super::links::Resolver;
use super::lists::{Lists, TOOLS};
use super::work::Work;

/// The command's work and its tools, and each link on the way to those.
pub(super) fn needed(lists: &Lists, work: &Work) -> BTreeSet<PathBuf> {
    let is_home = |path: &Path| lists.homes.iter().chain(&lists.other_homes).any(|home| home.starts_with(path));
    let mut named = lists.paths(TOOLS);
    named.extend([work.cwd.clone()].into_iter().chain(work.arguments.iter().cloned()));
    if let Some(top) = git::top_of(&work.cwd).filter(|top| !is_home(top)) {
        named.extend([top.to_owned()].into_iter().chain(git::common_directory(top)));
    }
    for directory in
        lists.variable("PATH").iter().flat_map(std::env::split_paths).filter(|directory| directory.is_absolute())
    {
        // A toolchain's programs need what lies beside their directory.
        let is_prefix =
            |above: &&Path| directory.ends_with("bin") && !above.ends_with(".local") && above.join("lib").is_dir();
        named.extend(directory.parent().filter(is_prefix).map(Path::to_owned));
        named.extend(work.program.iter().map(|program| directory.join(program)).filter(|program| program.exists()));
        named.push(directory);
    }
    let mut resolver = Resolver::default();
    let trails = named.iter().map(|path| resolver.follow(path));
    trails.flat_map(|trail| trail.links.into_iter().chain([trail.end])).filter(|path| !is_home(path)).collect()
}
