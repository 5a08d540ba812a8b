//! The reasons not to commit, all told at once, each with its remedy.

use std::fmt::Display;
use std::time::{Duration, Instant};

use cordon_base::{Diagnostic, escape};
use cordon_changes::{InUse, Plan, Risks, Selection, Writers};
use cordon_git::Damage;
use cordon_store::{BoxName, StoredBox};

use super::entry::Entry;
use crate::failure::say;
use cordon_runtime::alarms::AlarmStore;

/// How many of one kind are spelt out.
const MOST_TOLD: usize = 20;
/// How long to wait for the host's programs to close what they are writing.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Objections {
    causes: Vec<String>,
    remedies: Vec<String>,
}

impl Objections {
    /// If there are any `causes`, adds them and their `remedy`.
    pub fn add(&mut self, causes: impl IntoIterator<Item = String>, remedy: impl Display) {
        let (mut causes, before) = (causes.into_iter(), self.causes.len());
        self.causes.extend(causes.by_ref().take(MOST_TOLD));
        self.causes.extend(Some(causes.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
        self.remedies.extend((self.causes.len() > before).then(|| remedy.to_string()));
    }

    /// Those that hold for any of the box's changes, if it `has_changes`.
    pub fn against_box(&mut self, stored: &StoredBox, has_changes: bool) {
        let name = stored.name();
        let alarm = AlarmStore::of(stored).directories().next();
        self.add(
            alarm.map(|_| "a run in it raised an alarm, so any of its changes may be an intruder's".into()),
            format_args!("see `cordon report {name}`; to commit all the same, add --force"),
        );
        self.add(
            (has_changes && stored.may_have_torn_files()).then(|| UNCLEAN.into()),
            format_args!("check its files with `cordon diff {name} --patch`, then add --force"),
        );
    }

    /// Without `risks`, those are accepted.
    pub fn against_changes(&mut self, name: &BoxName, selection: &Selection, risks: Option<&Risks>) {
        let entries = || Entry::all(selection.iter(), selection.registry());
        let conflicts = entries().filter_map(|entry| Some(format!("{} {}", entry.label(), entry.conflict()?)));
        let can_merge = |entry| matches!(entry, Entry::File(change) if cordon_changes::can_merge(change));
        let remedy = match entries().filter(|entry| entry.conflict().is_some()).all(can_merge) {
            true => "the edits do not overlap: keep both with --merge, or only the box's with --force".into(),
            false => format!(
                "see the box's edit with `cordon diff {name} --patch PATH`; commit other paths by name, or overwrite with --force"
            ),
        };
        self.add(conflicts, remedy);
        if selection.iter().any(|change| change.conflict.is_some() && change.path.iter().any(|name| name == ".git")) {
            self.remedies
                .push(format!("to keep both sides' commits, run `cordon commit {name} --branch BRANCH` there"));
        }

        let risky = entries().filter_map(|entry| Some(format!("{} is risky ({})", entry.label(), entry.risk(risks?)?)));
        self.add(
            risky,
            format_args!(
                "read it with `cordon diff {name} --patch PATH`, then add --accept-risks; --force passes conflicts too"
            ),
        );

        let halves = selection.split_moves().iter();
        self.add(
            halves.map(|(chosen, left)| {
                format!("{} is half of a move, of which {} is the other", escape(chosen), escape(left))
            }),
            "name both, or commit one half with --force",
        );
    }

    /// Only damage to a repository that the box has made can be forced.
    pub fn against_damage(&mut self, damage: Vec<Damage>, is_forced: bool) {
        let tell = |Damage { repository, complaint, .. }| {
            format!("the repository {} might be left broken: {complaint}", escape(&repository))
        };
        let (new, old): (Vec<_>, Vec<_>) = damage.into_iter().partition(|damage| damage.is_new);
        self.add(
            old.into_iter().map(tell),
            "commit all of that repository or none of it; if that is refused too, --branch takes only what is sound",
        );
        self.add(new.into_iter().filter(|_| !is_forced).map(tell), "commit all of that new repository, or add --force");
    }

    /// Those that no flag passes. `as_root` is the command that would have root do it.
    pub fn against_plan(&mut self, plan: &Plan, writers: &Writers, as_root: String) {
        self.add(plan.first_forbidden().map(|path| format!("only root may change {}", escape(path))), as_root);

        let mut in_use = plan.files_in_use(writers);
        if let (Some(first), true) = (in_use.first(), self.causes.is_empty()) {
            say(format_args!("waiting for {} to be closed", escape(&first.path)));
            let deadline = Instant::now() + PATIENCE;
            while !in_use.is_empty() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(100));
                in_use = plan.files_in_use(writers);
            }
        }
        let tell = |InUse { path, by }| {
            let by = by
                .map_or("a program".into(), |(pid, name): (u32, String)| format!("{} (process {pid})", escape(&name)));
            format!("{} is open for writing by {by} on the host", escape(&path))
        };
        self.add(in_use.into_iter().map(tell), "close that program, whose later writes would be lost, and try again");
    }

    pub fn raise(self) -> Result<(), Diagnostic> {
        if self.causes.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new(self.causes.join("\n"), format_args!("nothing was changed\n{}", self.remedies.join("\n"))))
    }
}

pub const UNCLEAN: &str = "a run in it stopped uncleanly, so a file that it wrote may be empty or incomplete";
