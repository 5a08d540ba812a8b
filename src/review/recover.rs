//! Ending a commit or an undo, whether this process began it or one that died.

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_changes::{Journal, Outcome, Plan, Report};
use cordon_confine::Owner;
use cordon_store::{Home, LockedBox};

use super::progress::Bar;
use super::subject;
use crate::failure::say;

/// Finishes or undoes any commit that was interrupted. One that cannot be is reported, and stops no command: making
/// room on a full disk may take `cordon rm`.
pub fn recovered(home: Home) -> Home {
    if !Journal::pending(home.path()).is_empty()
        && let Err(error) = cordon_runtime::changes::own_program(&home).arg("recover").status()
    {
        say(format_args!("cannot recover from an interrupted commit: {error}"));
    }
    home
}

pub fn execute(home: &Home) {
    let me = Owner::current();
    subject::prepare_to_walk();
    for name in Journal::pending(home.path()) {
        let mut is_undo = false;
        let outcome = Journal::resume(home.path(), &name).map_err(Into::into).and_then(|journal| {
            is_undo = journal.as_ref().is_some_and(Journal::is_undo);
            journal.map(|journal| recover(home, &name, &me, journal)).transpose()
        });
        let subject =
            format!("the interrupted {} of box \"{}\"", if is_undo { "undo" } else { "commit" }, escape(&name));
        match outcome {
            Ok(None) => {}
            Ok(Some(Outcome::Committed)) => say(format_args!("finished {subject}")),
            Ok(Some(Outcome::Undone(None))) if is_undo => say(format_args!("gave up {subject}; run it again")),
            Ok(Some(Outcome::Undone(None))) => say(format_args!("undid {subject}; its changes are still in the box")),
            Ok(Some(Outcome::Undone(Some(cause)))) => say(format_args!("undid {subject}: {cause}")),
            Err(error) => say(cordon_base::Diagnostic::from_chain(error.as_ref())
                .because_of(format_args!("cannot recover {subject}"))),
        }
    }
}

fn recover(home: &Home, name: &str, me: &Owner, mut journal: Journal) -> Result<Outcome> {
    if journal.committer().privileged && !me.privileged {
        return Err(Diagnostic::new("root began it", subject::sudo_command(home, &["ls".as_ref()])?).into());
    }
    let locked = match home.open_box(&name.parse()?).and_then(|stored| stored.lock()) {
        Err(Diagnostic { kind: ErrorKind::NotFound | ErrorKind::Running, .. }) => None,
        locked => Some(locked?),
    };
    let bar = Bar::new();
    let report = journal.recover(&bar)?;
    conclude(journal, report, locked, bar)
}

/// Removes the box or brings it up to date, and only then lets the journal go.
fn conclude(journal: Journal, report: Report, locked: Option<LockedBox>, bar: Bar) -> Result<Outcome> {
    for path in &report.kept {
        bar.say(format_args!("kept what was in the way as {}", escape(path)));
    }
    report.leftovers.iter().for_each(|leftover| bar.say(leftover));
    bar.busy("clearing the box");
    if let Some(locked) = locked {
        let layers = subject::layers(&locked)?;
        match report.outcome {
            // It has run again since, and what it holds now was never committed.
            _ if !journal.is_about(&layers) => {}
            Outcome::Committed if journal.is_whole() => locked.remove()?,
            _ => journal.update_box(&layers)?,
        }
    }
    journal.close()?;
    Ok(report.outcome)
}

/// Takes a journal that has just been begun to its end.
pub fn carry_out(mut journal: Journal, plan: &Plan, locked: LockedBox) -> Result<()> {
    let bar = Bar::new();
    let report = journal.carry_out(plan, &bar);
    let (cause, remedy) =
        match report.map_err(Into::into).and_then(|report| conclude(journal, report, Some(locked), bar)) {
            Ok(Outcome::Committed) => return Ok(()),
            Ok(Outcome::Undone(cause)) => (
                cause.map_or("it was interrupted".into(), |cause| cause.to_string()),
                "what had been done was undone: the host and the box are as they were",
            ),
            Err(error) => (
                Diagnostic::from_chain(error.as_ref()).to_string(),
                "nothing is lost: once that is mended, any cordon command finishes or undoes the commit",
            ),
        };
    Err(Diagnostic::new(cause, remedy).into())
}
