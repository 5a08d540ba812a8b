//! The process tree, with what each process did beneath it.

use std::collections::HashMap;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Kind, Timeline};
use crate::history::{Entry, Moment, NodeId, Operation};
use crate::tree_drawing::TreeDrawing;
use crate::words::{describe, describe_entry, seconds};

const DIM: Style = Style::new().dimmed();

enum Line<'a> {
    /// By its first program.
    Process(NodeId),
    Entry(&'a Entry),
}

/// The text has colours, for `out` to strip if it must. Its times are in seconds, unless they are `by_clock`.
pub fn write_tree(timeline: &Timeline, by_clock: bool, out: &mut impl Write) -> io::Result<()> {
    let history = timeline.history;
    // A process is headed by its first exec, if that came at once.
    let is_heading =
        |entry: &Entry| matches!(entry.operation, Operation::Exec) && history.program(entry.by).process == entry.by;
    let execs = history.entries.iter().filter(|entry| is_heading(entry));
    let headings: HashMap<NodeId, Moment> = execs.map(|entry| (entry.by, entry.at)).collect();
    let moment = |line: &Line| match line {
        Line::Process(first) => headings.get(first).copied().unwrap_or(history.program(*first).began),
        Line::Entry(entry) => entry.at,
    };

    let mut beneath: HashMap<Option<NodeId>, Vec<Line>> = HashMap::new();
    for entry in &timeline.entries {
        let own = history.program(entry.by).process;
        let (mut process, mut is_new) = (Some(own), !beneath.contains_key(&Some(own)));
        let is_dull = is_heading(entry) || matches!(entry.operation, Operation::Exit(0)) && !timeline.is_by_kind;
        beneath.entry(process).or_default().extend((!is_dull).then_some(Line::Entry(entry)));
        while let Some(child) = process.filter(|_| is_new) {
            process = history.program(child).parent.map(|parent| history.program(parent).process);
            is_new = !beneath.contains_key(&process);
            beneath.entry(process).or_default().push(Line::Process(child));
        }
    }
    let mut take = |process| {
        let mut lines = beneath.remove(&process).unwrap_or_default();
        lines.sort_by_key(moment);
        lines
    };

    let spell =
        |time| if by_clock { humantime::format_rfc3339_millis(history.clock(time)).to_string() } else { seconds(time) };
    let (events, times) = (history.end.event.to_string().len().max(5), spell(history.end.time).len().max(7));
    writeln!(out, "{DIM}{:>events$}  {:>times$}{DIM:#}", "EVENT", if by_clock { "TIME" } else { "SECONDS" })?;
    let mut drawing = TreeDrawing::new(take(None));
    while let Some((lines, line)) = drawing.next() {
        let (style, text) = match line {
            Line::Process(first) => {
                drawing.descend(take(Some(first)));
                (Style::new().bold(), describe(history, first))
            }
            Line::Entry(entry) => (style(Kind::of(&entry.operation)), describe_entry(history, entry)),
        };
        let Moment { event, time } = moment(&line);
        writeln!(out, "{DIM}{event:>events$}  {:>times$}  {lines}{DIM:#}{style}{text}{style:#}", spell(time))?;
    }
    Ok(())
}

fn style(kind: Kind) -> Style {
    match kind {
        Kind::Exec => Style::new().bold(),
        Kind::Exit | Kind::Signal | Kind::Output => Style::new(),
        Kind::Console | Kind::Segment | Kind::Read => DIM,
        Kind::Write => AnsiColor::Green.on_default(),
        Kind::Rename | Kind::Chmod => AnsiColor::Yellow.on_default(),
        Kind::Delete | Kind::Refused => AnsiColor::Red.on_default(),
        Kind::Connect | Kind::Accept => AnsiColor::Cyan.on_default(),
        Kind::Witness => AnsiColor::Red.on_default().bold(),
        Kind::Alarm => AnsiColor::Red.on_default().bold().invert(),
    }
}
