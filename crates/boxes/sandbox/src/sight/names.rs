//! Files whose names say that they hold secrets, such as `.env`, and which may be in any folder.
//!
//! The command's own work is searched at every start. A home is too large for that: its top is, and the rest once a day.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cordon_base::os_text;
use serde::{Deserialize, Serialize};

use super::git::{self, Repositories};
use super::stores::is_of_the_system;
use super::{Work, resolve_links};
use crate::Home;
use crate::mounts::table::Mount;

/// How many folders and entries a search looks at: a quick one, and a thorough one.
const QUICK: (usize, usize) = (16, 512);
const THOROUGH: (usize, usize) = (50_000, 1_000_000);
const SEARCHED_FOR: Duration = Duration::from_secs(24 * 3600);
const SEARCHES: &str = "searches.json";

/// These hold other people's code.
const SKIPPED: [&str; 14] = [
    ".cache",
    ".cargo",
    ".git",
    ".local",
    ".m2",
    ".npm",
    ".nvm",
    ".pyenv",
    ".rustup",
    ".venv",
    "__pycache__",
    "node_modules",
    "site-packages",
    "target",
];
const EXAMPLES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];

fn holds_secrets(name: &str) -> bool {
    let is_example = || name.split(['.', '-', '_']).any(|part| EXAMPLES.contains(&part));
    let is_environment =
        [".env.", ".env-", ".env_"].iter().any(|stem| name.starts_with(stem)) || name.ends_with(".env");
    (is_environment || [".envrc", ".dev.vars"].contains(&name)) && !is_example()
        || name.starts_with('.')
            && ["_history", ".history", "histfile", "zhistory"].iter().any(|end| name.ends_with(end))
        || name.starts_with(".claude.json.")
        || name.ends_with(".kdbx")
}

/// Those in the repository or folder that the command runs in, and in and among its arguments.
pub(super) fn in_work(work: &Work, homes: &BTreeSet<PathBuf>, mounts: &[Mount], state: &Home) -> Vec<PathBuf> {
    let is_home = |path: &Path| homes.iter().any(|home| home.starts_with(path));
    let project = git::top_of(&work.cwd).filter(|top| !is_home(top)).unwrap_or(&work.cwd);
    let mut places = Vec::from_iter(work.arguments.iter().map(|path| resolve_links(path)).chain([project.to_owned()]));
    places.sort();
    places.dedup_by(|inner, outer| inner.starts_with(&*outer) && !is_home(outer));

    let mut found = Vec::new();
    for place in places.into_iter().filter(|place| !is_of_the_system(place)) {
        let is_own = || homes.iter().any(|home| place.starts_with(home)) || git::top_of(&place).is_some();
        if !place.is_dir() {
            found.extend(untracked(Vec::from_iter(place.file_name().is_some_and(is_secret).then(|| place.clone()))));
        } else if is_home(&place) {
            found.extend(search(&place, mounts, state, (1, QUICK.1)).0);
        } else if is_own() {
            found.extend(search(&place, mounts, state, THOROUGH).0);
        } else {
            found.extend(search_seldom(&place, mounts, state));
        }
    }
    found
}

pub(super) fn in_homes(homes: &BTreeSet<PathBuf>, mounts: &[Mount], state: &Home) -> Vec<PathBuf> {
    homes.iter().filter(|home| !is_of_the_system(home)).flat_map(|home| search_seldom(home, mounts, state)).collect()
}

#[derive(Serialize, Deserialize)]
struct Search {
    time: SystemTime,
    #[serde(with = "os_text::list")]
    found: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Searches(#[serde(with = "os_text::keys")] BTreeMap<PathBuf, Search>);

/// A quick search and, unless that saw everything, what a recent thorough one found.
fn search_seldom(top: &Path, mounts: &[Mount], state: &Home) -> Vec<PathBuf> {
    let (mut found, is_complete) = search(top, mounts, state, QUICK);
    if is_complete {
        return found;
    }
    let file = state.path().join(SEARCHES);
    let Searches(mut searches) =
        fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    searches.retain(|_, search| search.time.elapsed().is_ok_and(|age| age < SEARCHED_FOR));
    if let Some(search) = searches.remove(top) {
        found.extend(search.found);
        return found;
    }
    let found = search(top, mounts, state, THOROUGH).0;
    searches.insert(top.into(), Search { time: SystemTime::now(), found: found.clone() });
    // If it cannot be kept, the next start searches again.
    let _ = serde_json::to_vec(&Searches(searches)).map(|json| cordon_sys::durable::replace(&file, &json));
    found
}

/// Breadth first, on one file system. Also says whether it saw everything.
fn search(
    top: &Path,
    mounts: &[Mount],
    state: &Home,
    (mut folders_left, mut entries_left): (usize, usize),
) -> (Vec<PathBuf>, bool) {
    let is_entered = |folder: &Path| {
        let is_skipped = folder.file_name().is_some_and(|name| SKIPPED.iter().any(|skipped| name == *skipped));
        !is_skipped && folder != state.path() && mounts.iter().all(|mount| mount.at.as_os_str() != folder.as_os_str())
    };
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([top.to_owned()]));
    while folders_left > 0
        && entries_left > 0
        && let Some(folder) = folders.pop_front()
    {
        folders_left -= 1;
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(entries_left) {
            entries_left -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.extend(Some(entry.path()).filter(|folder| is_entered(folder))),
                _ if is_secret(&entry.file_name()) => found.push(entry.path()),
                _ => {}
            }
        }
    }
    (untracked(found), folders.is_empty() && entries_left > 0)
}

fn is_secret(name: &std::ffi::OsStr) -> bool {
    name.to_str().is_some_and(holds_secrets)
}

/// The files that those of `paths` lead to which git does not track. A tracked one is part of the project.
fn untracked(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut repositories = Repositories::default();
    let untracked = paths.into_iter().filter(|path| repositories.tracked_within(path).is_empty());
    untracked.map(|path| resolve_links(&path)).filter(|file| file.is_file() && !is_of_the_system(file)).collect()
}

#[cfg(test)]
mod tests {
    use super::holds_secrets;

    #[test]
    fn examples_and_sources_hold_no_secrets() {
        for name in [".env", ".env.local", "prod.env", ".envrc", ".irb_history", "vault.kdbx"] {
            assert!(holds_secrets(name), "{name}");
        }
        for name in [".env.example", "sample.env", "env.py", ".environment", "order_history", "history.rs"] {
            assert!(!holds_secrets(name), "{name}");
        }
    }
}
