//! Finding the stores of credentials, wherever links and variables have moved them.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use cordon_base::Result;

use super::links::Resolver;
use super::lists::{Lists, STORES};
use super::search::list;
use super::work::Work;

/// How much of a store is searched for links. Those that people make are near its top, and a browser's is vast.
const MOST_ENTRIES: usize = 256;
const MOST_DIRECTORIES: usize = 8;

/// Stores link to programs and devices too.
const SYSTEM_DIRECTORIES: [&str; 11] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/sbin", "/snap", "/sys", "/usr"];

pub(crate) fn is_of_the_system(path: &Path) -> bool {
    path.parent().is_none() || SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

/// The stores, whether or not they exist yet, and what the links in them lead to. Where a store is `exposed`, so is that.
pub(super) fn find(lists: &Lists, work: &Work, exposed: &mut BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
    let holds_the_work =
        |path: &Path| lists.homes.iter().any(|home| home.starts_with(path)) || work.cwd.starts_with(path);
    let mut resolver = Resolver::default();
    let mut stores = Vec::new();
    for named in lists.paths(STORES).into_iter().chain(lists.others_paths(STORES)) {
        let store = resolver.follow(&named);
        if !store.exists {
            stores.push(store.end);
            continue;
        }
        // A variable or a link may name the home itself, or /dev/null.
        let is_usual =
            store.links.is_empty() && lists.homes.iter().any(|home| named.starts_with(home) && named != *home);
        if store.end.starts_with("/dev") || !is_usual && holds_the_work(&store.end) {
            continue;
        }
        let targets = links_in(&store.end)?.into_iter().map(|link| resolver.follow(&link));
        let targets = targets.filter(|it| it.exists && !it.end.starts_with(&store.end)).map(|it| it.end);
        let targets = targets.filter(|path| !is_of_the_system(path) && !holds_the_work(path));
        if exposed.contains(&store.end) {
            exposed.extend(Vec::from_iter(targets))
        } else {
            stores.extend(targets)
        }
        stores.push(store.end);
    }
    Ok(stores.into_iter().collect())
}

fn links_in(store: &Path) -> Result<Vec<PathBuf>> {
    let (mut links, mut directories) = (Vec::new(), VecDeque::from([store.to_owned()]));
    for _ in 0..MOST_DIRECTORIES {
        let Some(directory) = directories.pop_front() else { break };
        for entry in list(&directory, MOST_ENTRIES)? {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => links.push(entry.path()),
                Ok(kind) if kind.is_dir() => directories.push_back(entry.path()),
                _ => {}
            }
        }
    }
    Ok(links)
}
