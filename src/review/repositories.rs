//! The repositories among a box's changes, each of which reads as its commits and branches.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_base::Result;
use cordon_changes::{BoxTree, Changes, Layers};
use cordon_git::{Git, RefChange, is_bookkeeping};
use cordon_store::{Home, Scratch};

use super::entry::{Entry, Named};
use super::words::count;

/// How long git may take over one repository, and after how long no more are begun.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_REFS: usize = 30;

pub struct Repositories<'a> {
    home: &'a Home,
    layers: &'a Layers,
    directories: BTreeSet<PathBuf>,
    found_at: Instant,
}

impl<'a> Repositories<'a> {
    /// Leaves out each one in which something is `named`, since the user then wants to see its files.
    pub fn find(home: &'a Home, layers: &'a Layers, changes: &Changes, named: &Named) -> Result<Self> {
        let paths = changes.iter().map(|change| &*change.path);
        let mut directories = cordon_git::repositories(paths, &[&BoxTree::new(layers)?])?;
        directories.retain(|directory| !named.has_any_within(directory));
        Ok(Self { home, layers, directories, found_at: Instant::now() })
    }

    /// Has every file stand for itself.
    pub fn unfold(&mut self) {
        self.directories.clear();
    }

    /// The repository that stands for `entry`, if that is only part of git's bookkeeping.
    pub fn of(&self, entry: Entry) -> Option<&Path> {
        let path = entry.path().filter(|_| !self.directories.is_empty())?;
        let directory = path.ancestors().find_map(|above| self.directories.get(above))?;
        is_bookkeeping(path.strip_prefix(directory).ok()?).then_some(directory)
    }

    /// Brings the bookkeeping of each repository together, ahead of its other entries.
    pub fn gather(&self, entries: &mut [Entry]) {
        if self.directories.is_empty() {
            return;
        }
        let files = entries.partition_point(|entry| entry.path().is_some());
        entries[..files].sort_by_cached_key(|&entry| self.of(entry).or(entry.path()).map(Path::to_owned));
    }

    /// What the box did there, a line for each ref and commit.
    pub fn describe(&self, repository: &Path) -> Vec<String> {
        let read = || {
            let scratch = Scratch::new(self.home)?;
            cordon_git::describe(&Git::new(scratch.as_ref())?.with_time_limit(PATIENCE), self.layers, repository)
        };
        match (self.found_at.elapsed() < PATIENCE).then(read) {
            Some(Ok(refs)) => {
                let more = refs.len().checked_sub(MOST_REFS + 1).map(|more| format!("and {} more", more + 1));
                refs.iter().take(MOST_REFS).flat_map(describe_ref).chain(more).collect()
            }
            Some(Err(error)) => vec![format!("its commits cannot be read: {}", error.cause)],
            None => vec!["its commits were not read, since the others took too long".into()],
        }
    }
}

fn describe_ref(change: &RefChange) -> Vec<String> {
    let RefChange { name, before, after, new_commits, newest, dropped_commits } = change;
    let kinds =
        [("refs/heads/", "branch "), ("refs/tags/", "tag "), ("refs/remotes/", "remote branch "), ("refs/", "")];
    let label = kinds.iter().find_map(|(prefix, kind)| Some(format!("{kind}{}", name.strip_prefix(prefix)?)));
    let place = |value: &String| {
        value.strip_prefix("refs/heads/").map_or_else(|| format!("at {}", short(value)), |it| format!("on {it}"))
    };
    let is_head = !name.starts_with("refs/");
    let mut facts = Vec::from_iter(match (before, after) {
        (_, None) => Some("deleted".into()),
        (None, Some(after)) => Some(if is_head { place(after) } else { "created".into() }),
        (Some(_), Some(_)) if *new_commits > 0 && !is_head => None,
        (Some(before), Some(after)) => Some(format!("{}, was {}", place(after), place(before))),
    });
    facts.extend((*new_commits > 0).then(|| count(*new_commits, "new commit", "new commits")));
    facts.extend(
        (*dropped_commits > 0).then(|| format!("without {} that it had", count(*dropped_commits, "commit", "commits"))),
    );
    let commits = newest.iter().map(|commit| format!("  {} {}", short(&commit.id), commit.subject));
    let rest = (*new_commits > newest.len()).then(|| "  ...".into());
    [format!("{}: {}", label.as_ref().unwrap_or(name), facts.join(", "))]
        .into_iter()
        .chain(commits)
        .chain(rest)
        .collect()
}

fn short(id: &str) -> &str {
    id.get(..7).filter(|_| !id.starts_with("refs/")).unwrap_or(id)
}
