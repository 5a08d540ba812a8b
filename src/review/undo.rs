//! `cordon undo`.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_changes::{Journal, KEPT_FOR, Kept, Purpose, Reversal, Writers};
use cordon_log::Freed;
use cordon_store::{BoxName, Home, LockedBox};

use super::objections::Objections;
use super::progress::Bar;
use super::words::count;
use super::{recover, registry, subject};
use crate::failure::say;

pub fn execute(home: &Home, name: Option<&BoxName>) -> Result<()> {
    let is_meant = |kept: &Kept| name.is_none_or(|name| name.as_str() == kept.of_box());
    let Some(kept) = Kept::all(home.path())?.into_iter().rfind(is_meant) else {
        let of_box = name.map(|name| format!(" of box \"{name}\"")).unwrap_or_default();
        let days = KEPT_FOR.as_secs() / (24 * 3600);
        let remedy =
            format_args!("a commit is kept for {days} days, unless later ones need the room or `cordon gc` frees it");
        return Err(Diagnostic::new(format_args!("there is no commit{of_box} to undo"), remedy).into());
    };
    undo(home, &kept).with_context(|| format!("cannot undo the commit of box \"{}\"", escape(kept.of_box())))
}

fn undo(home: &Home, kept: &Kept) -> Result<()> {
    let name: BoxName = kept.of_box().parse()?;
    let (committer, writers) = (subject::committer(), Writers::survey());
    let as_root = subject::sudo_command(home, &["undo", name.as_str()].map(OsStr::new))?;
    subject::prepare_to_walk();

    let reversal = cordon_changes::Reversal::new(kept)?;
    if reversal.committer().privileged && !committer.privileged {
        return Err(Diagnostic::new("root made it", as_root).into());
    }
    if !reversal.committer().privileged && committer.privileged {
        let cause = format_args!("uid {} made it, and could not see who owned the files", reversal.committer().id.uid);
        return Err(Diagnostic::new(cause, "undo it as that user").into());
    }
    let _wine_is_out = registry::lock(reversal.prefixes())?;
    let mut objections = Objections::default();
    objections.add(
        reversal.later_work().iter().map(|path| format!("{} has changed since, and that would be lost", escape(path))),
        "move that work aside and put back what the commit left, or undo the later commit first",
    );
    let mut plan = reversal.plan(committer);
    objections.against_plan(&plan, &writers, as_root);
    objections.raise()?;

    let locked = box_for(home, name, kept, &reversal)?;
    let (name, layers) = (locked.name().clone(), subject::layers(&locked)?);
    cordon_changes::refill_box(&reversal, &layers, committer, &Bar::new())?;
    recover::carry_out(Journal::begin(&layers, &mut plan, Purpose::Undo(kept))?, &plan, locked)?;
    say(format_args!("undid {}; box \"{name}\" has them again", count(reversal.count(), "change", "changes")));
    Ok(())
}

/// The box that was committed, made again if it has gone, and under another name if a new box has taken its own.
fn box_for(home: &Home, name: BoxName, kept: &Kept, reversal: &Reversal) -> Result<LockedBox> {
    let spare_names = (1..).map(|number| name.with_suffix(&format!("undone-{number}")));
    for name in [name.clone()].into_iter().chain(spare_names) {
        match home.open_box(&name) {
            Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => {
                return Ok(cordon_store::restore_box(home, &name, &kept.box_directory())?);
            }
            stored => {
                let stored = stored?;
                if reversal.is_of_box_first_run_at(stored.layers()?.runs.first().map(|run| run.started)) {
                    return Ok(stored.lock()?);
                }
            }
        }
    }
    unreachable!("there is no end of names")
}

/// For `cordon gc`.
pub fn collect_garbage(home: &Home) -> Result<Freed> {
    let (commits, bytes) = Kept::free_all(home.path())?;
    if commits > 0 {
        say(format_args!("{} can no longer be undone", count(commits, "commit", "commits")));
    }
    Ok(Freed { files: commits as _, bytes })
}
