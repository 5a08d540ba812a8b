//! Asking which changes to commit.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use cordon_changes::Risks;

use super::entry::{Entry, Id};
use super::{patch, summary};
use crate::failure::Failure;

const HELP: &str = "\
y  commit this
n  leave it in the box
d  show how it changed
s  decide for each entry of this new or deleted folder or key
a  commit this and all that follow
q  leave this and all that follow, and commit what was chosen";

/// Those among `entries` that the user says yes to. Questions go to standard error.
pub fn choose(entries: &[Entry], risks: &Risks) -> Result<HashSet<Id>> {
    let mut out = anstream::stderr();
    let mut chosen = HashSet::new();
    let (mut rest, mut prefix) = (entries, None);
    while let &[entry, ref after @ ..] = rest {
        let contents = summary::contents(entry, after);
        let unit = &rest[..=contents.len()];
        summary::write_heading(&mut out, entry, &mut prefix)?;
        summary::write_folded(&mut out, entry, contents, risks)?;
        write!(out, "Commit? [y,n,d,{}a,q,?] ", if contents.is_empty() { "" } else { "s," })?;
        let Some(answer) = io::stdin().lines().next().transpose()? else {
            writeln!(out)?;
            return Err(Failure::new("the answers ended before the questions did", "nothing was committed").into());
        };
        let (taken, decided) = match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => (unit, unit.len()),
            "n" | "no" => (&[][..], unit.len()),
            "a" | "all" => (rest, rest.len()),
            "q" | "quit" => (&[][..], rest.len()),
            "s" | "split" if !contents.is_empty() => (&[][..], 1),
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
    Ok(chosen)
}
