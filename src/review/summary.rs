//! Changes as a person reads them: a line each, with big folders folded.

use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use cordon_changes::{Change, Kind, Risks, Verb, Version, escape};
use indicatif::{HumanBytes, HumanCount};

use super::entry::Entry;
use super::registry;

pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const WARNING: Style = RED.bold();
const DIM: Style = Style::new().dimmed();

/// A new or deleted folder with more entries than this takes one line.
const FOLD_ABOVE: usize = 10;

/// Writes `entries`, where a folder or key comes just before what is in it. A warning is never folded away.
pub fn write(
    out: &mut impl Write,
    entries: &[Entry],
    risks: &Risks,
    unfolded: impl Fn(Entry) -> bool,
) -> io::Result<()> {
    let (mut rest, mut prefix) = (entries, None);
    while let &[entry, ref after @ ..] = rest {
        let contents = contents(entry, after);
        let folded = if contents.len() > FOLD_ABOVE && !unfolded(entry) { contents } else { &[] };
        write_heading(out, entry, &mut prefix)?;
        write_folded(out, entry, folded, risks)?;
        rest = &after[folded.len()..];
    }
    Ok(())
}

/// Says whose registry `entry` is in, unless that was the `last` to be named.
pub fn write_heading<'a>(out: &mut impl Write, entry: Entry<'a>, last: &mut Option<&'a Path>) -> io::Result<()> {
    match entry.prefix() {
        Some(prefix) if last.replace(prefix) != Some(prefix) => writeln!(out, "in the registry of {}:", escape(prefix)),
        _ => Ok(()),
    }
}

/// What comes or goes with `entry`, among the entries that follow it.
pub fn contents<'a, 'c>(entry: Entry, after: &'a [Entry<'c>]) -> &'a [Entry<'c>] {
    &after[..after.partition_point(|&it| entry.encloses(it))]
}

/// One line for `entry` and its `contents`, and then those of them that carry a warning.
pub fn write_folded(out: &mut impl Write, entry: Entry, contents: &[Entry], risks: &Risks) -> io::Result<()> {
    let folded = (!contents.is_empty()).then(|| {
        let entries = count(contents.len(), "entry", "entries");
        let bytes = contents.iter().fold(0u64, |sum, it| sum.saturating_add(it.file_size()));
        if entry.prefix().is_some() { entries } else { format!("{entries}, {}", HumanBytes(bytes)) }
    });
    write_line(out, entry, folded, risks)?;
    let mut warned = contents.iter().filter(|&&it| !warnings(it, risks).is_empty());
    warned.try_for_each(|&inner| write_line(out, inner, None, risks))
}

fn write_line(out: &mut impl Write, entry: Entry, folded: Option<String>, risks: &Risks) -> io::Result<()> {
    let (sign, style) = match entry.verb() {
        Verb::Added => ('+', GREEN),
        Verb::Modified => ('~', YELLOW),
        Verb::Deleted => ('-', RED),
    };
    let (slash, mut details) = match entry {
        Entry::File(change) => (if change.latest().meta.is_dir() { "/" } else { "" }, details(change)),
        Entry::Registry(change) => ("", registry::details(change)),
    };
    details.extend(folded);
    write!(out, "{style}{sign} {}{slash}{style:#}", entry.label())?;
    if !details.is_empty() {
        write!(out, "  {DIM}({}){DIM:#}", details.join("; "))?;
    }
    writeln!(out)?;
    warnings(entry, risks).iter().try_for_each(|warning| writeln!(out, "    {WARNING}! {warning}{WARNING:#}"))
}

/// Why a commit would refuse `entry`.
pub fn warnings(entry: Entry, risks: &Risks) -> Vec<String> {
    let conflict = entry.conflict().map(|conflict| format!("conflict: {conflict}"));
    entry.risk(risks).map(|risk| format!("risk: {risk}")).into_iter().chain(conflict).collect()
}

/// What there is to say beyond "the content changed".
fn details(change: &Change) -> Vec<String> {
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

pub fn totals(changes: &[Entry], risks: &Risks) -> String {
    let verb = |verb| (changes.iter().filter(|change| change.verb() == verb).count(), verb_name(verb));
    let risky = (changes.iter().filter(|change| change.risk(risks).is_some()).count(), "risky");
    let in_conflict = (changes.iter().filter(|change| change.conflict().is_some()).count(), "in conflict");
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
