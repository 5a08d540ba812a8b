//! Changes as a person reads them: a line each, with big directories folded.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use cordon_base::escape;
use cordon_changes::{Attrs, Change, Kind, Move, Risks, Verb, Version};
use indicatif::HumanBytes;

use super::entry::Entry;
use super::registry;
use super::repositories::Repositories;
use super::words::{count, kind_name, verb_name};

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
    repositories: &Repositories,
    unfolded: impl Fn(Entry) -> bool,
) -> io::Result<()> {
    let entries = arranged(entries, risks, repositories);
    let (mut rest, mut prefix) = (&entries[..], None);
    while let &[entry, ref after @ ..] = rest {
        let contents = contents(entry, after, repositories);
        let is_folded = repositories.of(entry).is_some() || contents.len() > FOLD_ABOVE && !unfolded(entry);
        let folded = if is_folded { contents } else { &[] };
        write_heading(out, entry, &mut prefix)?;
        write_unit(out, &rest[..=folded.len()], risks, repositories)?;
        rest = &after[folded.len()..];
    }
    Ok(())
}

/// `entries` in the order in which they are told, and each move once.
pub fn arranged<'a>(entries: &[Entry<'a>], risks: &Risks, repositories: &Repositories) -> Vec<Entry<'a>> {
    let mut entries = with_moves_once(entries, |entry| !entry.warnings(risks).is_empty());
    repositories.gather(&mut entries);
    entries
}

/// `entries` without the half of each move that leaves, if the other half is there to stand for it and it `is_needed`
/// for nothing else.
fn with_moves_once<'a>(entries: &[Entry<'a>], is_needed: impl Fn(Entry) -> bool) -> Vec<Entry<'a>> {
    let sources: HashSet<&Path> = entries.iter().filter_map(|entry| entry.moved_from()).collect();
    let is_told = |entry: Entry| entry.moved_to().and(entry.path()).is_some_and(|path| sources.contains(path));
    entries.iter().copied().filter(|&entry| !is_told(entry) || is_needed(entry)).collect()
}

/// Says whose registry `entry` is in, unless that was the `last` to be named.
pub fn write_heading<'a>(out: &mut impl Write, entry: Entry<'a>, last: &mut Option<&'a Path>) -> io::Result<()> {
    match entry.prefix() {
        Some(prefix) if last.replace(prefix) != Some(prefix) => writeln!(out, "in the registry of {}:", escape(prefix)),
        _ => Ok(()),
    }
}

/// What comes or goes with `entry`, among the entries that follow it.
pub fn contents<'a, 'c>(entry: Entry, after: &'a [Entry<'c>], repositories: &Repositories) -> &'a [Entry<'c>] {
    match repositories.of(entry) {
        Some(repository) => &after[..after.partition_point(|&it| repositories.of(it) == Some(repository))],
        None => &after[..after.partition_point(|&it| entry.encloses(it))],
    }
}

/// Writes an entry and its [`contents`] as one.
pub fn write_unit(out: &mut impl Write, unit: &[Entry], risks: &Risks, repositories: &Repositories) -> io::Result<()> {
    let Some(repository) = repositories.of(unit[0]) else { return write_folded(out, unit[0], &unit[1..], risks) };
    let is_new = unit[0].path() == Some(repository) && unit[0].verb() == Verb::Added;
    let (sign, style) = if is_new { ('+', GREEN) } else { ('~', YELLOW) };
    let entries = count(unit.len(), "entry", "entries");
    writeln!(out, "{style}{sign} {}/{style:#}  {DIM}(git repository; {entries}){DIM:#}", escape(repository))?;
    repositories.describe(repository).iter().try_for_each(|line| writeln!(out, "    {line}"))?;
    let mut told = unit.iter().filter(|entry| !entry.warnings(risks).is_empty());
    told.try_for_each(|&entry| write_line(out, entry, None, risks))
}

/// One line for `entry` and its `contents`, and then those of them that carry a warning, or did not merely move
/// with it.
pub fn write_folded(out: &mut impl Write, entry: Entry, contents: &[Entry], risks: &Risks) -> io::Result<()> {
    let folded = (!contents.is_empty()).then(|| {
        let entries = count(contents.len(), "entry", "entries");
        let bytes = contents.iter().fold(0u64, |sum, it| sum.saturating_add(it.file_size()));
        if entry.prefix().is_some() { entries } else { format!("{entries}, {}", HumanBytes(bytes)) }
    });
    write_line(out, entry, folded, risks)?;
    let came_along = |inner: Entry, from: &Path| matches!(inner, Entry::File(Change { moved: Some(Move::From { path, is_edited: false }), .. }) if path.starts_with(from));
    let stands_out = |inner: Entry| entry.moved_from().is_some_and(|from| !came_along(inner, from));
    let mut told = contents.iter().filter(|&&it| stands_out(it) || !it.warnings(risks).is_empty());
    told.try_for_each(|&inner| write_line(out, inner, None, risks))
}

fn write_line(out: &mut impl Write, entry: Entry, folded: Option<String>, risks: &Risks) -> io::Result<()> {
    let (sign, style) = match entry.verb() {
        _ if entry.moved_from().is_some() => ('>', YELLOW),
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
    entry.warnings(risks).iter().try_for_each(|warning| writeln!(out, "    {WARNING}! {warning}{WARNING:#}"))
}

/// What there is to say beyond "the content changed".
fn details(change: &Change) -> Vec<String> {
    let mut details = Vec::from_iter(change.moved.as_ref().map(|moved| match moved {
        Move::From { path, is_edited } => {
            let edited = if *is_edited { ", and changed" } else { "" };
            let replaces = if change.host.is_some() && !change.keeps_directory() { ", over what was here" } else { "" };
            format!("moved from {}{replaces}{edited}", escape(path))
        }
        Move::To(path) => format!("moved to {}", escape(path)),
    }));
    let link = change.boxed.as_ref().filter(|it| it.meta.kind == Kind::Symlink).and_then(|it| it.target().ok());
    details.extend(link.map(|target| format!("link to {}", escape(&target))));
    if let (Some(Version { meta: old, .. }), Some(Version { meta: new, .. })) = (&change.host, &change.boxed) {
        let attributes = attribute_details(&old.attrs, &new.attrs);
        match attributes.is_empty() {
            _ if old.kind != new.kind => details.push(format!("{}, was {}", kind_name(new.kind), kind_name(old.kind))),
            true if !change.same_content || !details.is_empty() => {}
            true if old.attrs.mtime == new.attrs.mtime => details.push("now a hard link".into()),
            true => details.push("only its time".into()),
            false => {
                details.extend((!change.same_content && new.kind == Kind::File).then(|| "new content".into()));
                details.extend(attributes);
            }
        }
    }
    details.extend(change.is_spliced().then(|| "what the box could not see in it stays".into()));
    details.extend(change.unlisted_links().map(|unlisted| match unlisted {
        0 => "with its other hard links".into(),
        _ => format!("with its other hard links, {unlisted} of them not found"),
    }));
    details
}

fn attribute_details(old: &Attrs, new: &Attrs) -> Vec<String> {
    let mut details = Vec::new();
    if old.mode != new.mode {
        details.push(format!("mode {:o}, was {:o}", new.mode, old.mode));
    }
    if old.owner != new.owner {
        details.push(format!("owner {}:{}, was {}:{}", new.owner.uid, new.owner.gid, old.owner.uid, old.owner.gid));
    }
    if old.xattrs != new.xattrs {
        details.push("extended attributes".into());
    }
    details
}

pub fn totals(changes: &[Entry], risks: &Risks) -> String {
    let once = with_moves_once(changes, |_| false);
    let stayed = || once.iter().filter(|change| change.moved_from().is_none());
    let verb = |verb| (stayed().filter(|change| change.verb() == verb).count(), verb_name(verb));
    let moved = (once.len() - stayed().count(), "moved");
    let risky = (changes.iter().filter(|change| change.risk(risks).is_some()).count(), "risky");
    let in_conflict = (changes.iter().filter(|change| change.conflict().is_some()).count(), "in conflict");
    let counts = [verb(Verb::Added), verb(Verb::Modified), moved, verb(Verb::Deleted), risky, in_conflict];
    let parts: Vec<_> =
        counts.iter().filter(|(number, _)| *number > 0).map(|&(number, what)| count(number, what, what)).collect();
    if parts.is_empty() { "no changes".into() } else { parts.join(", ") }
}
