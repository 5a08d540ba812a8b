//! Ending a commit, whether this process began it or one that died.

use anyhow::Result;
use cordon_changes::{Journal, Outcome, Report, escape, shell_word};
use cordon_sandbox::{Error, Home, LockedBox, Owner, describe};

use super::progress::Bar;
use super::subject;
use crate::failure::{Failure, say};

/// Finishes or undoes any commit that was interrupted. One that cannot be is reported, and stops no command: making
/// room on a full disk may take `cordon rm`.
pub fn recovered(home: Home) -> Home {
    if !Journal::pending(home.path()).is_empty()
        && let Err(error) = subject::helper(&home).arg("recover").status()
    {
        say(format_args!("cannot recover from an interrupted commit: {error}"));
    }
    home
}

pub fn execute(home: &Home) {
    let me = Owner::current();
    subject::prepare_to_walk();
    for name in Journal::pending(home.path()) {
        let subject = format!("the interrupted commit of box \"{}\"", escape(&name));
        match recover(home, &name, &me) {
            Ok(None) => {}
            Ok(Some(Outcome::Committed)) => say(format_args!("finished {subject}")),
            Ok(Some(Outcome::Undone(None))) => say(format_args!("undid {subject}; its changes are still in the box")),
            Ok(Some(Outcome::Undone(Some(cause)))) => say(format_args!("undid {subject}: {cause}")),
            Err(error) => say(describe(error.context(format!("cannot recover {subject}")).as_ref())),
        }
    }
}

fn recover(home: &Home, name: &str, me: &Owner) -> Result<Option<Outcome>> {
    let Some(mut journal) = Journal::resume(home.path(), name)? else { return Ok(None) };
    if journal.committer().privileged && !me.privileged {
        let remedy =
            format!("sudo {} --home {} ls", shell_word(&super::launcher::own_path()?), shell_word(home.path()));
        return Err(Failure::new("root began it", remedy).into());
    }
    let locked = match home.open_box(&name.parse()?).and_then(|stored| stored.lock()) {
        Err(Error::NoSuchBox(_) | Error::Running(_)) => None,
        locked => Some(locked?),
    };
    let bar = Bar::new();
    let report = journal.recover(&bar)?;
    conclude(journal, report, locked, bar).map(Some)
}

/// Removes the box or brings it up to date, and only then lets the journal go.
pub fn conclude(journal: Journal, report: Report, locked: Option<LockedBox>, bar: Bar) -> Result<Outcome> {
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

pub fn unfinished(error: &anyhow::Error) -> Failure {
    Failure::new(
        describe(error.as_ref()),
        "nothing is lost: once that is mended, any cordon command finishes or undoes the commit",
    )
}
