//! Folders in which nothing shows but what is named.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::links::Resolver;
use super::lists::{Lists, TOOLS};
use super::stores::is_of_the_system;
use super::{Sight, Work, git};

impl Sight {
    /// Veils each hidden folder that has something `exposed` in it and, for a box that `has_way_out`, the homes.
    pub(super) fn veil(&mut self, lists: &Lists, work: &Work, exposed: &BTreeSet<PathBuf>, has_way_out: bool) {
        let beneath = |folder: &Path, paths: &BTreeSet<PathBuf>| {
            BTreeSet::from_iter(paths.iter().filter(|path| path.starts_with(folder) && *path != folder).cloned())
        };
        let mut homes = Vec::from_iter(lists.homes.iter().chain(&lists.other_homes).filter(|_| has_way_out));
        homes.retain(|home| {
            home.is_dir()
                && !is_of_the_system(home)
                && !home.ancestors().any(|it| exposed.contains(it) || self.hidden.contains(it))
        });
        if !homes.is_empty() {
            let is_given = |path: &PathBuf| self.given.iter().any(|(given, _)| given == path);
            let mut shown = needed(lists, work);
            shown.retain(|path| is_given(path) || !path.ancestors().any(|above| self.hidden.contains(above)));
            shown.extend(exposed.iter().cloned());
            self.veils.extend(homes.into_iter().map(|home| (home.clone(), beneath(home, &shown))));
            self.notes.push(
                "the box has a way out, so of the home it saw only its work and known tools; show more with --expose PATH".into(),
            );
        }
        let holders = Vec::from_iter(
            exposed.iter().flat_map(|path| path.ancestors().skip(1)).filter(|it| self.hidden.contains(*it)),
        );
        for folder in holders {
            self.hidden.remove(folder);
            self.veils.insert(folder.to_owned(), beneath(folder, exposed));
        }
    }
}

/// The command's work and its tools, and each link on the way to those.
fn needed(lists: &Lists, work: &Work) -> BTreeSet<PathBuf> {
    let is_home = |path: &Path| lists.homes.iter().chain(&lists.other_homes).any(|home| home.starts_with(path));
    let mut named = lists.paths(TOOLS);
    named.extend([work.cwd.clone()].into_iter().chain(work.arguments.iter().cloned()));
    if let Some(top) = git::top_of(&work.cwd).filter(|top| !is_home(top)) {
        named.extend([top.to_owned()].into_iter().chain(git::common_folder(top)));
    }
    for folder in lists.variable("PATH").iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()) {
        // A toolchain's programs need what lies beside their folder.
        let is_prefix =
            |above: &&Path| folder.ends_with("bin") && !above.ends_with(".local") && above.join("lib").is_dir();
        named.extend(folder.parent().filter(is_prefix).map(Path::to_owned));
        named.extend(work.program.iter().map(|program| folder.join(program)).filter(|program| program.exists()));
        named.push(folder);
    }
    let mut resolver = Resolver::default();
    let trails = named.iter().map(|path| resolver.follow(path));
    trails.flat_map(|trail| trail.links.into_iter().chain([trail.end])).filter(|path| !is_home(path)).collect()
}
