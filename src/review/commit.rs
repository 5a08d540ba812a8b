//! `cordon commit`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_changes::{
    Changes, Committer, Journal, Layers, Outcome, Owner, Plan, RegistryChange, Risks, Selection, escape, shell_word,
};
use cordon_sandbox::{BoxName, BoxOptions, Home, LockedBox};

use super::entry::{Entry, Named, registry_path};
use super::launcher::Launcher;
use super::progress::Bar;
use super::summary::count;
use super::{interactive, recover, registry, subject};
use crate::failure::{Failure, say};
use crate::guard::Dossier;

/// How many objections are spelt out.
const MAX_OBJECTIONS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Only the changes at and beneath these paths, of files or in the registry; the box keeps the rest [default: all, and remove the box]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Ask about each change
    #[arg(long, short)]
    interactive: bool,
    /// Commit what is risky or comes from a run with an alarm, and overwrite what changed on the host
    #[arg(long, short)]
    force: bool,
    /// Put each executable behind a launcher that runs it in a box
    #[arg(long)]
    confined: bool,
}

pub fn execute(home: &Home, args: &Args) -> Result<()> {
    let locked = home.open_box(&args.name)?.lock()?;
    commit(locked, args).with_context(|| format!("cannot commit box \"{}\"", args.name))
}

fn commit(locked: LockedBox, args: &Args) -> Result<()> {
    let me = cordon_sandbox::Owner::current();
    let committer = Committer { id: Owner { uid: me.uid, gid: me.gid }, privileged: me.privileged };
    let (layers, risks) = (subject::layers(&locked)?, subject::risks());
    subject::prepare_to_walk();

    let (changes, named) = review(&layers, args)?;
    let total = changes.count();
    let mut selection = select(changes, &named, args, &risks)?;
    let _wine_is_out = registry::lock(selection.registry().iter().map(RegistryChange::prefix))?;
    let chosen = selection.iter().count() + selection.registry().len();
    let whole = args.paths.is_empty() && chosen == total;
    let mut objections = if args.force { Vec::new() } else { objections(&selection, &risks) };
    let mut remedies = Vec::from_iter((!objections.is_empty()).then(|| {
        format!(
            "compare with `cordon diff {} --patch PATH`; commit other paths by name, or these too with --force",
            args.name
        )
    }));
    if !args.force && Dossier::of(&locked).folders().next().is_some() {
        objections.insert(0, "a run in it raised an alarm, so any of its changes may be an intruder's".into());
        remedies.insert(0, format!("see `cordon report {}`; to commit all the same, add --force", args.name));
    }
    let confined = if args.confined { confine(&mut selection, locked.options())? } else { 0 };

    let mut plan = Plan::new(&layers, selection, committer);
    if let Some(path) = plan.first_forbidden() {
        objections.push(format!("only root may change {}", escape(path)));
        remedies.push(sudo_command(locked.home(), args)?);
    }
    if !objections.is_empty() {
        return Err(
            Failure::new(objections.join("\n"), format_args!("nothing was changed\n{}", remedies.join("\n"))).into()
        );
    }

    let mut journal = Journal::begin(&layers, &mut plan, whole)?;
    let bar = Bar::new();
    let report = journal.carry_out(&plan, &bar);
    let outcome = report.map_err(Into::into).and_then(|report| recover::conclude(journal, report, Some(locked), bar));
    match outcome.map_err(|error| recover::unfinished(&error))? {
        Outcome::Committed => {}
        Outcome::Undone(cause) => {
            let cause = cause.map_or("it was interrupted".into(), |cause| cause.to_string());
            return Err(Failure::new(cause, "the commit was undone: the host and the box are as they were").into());
        }
    }
    let launchers = if args.confined {
        format!(", with {} confined", count(confined, "program", "programs"))
    } else {
        String::new()
    };
    let rest = if whole { "is removed".into() } else { format!("keeps {}", count(total - chosen, "other", "others")) };
    say(format_args!("committed {}{launchers}; box \"{}\" {rest}", count(chosen, "change", "changes"), args.name));
    Ok(())
}

/// The box's changes and which of them are named, once the host's Wine has had time to save what it holds.
fn review(layers: &Layers, args: &Args) -> Result<(Changes, Named)> {
    let scan = || {
        let changes = cordon_changes::scan_and_note(layers, &Bar::new())?;
        Named::new(&args.paths, &changes).map(|named| (changes, named))
    };
    let (changes, named) = scan()?;
    let in_registry = changes.registry().iter().filter(|change| named.includes(Entry::Registry(change)));
    if registry::await_wine(in_registry.map(RegistryChange::prefix)) { scan() } else { Ok((changes, named)) }
}

fn select(changes: Changes, named: &Named, args: &Args, risks: &Risks) -> Result<Selection> {
    if let Some(path) = &named.unchanged {
        let remedy = format_args!("list its changes with `cordon diff {}`", args.name);
        return Err(Failure::new(format_args!("it has no change at {path}"), remedy).into());
    }
    let mut accepted = None;
    if args.interactive {
        let offered = Vec::from_iter(Entry::all(changes.iter(), changes.registry()).filter(|&it| named.includes(it)));
        accepted = Some(interactive::choose(&offered, risks)?).filter(|accepted| accepted.len() < offered.len());
    }
    let is_chosen =
        |entry: Entry| accepted.as_ref().map_or_else(|| named.includes(entry), |it| it.contains(&entry.id()));
    Ok(changes.select(|change| is_chosen(Entry::File(change)), |change| is_chosen(Entry::Registry(change)))?)
}

fn objections(selection: &Selection, risks: &Risks) -> Vec<String> {
    let mut all = Entry::all(selection.iter(), selection.registry()).flat_map(|entry| {
        let risk = entry.risk(risks).map(|risk| format!("is risky ({risk})"));
        entry.conflict().into_iter().chain(risk).map(move |objection| format!("{} {objection}", entry.label()))
    });
    let mut objections: Vec<String> = all.by_ref().take(MAX_OBJECTIONS).collect();
    objections.extend(Some(all.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    objections
}

/// The programs get the limits of the box that made them, and none of its privileges.
fn confine(selection: &mut Selection, made_in: &BoxOptions) -> Result<usize> {
    let options = BoxOptions { hide: made_in.hide.clone(), quotas: made_in.quotas, ..BoxOptions::default() };
    let launcher = Launcher::new(&options, None, false)?;
    Ok(selection.confine(|path| launcher.script(&cordon_changes::confined_path(path), path))?)
}

fn sudo_command(home: &Home, args: &Args) -> Result<String> {
    let flags = [(args.interactive, "--interactive"), (args.force, "--force"), (args.confined, "--confined")];
    let cordon = super::launcher::own_path()?;
    let mut words = vec![OsStr::new("sudo"), cordon.as_os_str(), "--home".as_ref(), home.path().as_os_str()];
    words.extend(["commit", args.name.as_str()].map(OsStr::new));
    words.extend(flags.iter().filter(|(given, _)| *given).map(|(_, flag)| OsStr::new(flag)));
    let absolute = |path: &PathBuf| registry_path(path).map_or_else(|| std::path::absolute(path), |_| Ok(path.clone()));
    let paths = args.paths.iter().map(absolute).collect::<Result<Vec<_>, _>>()?;
    words.extend(paths.iter().map(|path| Path::as_os_str(path)));
    Ok(words.iter().map(shell_word).collect::<Vec<_>>().join(" "))
}
