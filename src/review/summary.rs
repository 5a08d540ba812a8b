//! Changes as a person reads them: a line each, with big folders folded.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use cordon_changes::{Change, Kind, Risks, Verb, Version, escape};
use indicatif::{HumanBytes, HumanCount};

pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const WARNING: Style = RED.bold();
const DIM: Style = Style::new().dimmed();

/// A new or deleted folder with more entries than this takes one line.
const FOLD_ABOVE: usize = 10;

/// Writes `changes`, where a folder comes just before what is in it. A warning is never folded away.
pub fn write(
    out: &mut impl Write,
    changes: &[&Change],
    risks: &Risks,
    unfolded: impl Fn(&Change) -> bool,
) -> io::Result<()> {
    let mut rest = changes;
    while let [change, after @ ..] = rest {
        let contents = contents(change, after);
        let folded = if contents.len() > FOLD_ABOVE && !unfolded(change) { contents } else { &[] };
        write_folded(out, change, folded, risks)?;
        rest = &after[folded.len()..];
    }
    Ok(())
}

/// What comes or goes with `change`, among the changes that follow it.
pub fn contents<'a, 'c>(change: &Change, after: &'a [&'c Change]) -> &'a [&'c Change] {
    if change.keeps_folder() { &[] } else { &after[..after.partition_point(|it| it.path.starts_with(&change.path))] }
}

/// One line for `change` and its `contents`, and then those of them that carry a warning.
pub fn write_folded(out: &mut impl Write, change: &Change, contents: &[&Change], risks: &Risks) -> io::Result<()> {
    let mut details = details(change);
    if !contents.is_empty() {
        let files = contents.iter().map(|it| &it.latest().meta).filter(|meta| meta.kind == Kind::File);
        let bytes = files.fold(0u64, |sum, meta| sum.saturating_add(meta.size));
        details.push(format!("{}, {}", count(contents.len(), "entry", "entries"), HumanBytes(bytes)));
    }
    write_line(out, change, &details, risks)?;
    for inner in contents.iter().filter(|it| !warnings(it, risks).is_empty()) {
        write_line(out, inner, &self::details(inner), risks)?;
    }
    Ok(())
}

fn write_line(out: &mut impl Write, change: &Change, details: &[String], risks: &Risks) -> io::Result<()> {
    let (sign, style) = match change.verb() {
        Verb::Added => ('+', GREEN),
        Verb::Modified => ('~', YELLOW),
        Verb::Deleted => ('-', RED),
    };
    let slash = if change.latest().meta.is_dir() { "/" } else { "" };
    write!(out, "{style}{sign} {}{slash}{style:#}", escape(&change.path))?;
    if !details.is_empty() {
        write!(out, "  {DIM}({}){DIM:#}", details.join("; "))?;
    }
    writeln!(out)?;
    warnings(change, risks).iter().try_for_each(|warning| writeln!(out, "    {WARNING}! {warning}{WARNING:#}"))
}

/// Why a commit would refuse `change`.
pub fn warnings(change: &Change, risks: &Risks) -> Vec<String> {
    let conflict = change.conflict.map(|conflict| format!("conflict: {conflict}"));
    risks.of(change).map(|risk| format!("risk: {risk}")).into_iter().chain(conflict).collect()
}

/// What there is to say beyond "the content changed".
pub fn details(change: &Change) -> Vec<String> {
    let link = change.boxed.as_ref().filter(|it| it.meta.kind == Kind::Symlink).and_then(|it| it.target().ok());
    let mut details = Vec::from_iter(link.map(|target| format!("link to {}", escape(&target))));
    let (Some(Version { meta: old, .. }), Some(Version { meta: new, .. })) = (&change.host, &change.boxed) else {
        return details;
    };
    if old.kind != new.kind {
        details.push(format!("{}, was {}", kind_name(new.kind), kind_name(old.kind)));
        return details;
    }
    let (old, new) = (&old.attrs, &new.attrs);
    if old.mode != new.mode {
        details.push(format!("mode {:o}, was {:o}", new.mode, old.mode));
    }
    if old.owner != new.owner {
        details.push(format!("owner {}:{}, was {}:{}", new.owner.uid, new.owner.gid, old.owner.uid, old.owner.gid));
    }
    if old.xattrs != new.xattrs {
        details.push("extended attributes".into());
    }
    if change.same_content && details.is_empty() {
        details.push(if old.mtime == new.mtime { "now a hard link" } else { "only its time" }.into());
    }
    details
}

pub fn totals(changes: &[&Change], risks: &Risks) -> String {
    let verb = |verb| (changes.iter().filter(|change| change.verb() == verb).count(), verb_name(verb));
    let risky = (changes.iter().filter(|change| risks.of(change).is_some()).count(), "risky");
    let in_conflict = (changes.iter().filter(|change| change.conflict.is_some()).count(), "in conflict");
    let counts = [verb(Verb::Added), verb(Verb::Modified), verb(Verb::Deleted), risky, in_conflict];
    let parts: Vec<_> =
        counts.iter().filter(|(number, _)| *number > 0).map(|&(number, what)| count(number, what, what)).collect();
    if parts.is_empty() { "no changes".into() } else { parts.join(", ") }
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(number as u64), if number == 1 { one } else { many })
}

pub fn verb_name(verb: Verb) -> &'static str {
    match verb {
        Verb::Added => "added",
        Verb::Modified => "modified",
        Verb::Deleted => "deleted",
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Dir => "dir",
        Kind::Symlink => "symlink",
        Kind::Fifo => "fifo",
        Kind::Socket => "socket",
        Kind::Device => "device",
    }
}
