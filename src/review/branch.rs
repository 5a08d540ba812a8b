//! `cordon commit --branch`.

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, escape, shell_word};
use cordon_changes::Risks;
use cordon_git::{Branch, BranchPlan, Git, HostRepository, LeftOut};
use cordon_store::{Scratch, StoredBox};

use super::objections::Objections;
use super::progress::Bar;
use super::subject;
use super::words::count;
use crate::failure::say;

/// How many of the things that are not on the branch are named.
const MOST_TOLD: usize = 10;

/// The box may be running.
pub fn execute(stored: &StoredBox, name: &str, is_forced: bool, is_dry_run: bool) -> Result<()> {
    let layers = subject::layers(stored)?;
    let host = HostRepository::find().context("--branch needs a repository of the host's at the working directory")?;
    let mut objections = Objections::default();
    if !is_forced {
        objections.against_box(stored, true);
    }
    objections.raise()?;
    subject::prepare_to_walk();

    let changes = cordon_changes::scan_against_pins(&layers, &Bar::new())?;
    if !host.directories().any(|directory| changes.any_within(directory)) {
        let remedy = format_args!("run this in the repository that `cordon diff {}` shows", stored.name());
        return Err(Diagnostic::new("it has changed nothing in this repository", remedy).into());
    }
    let scratch = Scratch::new(stored.home())?;
    let branch = Branch { git: &Git::new(scratch.as_ref())?, host: &host, layers: &layers, name, is_forced };
    let plan = branch.plan(&changes)?;
    if !is_dry_run {
        branch.make(&plan)?;
    }

    let BranchPlan { commits, uncommitted, left_out, committed_unseen, other_branches, .. } = &plan;
    for (path, why) in left_out.iter().take(MOST_TOLD) {
        let why = match why {
            LeftOut::Hidden => "the box did not see all of the host's file",
            LeftOut::Submodule => "it is a submodule; run the same command in it",
            LeftOut::Repository => "it is a repository of its own",
            LeftOut::LargeFiles => "these are git-lfs's files; commit that path to get them",
        };
        say(format_args!("not on the branch: {}, since {why}", escape(path)));
    }
    if left_out.len() > MOST_TOLD {
        say(format_args!("not on the branch: {} more", left_out.len() - MOST_TOLD));
    }
    for other in other_branches.iter().take(MOST_TOLD) {
        say(format_args!("not on the branch: the commits of the box's {other}"));
    }
    for path in committed_unseen.iter().take(MOST_TOLD) {
        say(format_args!("its commits change {}, which was hidden from it; look before you merge", escape(path)));
    }
    let risks = Risks::new(&changes);
    let is_in_tree = |path: &std::path::Path| {
        host.top.as_ref().is_some_and(|top| path.starts_with(top)) && !path.iter().any(|name| name == ".git")
    };
    let risky = changes.iter().filter(|change| is_in_tree(&change.path) && risks.of(change).is_some()).count();
    if risky > 0 {
        let files = count(risky, "risky file", "risky files");
        say(format_args!("the box has {files} here; see `cordon diff {}` before you merge", stored.name()));
    }

    let mut work = count(*commits, "new commit", "new commits");
    if *uncommitted > 0 {
        work += &format!(", and one more of {}", count(*uncommitted, "uncommitted file", "uncommitted files"));
    }
    let verb = if is_dry_run { "would make" } else { "made" };
    say(format_args!("{verb} branch {}, with {work}; box \"{}\" stays as it is", shell_word(name), stored.name()));
    Ok(())
}
