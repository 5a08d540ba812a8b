//! Files whose names say that they hold secrets, such as `.env`, and which may be in any directory.
//!
//! The command's own work is searched at every start. A home is too large for that: its top is, and the rest once a day.
//!
//! The same walk notes the foreign directories that the user may write in, which a rootless box needs stand-ins for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cordon_base::{OrLog, Result, os_text};
use cordon_confine::Owner;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::git::{self, Repositories};
use super::links::{Resolver, resolve_links};
use super::search::list;
use super::stores::is_of_the_system;
use super::work::Work;
use cordon_sys::mount_table::Mount;

/// How many directories and entries a search looks at: a quick one, and a thorough one.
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

/// What a thorough search found, and when it began.
#[derive(Serialize, Deserialize)]
struct Search {
    time: SystemTime,
    #[serde(with = "os_text::list")]
    untracked: Vec<PathBuf>,
    /// Those that an untracked link leads to.
    #[serde(with = "os_text::list")]
    tracked: Vec<PathBuf>,
    #[serde(with = "os_text::list")]
    foreign: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Searches(#[serde(with = "os_text::keys")] BTreeMap<PathBuf, Search>);

pub(super) struct Finder<'a> {
    pub owner: &'a Owner,
    pub homes: &'a BTreeSet<PathBuf>,
    pub mounts: &'a [Mount],
    pub state: &'a Path,
    pub repositories: &'a mut Repositories,
    /// Gets each directory that the user may write in, and that is foreign or lies in one that is.
    pub foreign: &'a mut BTreeSet<PathBuf>,
}

impl Finder<'_> {
    /// Those in the repository or directory that the command runs in, in and among its arguments, and in `more`.
    pub fn in_work(&mut self, work: &Work, more: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let homes = self.homes;
        let is_home = |path: &Path| homes.iter().any(|home| home.starts_with(path));
        let project = git::top_of(&work.cwd).filter(|top| !is_home(top)).unwrap_or(&work.cwd);
        let mut places = Vec::from_iter(
            work.arguments.iter().chain(more).map(|path| resolve_links(path)).chain([project.to_owned()]),
        );
        places.sort();
        places.dedup_by(|inner, outer| inner.starts_with(&*outer) && !is_home(outer));

        let mut found = Vec::new();
        for place in places.into_iter().filter(|place| !is_of_the_system(place)) {
            let is_own = || homes.iter().any(|home| place.starts_with(home)) || git::top_of(&place).is_some();
            if !place.is_dir() {
                found.extend(
                    self.untracked(Vec::from_iter(place.file_name().is_some_and(is_secret).then(|| place.clone()))),
                );
            } else if is_home(&place) {
                found.extend(self.search(&place, (1, QUICK.1))?.0);
            } else if is_own() {
                found.extend(self.search(&place, THOROUGH)?.0);
            } else {
                found.extend(self.search_seldom(&place)?);
            }
        }
        Ok(found)
    }

    pub fn in_homes(&mut self) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for home in self.homes.iter().filter(|home| !is_of_the_system(home)) {
            found.extend(self.search_seldom(home)?);
        }
        Ok(found)
    }

    /// A quick search and, unless that saw everything, what a recent thorough one found.
    fn search_seldom(&mut self, top: &Path) -> Result<Vec<PathBuf>> {
        let file = self.state.join(SEARCHES);
        // Without this cache, the search is only slower.
        let Searches(mut searches) =
            fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        searches.retain(|_, search| search.time.elapsed().is_ok_and(|age| age < SEARCHED_FOR));
        if let Some(Search { time, untracked, tracked, foreign }) = searches.remove(top) {
            self.foreign.extend(foreign);
            untracked.iter().for_each(|file| self.repositories.recall_untracked(file, time));
            return Ok([self.search(top, QUICK)?.0, untracked, tracked].concat());
        }
        if let (found, true) = self.search(top, QUICK)? {
            return Ok(found);
        }
        let time = SystemTime::now();
        let found = self.search(top, THOROUGH)?.0;
        let (untracked, tracked) =
            found.iter().cloned().partition(|file| self.repositories.tracked_within(file).is_empty());
        let foreign = self.foreign.iter().filter(|directory| directory.starts_with(top)).cloned().collect();
        searches.insert(top.into(), Search { time, untracked, tracked, foreign });
        // If it cannot be kept, the next start searches again.
        let json = serde_json::to_vec(&Searches(searches)).map_err(io::Error::from);
        json.and_then(|json| cordon_base::durable::replace(&file, &json)).or_log("keep the search for secrets");
        Ok(found)
    }

    /// Breadth first, on one file system. Also says whether it saw everything.
    fn search(
        &mut self,
        top: &Path,
        (mut directories_left, mut entries_left): (usize, usize),
    ) -> Result<(Vec<PathBuf>, bool)> {
        let is_entered = |directory: &Path| {
            let is_skipped = directory.file_name().is_some_and(|name| SKIPPED.iter().any(|skipped| name == *skipped));
            let is_mount = self.mounts.iter().any(|mount| mount.at.as_os_str() == directory.as_os_str());
            !is_skipped && !is_mount && directory != self.state
        };
        let (mut found, mut directories) = (Vec::new(), VecDeque::from([(top.to_owned(), false)]));
        while directories_left > 0
            && entries_left > 0
            && let Some((directory, is_in_foreign)) = directories.pop_front()
        {
            directories_left -= 1;
            let is_foreign = is_in_foreign || is_foreign(self.owner, &directory);
            if is_foreign && access(&directory, Access::WRITE_OK).is_ok() {
                self.foreign.insert(directory.clone());
            }
            for entry in list(&directory, entries_left)? {
                entries_left -= 1;
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => directories
                        .extend(Some((entry.path(), is_foreign)).filter(|(directory, _)| is_entered(directory))),
                    _ if is_secret(&entry.file_name()) => found.push(entry.path()),
                    _ => {}
                }
            }
        }
        Ok((self.untracked(found), directories.is_empty() && entries_left > 0))
    }

    /// The files that those of `paths` lead to which git does not track. A tracked one is part of the project.
    fn untracked(&mut self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut resolver = Resolver::default();
        let untracked = paths.into_iter().filter(|path| self.repositories.tracked_within(path).is_empty());
        untracked
            .map(|path| resolver.follow(&path).end)
            .filter(|file| file.is_file() && !is_of_the_system(file))
            .collect()
    }
}

fn is_foreign(owner: &Owner, directory: &Path) -> bool {
    !owner.privileged && directory.metadata().is_ok_and(|it| owner.is_foreign(it.uid(), it.gid()))
}

fn is_secret(name: &std::ffi::OsStr) -> bool {
    name.to_str().is_some_and(holds_secrets)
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
