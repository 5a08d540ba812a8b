//! Asking which changes to commit.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use cordon_base::Diagnostic;
use cordon_changes::Risks;

use super::entry::{Entry, Id};
use super::repositories::Repositories;
use super::{patch, summary};

const HELP: &str = "\
y  commit this
n  leave it in the box
d  show how it changed
s  decide for each entry of this new or deleted folder or key
a  commit this and all that follow
q  leave this and all that follow, and commit what was chosen";

/// Those among `entries` that the user says yes to. Questions go to standard error.
pub fn choose(entries: &[Entry], risks: &Risks, repositories: &Repositories) -> Result<HashSet<Id>> {
    let mut out = anstream::stderr();
    let mut chosen = HashSet::new();
    let asked = summary::arranged(entries, risks, repositories);
    let (mut rest, mut prefix) = (&asked[..], None);
    while let &[entry, ref after @ ..] = rest {
        let contents = summary::contents(entry, after, repositories);
        let unit = &rest[..=contents.len()];
        summary::write_heading(&mut out, entry, &mut prefix)?;
        summary::write_unit(&mut out, unit, risks, repositories)?;
        let can_split = !contents.is_empty() && repositories.of(entry).is_none();
        write!(out, "Commit? [y,n,d,{}a,q,?] ", if can_split { "s," } else { "" })?;
        let Some(answer) = io::stdin().lines().next().transpose()? else {
            writeln!(out)?;
            return Err(Diagnostic::new("the answers ended before the questions did", "nothing was committed").into());
        };
        let (taken, decided) = match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => (unit, unit.len()),
            "n" | "no" => (&[][..], unit.len()),
            "a" | "all" => (rest, rest.len()),
            "q" | "quit" => (&[][..], rest.len()),
            "s" | "split" if can_split => (&[][..], 1),
            "d" | "diff" => {
                patch::write(&mut out, unit, risks, true)?;
                continue;
            }
            _ => {
                writeln!(out, "{HELP}")?;
                continue;
            }
        };
        chosen.extend(taken.iter().map(|entry| entry.id()));
        rest = &rest[decided..];
    }
    // The answer for a move is that for both of its halves.
    let has_arrived = |entry: &&Entry| entry.moved_to().is_some_and(|to| chosen.contains(&Id::File(to.into())));
    let left = Vec::from_iter(entries.iter().filter(has_arrived).map(|entry| entry.id()));
    chosen.extend(left);
    Ok(chosen)
}
