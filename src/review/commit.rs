//! `cordon commit`.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::Diagnostic;
use cordon_changes::{Changes, Journal, KEPT_BYTES, Layers, Plan, Purpose, RegistryChange, Risks, Selection, Writers};
use cordon_store::{BoxName, BoxOptions, Home, LockedBox, Scratch};
use indicatif::HumanBytes;
use rustix::io::Errno;

use super::entry::{Entry, Named, registry_path};
use super::launcher::{Launcher, is_launcher};
use super::objections::Objections;
use super::progress::Bar;
use super::repositories::Repositories;
use super::words::count;
use super::{branch, interactive, recover, registry, subject, summary};
use crate::failure::say;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Only the changes at and beneath these paths, of files or in the registry; the box keeps the rest [default: all, and remove the box]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Ask about each change
    #[arg(long, short)]
    interactive: bool,
    /// Say what would happen, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Merge text that the host has changed too, where the edits do not overlap
    #[arg(long)]
    merge: bool,
    /// Commit what is risky, though not what is in conflict
    #[arg(long)]
    accept_risks: bool,
    /// Commit in spite of risks, alarms, an unclean stop or half a move, and overwrite what changed on the host
    #[arg(long, short)]
    force: bool,
    /// Put each executable behind a launcher that runs it in a box
    #[arg(long)]
    confined: bool,
    /// Make this branch of the box's commits and uncommitted work, in the repository here, and change nothing else
    #[arg(long, conflicts_with_all = ["paths", "interactive", "merge", "confined"])]
    branch: Option<String>,
}

pub fn execute(home: &Home, args: &Args) -> Result<()> {
    let stored = home.open_box(&args.name)?;
    let committed = match &args.branch {
        Some(name) => branch::execute(&stored, name, args.force, args.dry_run),
        None => commit(stored.lock()?, args),
    };
    committed.with_context(|| format!("cannot commit box \"{}\"", args.name))
}

fn commit(locked: LockedBox, args: &Args) -> Result<()> {
    let layers = subject::layers(&locked)?;
    let (committer, writers) = (subject::committer(), Writers::survey());
    subject::prepare_to_walk();

    let (changes, named) = review(&layers, args)?;
    let (total, risks) = (changes.count(), Risks::new(&changes));
    let home = locked.home().clone();
    let repositories = Repositories::find(&home, &layers, &changes, &named)?;
    let mut selection = select(changes, &named, args, &risks, &repositories)?;
    let _wine_is_out = registry::lock(selection.registry().iter().map(RegistryChange::prefix))?;
    let chosen = selection.iter().count() + selection.registry().len();
    let whole = args.paths.is_empty() && chosen == total;

    let mut done = count(chosen, "change", "changes");
    if args.merge {
        done += &format!(", {} merged", count(selection.merge(), "of them", "of them"));
    }
    let mut objections = Objections::default();
    if !args.force {
        objections.against_box(&locked, chosen > 0);
        objections.against_changes(&args.name, &selection, Some(&risks).filter(|_| !args.accept_risks));
    }
    if args.confined {
        done +=
            &format!(", with {} confined", count(confine(&mut selection, locked.options())?, "program", "programs"));
    }
    objections.against_damage(cordon_git::find_damage(&layers, &selection, || Scratch::new(&home))?, args.force);
    let mut plan = Plan::new(&layers, selection, committer);
    objections.against_plan(&plan, &writers, sudo_command(locked.home(), args)?);
    objections.raise()?;

    let rest = format!("keeps {}", count(total - chosen, "other", "others"));
    let too_large = Some(plan.bytes_to_keep()).filter(|&bytes| bytes > KEPT_BYTES).map(|bytes| {
        format!(
            "it replaces {} of the host's files, and at most {} are kept",
            HumanBytes(bytes),
            HumanBytes(KEPT_BYTES)
        )
    });
    if args.dry_run {
        let entries = Vec::from_iter(Entry::all(plan.selection().iter(), plan.selection().registry()));
        summary::write(&mut anstream::stdout().lock(), &entries, &risks, &repositories, |entry| named.has(entry))?;
        if let Some(why) = too_large {
            say(format_args!("this commit could not be undone: {why}"));
        }
        let fate = if whole { "would be removed" } else { &rest };
        say(format_args!("would commit {done}; box \"{}\" {fate}", args.name));
        return Ok(());
    }

    let journal = Journal::begin(&layers, &mut plan, if whole { Purpose::Whole } else { Purpose::Part })?;
    let keep = || {
        journal.keep_for_undo(
            &layers,
            &plan,
            |directory| cordon_store::copy_description(&locked, directory),
            &Bar::new(),
        )
    };
    let not_kept = too_large.or_else(|| keep().err().map(|error| error.to_string()));
    if let Some(why) = &not_kept
        && !goes_on_without_undo(why, args.force)
    {
        journal.close()?;
        return Err(Diagnostic::new("it could not have been undone", "nothing was changed").into());
    }
    recover::carry_out(journal, &plan, locked)?;
    let fate = if whole { "is removed" } else { &rest };
    let undo = if not_kept.is_none() { "\n`cordon undo` takes that back" } else { "" };
    say(format_args!("committed {done}; box \"{}\" {fate}{undo}", args.name));
    Ok(())
}

/// The box's changes and which of them are named, once the host's Wine has had time to save what it holds.
fn review(layers: &Layers, args: &Args) -> Result<(Changes, Named)> {
    let scan = || {
        let changes = match cordon_changes::scan_and_note(layers, &Bar::new()) {
            // Committing may be the user's way to make room.
            Err(error) if error.is_errno(Errno::NOSPC) => cordon_changes::scan(layers, &Bar::new()),
            scanned => scanned,
        }?;
        Named::new(&args.paths, &changes).map(|named| (changes, named))
    };
    let (changes, named) = scan()?;
    let in_registry = changes.registry().iter().filter(|change| named.includes(Entry::Registry(change)));
    if registry::await_wine(in_registry.map(RegistryChange::prefix)) { scan() } else { Ok((changes, named)) }
}

fn select(
    changes: Changes,
    named: &Named,
    args: &Args,
    risks: &Risks,
    repositories: &Repositories,
) -> Result<Selection> {
    if let Some(path) = &named.unchanged {
        let remedy = format_args!("list its changes with `cordon diff {}`", args.name);
        return Err(Diagnostic::new(format_args!("it has no change at {path}"), remedy).into());
    }
    let mut accepted = None;
    if args.interactive {
        let offered = Vec::from_iter(Entry::all(changes.iter(), changes.registry()).filter(|&it| named.includes(it)));
        accepted =
            Some(interactive::choose(&offered, risks, repositories)?).filter(|accepted| accepted.len() < offered.len());
    }
    let is_chosen =
        |entry: Entry| accepted.as_ref().map_or_else(|| named.includes(entry), |it| it.contains(&entry.id()));
    Ok(Selection::new(changes, |change| is_chosen(Entry::File(change)), |change| is_chosen(Entry::Registry(change)))?)
}

/// Says so and, if there is someone to ask, asks.
fn goes_on_without_undo(why: &str, force: bool) -> bool {
    say(format_args!("this commit cannot be undone: {why}"));
    if force || !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return true;
    }
    let answer =
        write!(io::stderr(), "Commit all the same? [y,n] ").ok().and_then(|()| io::stdin().lines().next()?.ok());
    answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// The programs get the limits of the box that made them, and none of its privileges.
fn confine(selection: &mut Selection, made_in: &BoxOptions) -> Result<usize> {
    let options = BoxOptions { hide: made_in.hide.clone(), quotas: made_in.quotas, ..BoxOptions::default() };
    let launcher = Launcher::new(&options, None, false)?;
    Ok(selection.confine(|path| launcher.script(&cordon_changes::confined_path(path), path), is_launcher)?)
}

fn sudo_command(home: &Home, args: &Args) -> Result<String> {
    let flags = [
        (args.interactive, "--interactive"),
        (args.merge, "--merge"),
        (args.accept_risks, "--accept-risks"),
        (args.force, "--force"),
        (args.confined, "--confined"),
    ];
    let mut words = Vec::from(["commit", args.name.as_str()].map(OsStr::new));
    words.extend(flags.iter().filter(|(given, _)| *given).map(|(_, flag)| OsStr::new(flag)));
    let absolute = |path: &PathBuf| registry_path(path).map_or_else(|| std::path::absolute(path), |_| Ok(path.clone()));
    let paths = args.paths.iter().map(absolute).collect::<Result<Vec<_>, _>>()?;
    words.extend(paths.iter().map(|path| Path::as_os_str(path)));
    subject::sudo_command(home, &words)
}
