//! Changes in full: each file as a unified diff under the line that a summary gives it, and a registry as a `.reg` file.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use cordon_base::{escape, escape_line};
use cordon_changes::{Change, Risks};
use similar::{Algorithm, ChangeTag};

use super::entry::Entry;
use super::registry;
use super::summary::{self, GREEN, RED};
use crate::failure::say;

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
            return Ok(out.write_all(&export.utf16())?);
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

/// The box's own edit, whatever the host has done since. Away from a terminal it is exact, so that it applies.
fn write_file(out: &mut impl Write, change: &Change, risks: &Risks, for_terminal: bool) -> Result<()> {
    write_heading(out, change, risks, for_terminal)?;
    if change.same_content && change.conflict.is_none() {
        return Ok(());
    }
    match (change.base_text(), change.own_text()) {
        (Ok(old), Ok(new)) => {
            let path = change.path.strip_prefix("/").unwrap_or(&change.path);
            write_hunks(out, path, [old.as_deref(), new.as_deref()], for_terminal)
        }
        (_, Err(why)) | (Err(why), _) => Ok(writeln!(out, "#     not shown: {why}")?),
    }
}

/// Writes the line that a summary gives `change`, and its warnings.
pub fn write_heading(out: &mut impl Write, change: &Change, risks: &Risks, for_terminal: bool) -> Result<()> {
    write_comment(out, for_terminal, |text| summary::write_folded(text, Entry::File(change), &[], risks))
}

/// Writes the lines that `fill` gives as comments, or `patch` would take their signs for part of the hunk before.
pub fn write_comment(
    out: &mut impl Write,
    for_terminal: bool,
    fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> Result<()> {
    let mut text = Vec::new();
    fill(&mut text)?;
    if !for_terminal {
        text = anstream::adapter::strip_bytes(&text).into_vec();
    }
    Ok(lines(&text).into_iter().try_for_each(|line| out.write_all(&[b"# ", line].concat()))?)
}

/// Writes a unified diff between two texts of the file at the relative `path`, if they differ. `None` is no file.
pub fn write_hunks(
    out: &mut impl Write,
    path: &Path,
    [old, new]: [Option<&[u8]>; 2],
    for_terminal: bool,
) -> Result<()> {
    let [old_lines, new_lines] = [old, new].map(|text| lines(text.unwrap_or_default()));
    let deadline = Some(Instant::now() + MAX_EFFORT);
    let diff = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);
    let [bold, cyan] = [BOLD, CYAN].map(|style| if for_terminal { style } else { Style::new() });
    for (number, hunk) in similar::group_diff_ops(diff, 3).iter().enumerate() {
        if number == 0 {
            for (mark, side, text) in [("---", "a", old), ("+++", "b", new)] {
                let name = text.map_or("/dev/null".into(), |_| file_name(side, path));
                // A tab ends a name that has a space.
                let end = if name.contains(' ') && !name.starts_with('"') { "\t" } else { "" };
                writeln!(out, "{bold}{mark} {name}{end}{bold:#}")?;
            }
        }
        writeln!(out, "{cyan}{}{cyan:#}", similar::udiff::UnifiedHunkHeader::new(hunk))?;
        for line in hunk.iter().flat_map(|op| op.iter_changes(&old_lines, &new_lines)) {
            write_line(out, line.tag(), line.value(), for_terminal)?;
        }
    }
    Ok(())
}

/// As `patch` and git read it: in C's quotes if it needs any escape.
pub fn file_name(side: &str, path: &Path) -> String {
    let shown = escape(path).to_string();
    if path.as_os_str() == &*shown && !shown.contains('"') {
        return format!("{side}/{shown}");
    }
    let quote = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{side}/{}\"", String::from_iter(path.as_os_str().as_encoded_bytes().iter().map(quote)))
}

fn write_line(out: &mut impl Write, tag: ChangeTag, line: &[u8], for_terminal: bool) -> Result<()> {
    let (sign, style) = match tag {
        ChangeTag::Equal => (b' ', Style::new()),
        ChangeTag::Delete => (b'-', RED),
        ChangeTag::Insert => (b'+', GREEN),
    };
    let (body, end) = line.strip_suffix(b"\n").map_or((line, "\n\\ No newline at end of file\n"), |body| (body, "\n"));
    if for_terminal {
        write!(out, "{style}{}{}{style:#}{end}", char::from(sign), escape_line(body))?;
    } else {
        out.write_all(&[&[sign], body, end.as_bytes()].concat())?;
    }
    Ok(())
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}
