//! Changes in full: each file as a unified diff under the line that a summary gives it, and a registry as a `.reg` file.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use cordon_changes::{Change, Kind, Risks, Version, escape, escape_line};
use similar::{Algorithm, ChangeTag};

use super::entry::Entry;
use super::registry;
use super::summary::{self, GREEN, RED};
use crate::failure::say;

const MAX_BYTES: u64 = 8 << 20;
/// After this the comparison settles for a longer diff than the shortest.
const MAX_EFFORT: Duration = Duration::from_secs(2);
const BOLD: Style = Style::new().bold();
const CYAN: Style = AnsiColor::Cyan.on_default();

/// `patch` skips the `.reg` file, which comes first. Away from a terminal, that has the encoding that regedit needs.
pub fn write(out: &mut impl Write, entries: &[Entry], risks: &Risks, for_terminal: bool) -> Result<()> {
    let files = entries.iter().filter_map(|entry| if let Entry::File(change) = entry { Some(change) } else { None });
    if let Some(export) = registry::export(entries, risks) {
        let is_alone = files.clone().next().is_none();
        if !for_terminal && is_alone && export.needs_utf16() {
            // Past `out`, which would take some of these bytes for colours.
            return Ok(std::io::stdout().write_all(&export.utf16())?);
        }
        for line in export.text().lines() {
            if for_terminal { writeln!(out, "{}", escape_line(line.as_bytes())) } else { writeln!(out, "{line}") }?;
        }
        if !for_terminal && !is_alone {
            say("this patch has files as well as the registry\nfor a file that regedit imports, add: HKCU HKLM HKU");
        }
    }
    files.into_iter().try_for_each(|change| write_file(out, change, risks, for_terminal))
}

/// Away from a terminal, a carriage return that ends a line is left as it is, so that the patch applies.
fn write_file(out: &mut impl Write, change: &Change, risks: &Risks, for_terminal: bool) -> Result<()> {
    let mut heading = Vec::new();
    summary::write_folded(&mut heading, Entry::File(change), &[], risks)?;
    // As comments, or `patch` would take their signs for part of the hunk before.
    heading.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| out.write_all(&[b"# ", line].concat()))?;

    let [old, new] = [&change.host, &change.boxed].map(|side| side.as_ref().filter(|it| it.meta.kind == Kind::File));
    if change.same_content || old.or(new).is_none() {
        return Ok(());
    }
    let (old_text, new_text) = match (text(old), text(new)) {
        (Ok(old), Ok(new)) => (old, new),
        (Err(why), _) | (_, Err(why)) => return Ok(writeln!(out, "#     not shown: {why}")?),
    };
    let (old_lines, new_lines) = (lines(&old_text), lines(&new_text));
    let deadline = Some(Instant::now() + MAX_EFFORT);
    let diff = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);
    for (number, hunk) in similar::group_diff_ops(diff, 3).iter().enumerate() {
        if number == 0 {
            for (mark, side, version) in [("---", "a", old), ("+++", "b", new)] {
                let name = version.map_or("/dev/null".into(), |_| format!("{side}{}", escape(&change.path)));
                // A tab tells `patch` where a name with spaces ends.
                writeln!(out, "{BOLD}{mark} {name}{BOLD:#}{}", if name.contains(' ') { "\t" } else { "" })?;
            }
        }
        writeln!(out, "{CYAN}{}{CYAN:#}", similar::udiff::UnifiedHunkHeader::new(hunk))?;
        for line in hunk.iter().flat_map(|op| op.iter_changes(&old_lines, &new_lines)) {
            write_line(out, line.tag(), line.value(), for_terminal)?;
        }
    }
    Ok(())
}

fn write_line(out: &mut impl Write, tag: ChangeTag, line: &[u8], for_terminal: bool) -> Result<()> {
    let (sign, style) = match tag {
        ChangeTag::Equal => (' ', Style::new()),
        ChangeTag::Delete => ('-', RED),
        ChangeTag::Insert => ('+', GREEN),
    };
    let (body, end) = match line {
        [body @ .., b'\r', b'\n'] if !for_terminal => (body, "\r\n"),
        [body @ .., b'\n'] => (body, "\n"),
        body => (body, "\n\\ No newline at end of file\n"),
    };
    Ok(write!(out, "{style}{sign}{}{style:#}{end}", escape_line(body))?)
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

/// The content, or why it is not fit to show.
fn text(version: Option<&Version>) -> Result<Vec<u8>, String> {
    let Some(version) = version else { return Ok(Vec::new()) };
    let mut bytes = Vec::new();
    let file = version.open().map_err(|error| error.to_string())?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    match bytes {
        _ if bytes.contains(&0) => Err("a binary file".into()),
        _ if bytes.len() as u64 > MAX_BYTES => Err("too large".into()),
        text => Ok(text),
    }
}
