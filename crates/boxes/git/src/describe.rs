//! What a box did to a repository, as commits and branches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cordon_base::Result;
use cordon_changes::{BoxTree, Layers, LowerTree, Tree};

use crate::jailed::{Git, brief, lines, text_of};
use crate::layout::is_repository;
use crate::replica::{Extent, Replica, range};

/// The commits of so many branches are listed, and so many of each.
const MOST_BRANCHES: usize = 20;
const MOST_COMMITS: usize = 10;

/// A ref that the box has made, moved or removed. All text here is fit for a terminal.
pub struct RefChange {
    /// As in `refs/heads/main`, `HEAD` or `worktrees/NAME/HEAD`.
    pub name: String,
    /// Each is an object's id or, for a `HEAD` that is on a branch, that branch's name.
    pub before: Option<String>,
    pub after: Option<String>,
    /// For a branch: how many of its commits the repository did not have, and the newest of them.
    pub new_commits: usize,
    pub newest: Vec<Commit>,
    /// For a branch: how many commits it no longer has.
    pub dropped_commits: usize,
}

pub struct Commit {
    pub id: String,
    pub subject: String,
}

type Refs = BTreeMap<Vec<u8>, String>;

/// Compares the box's `repository` with the one that it would see if it had changed nothing.
pub fn describe(git: &Git, layers: &Layers, repository: &Path) -> Result<Vec<RefChange>> {
    let replica = |name, tree: &dyn Tree| Replica::new(git, name, tree, repository, Extent::Refs);
    let (before, known) = match is_repository(&LowerTree(layers), repository)? {
        true => replica("lower", &LowerTree(layers)).and_then(|lower| Ok((refs_of(&lower)?, lower.tips()?)))?,
        false => Default::default(),
    };
    let boxed = replica("box", &BoxTree::new(layers)?)?;
    let after = refs_of(&boxed)?;
    let (mut changes, mut branches) = (Vec::new(), 0);
    for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let (before, after) = (before.get(name).cloned(), after.get(name).cloned());
        if before == after {
            continue;
        }
        let mut change =
            RefChange { name: brief(name), before, after, new_commits: 0, newest: Vec::new(), dropped_commits: 0 };
        if (name.starts_with(b"refs/heads/") || !name.starts_with(b"refs/")) && branches < MOST_BRANCHES {
            branches += 1;
            add_commits(&boxed, &known, &mut change)?;
        }
        changes.push(change);
    }
    Ok(changes)
}

fn refs_of(replica: &Replica) -> Result<Refs> {
    let listed = replica.run(&["for-each-ref", "--format=%(objectname) %(refname)"], &[])?;
    let split = |line: &[u8]| {
        line.iter().position(|&byte| byte == b' ').map(|at| (line[at + 1..].to_vec(), text_of(&line[..at])))
    };
    let mut refs = Refs::from_iter(lines(&listed).filter_map(split));
    let linked = replica.worktree_names()?.into_iter().take(MOST_BRANCHES).map(|name| format!("worktrees/{name}/HEAD"));
    for name in ["HEAD".to_owned()].into_iter().chain(linked) {
        let head = match replica.ask(&["symbolic-ref", "--quiet", &name])? {
            Some(branch) => Some(brief(branch.as_bytes())),
            None => replica.commit(&name)?,
        };
        refs.extend(head.map(|head| (name.into_bytes(), head)));
    }
    Ok(refs)
}

fn add_commits(replica: &Replica, known: &[String], change: &mut RefChange) -> Result<()> {
    let is_id = |text: &&String| !text.starts_with("refs/");
    let Some(tip) = change.after.as_ref().filter(is_id) else { return Ok(()) };
    let count = |range: &[u8]| -> Result<usize> { Ok(lines(&replica.run(&["rev-list", "--stdin"], range)?).count()) };
    change.new_commits = count(&range(tip, known))?;
    change.dropped_commits = change.before.as_ref().filter(is_id).map_or(Ok(0), |old| count(&range(old, [tip])))?;
    let limit = format!("--max-count={MOST_COMMITS}");
    let log = replica.run(&["log", "--stdin", &limit, "--format=%H %s"], &range(tip, known))?;
    let commit = |line: &[u8]| {
        line.split_at_checked(tip.len()).map(|(id, rest)| Commit { id: brief(id), subject: brief(rest.trim_ascii()) })
    };
    change.newest = lines(&log).filter_map(commit).collect();
    Ok(())
}
