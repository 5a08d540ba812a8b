//! Alarms as a person reads them. Every text in an alarm comes from the box, and is escaped here.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use anstyle::{AnsiColor, Style};
use cordon_alarm::{Alarm, Culprit, Damage, Difference, MachineFacts, Presence, Process, Variant};
use cordon_base::escape_line;
use cordon_runtime::alarms::whose;
use cordon_symbols::Frame;

const LOUD: Style = AnsiColor::Red.on_default().bold();
const HEADING: Style = Style::new().bold();

/// How much of each list and text is shown. `--json` has it all.
const MOST_LINES: usize = 16;
const LONGEST_TEXT: usize = 200;

fn plain(text: &str) -> String {
    escape_line(text.as_bytes()).to_string()
}

pub fn print(out: &mut dyn Write, heading: &str, alarm: &Alarm) -> io::Result<()> {
    let time = UNIX_EPOCH + Duration::from_micros(alarm.time.min(1 << 57));
    writeln!(out, "{LOUD}{heading}: {}{LOUD:#}", plain(&alarm.summary))?;
    writeln!(
        out,
        "  found by the {} scanner{} at {}",
        plain(&alarm.scanner),
        whose(alarm),
        humantime::format_rfc3339_seconds(time)
    )?;
    if let Some(name) = alarm.recording.as_deref().map(plain) {
        writeln!(out, "  in the recording {name}: see `cordon timeline {name}`")?;
    }
    if let Some(name) = &alarm.kept_as {
        writeln!(out, "  the files that the restart rolled back are kept as box \"{}\"", plain(name))?;
    }
    match &alarm.culprit {
        Some(culprit) => print_culprit(out, culprit, alarm.machine.as_ref())?,
        None if alarm.damage.is_some() && alarm.recording.is_none() => {
            writeln!(out, "  with --record, the report would name the guilty instruction")?;
        }
        None => {}
    }
    let is_bad_free = alarm.object.as_ref().is_some_and(|object| !object.freed_at.is_empty());
    if let Some(object) = &alarm.object {
        let heading = format!("The object, of {} bytes at {:#x}, was allocated by", object.size, object.address);
        section(out, &heading, object.allocated_at.iter().map(frame))?;
        section(out, "It was wrongly freed by", object.freed_at.iter().map(frame))?;
    }
    if let Some(damage) = alarm.damage.as_ref().filter(|_| !is_bad_free) {
        section(out, "Memory, with what should have been there", dump(damage))?;
    }
    print_variants(out, alarm)?;
    let withheld = alarm.withheld.iter().map(|piece| match &*piece.text {
        "" => format!("to {}: no data, but a connection's opening or close", plain(&piece.to)),
        text => format!("to {}: {}", plain(&piece.to), quote(text)),
    });
    section(out, "Output withheld", withheld)?;
    let heading = "Processes and open files (+ new, - gone, since an earlier clean audit)";
    let (accused, others): (Vec<_>, Vec<_>) = alarm.processes.iter().partition(|it| it.pid == alarm.pid);
    let lines = accused
        .into_iter()
        .flat_map(|it| process(it, true))
        .chain(others.into_iter().flat_map(|it| process(it, false)));
    section(out, heading, lines)?;
    let missing = alarm.missing.iter().map(|why| format!("missing: {}", plain(why)));
    let heading = match alarm.machine {
        Some(_) => "Evidence (`vol -s FOLDER -f DUMP linux.pslist` opens a dump)",
        None => "Evidence (`gdb program CORE` opens a core)",
    };
    section(out, heading, alarm.evidence.iter().map(|path| plain(path)).chain(missing))
}

fn print_culprit(out: &mut dyn Write, culprit: &Culprit, machine: Option<&MachineFacts>) -> io::Result<()> {
    let process = machine.and_then(|it| it.culprit_program.as_ref().zip(it.culprit_pid));
    let process = process.map(|(program, pid)| format!(" in {}, pid {pid}", plain(program))).unwrap_or_default();
    let event = culprit.event.map(|event| format!(", by event {event}")).unwrap_or_default();
    let stack = culprit.stack.iter().enumerate().map(|(depth, it)| format!("#{depth} {}", frame(it)));
    section(
        out,
        &format!("Culprit: `{}` at {:#x}{process}{event}", plain(&culprit.instruction), culprit.address),
        stack,
    )?;
    let inputs = culprit
        .inputs
        .iter()
        .map(|it| format!("event {}, {} from {}: {}", it.event, plain(&it.call), plain(&it.from), quote(&it.text)));
    section(out, "What it had read last", inputs)
}

fn print_variants(out: &mut dyn Write, alarm: &Alarm) -> io::Result<()> {
    for (index, variant) in alarm.variants.iter().enumerate() {
        let call = variant.call_text().map(|call| plain(&call));
        let twin = alarm.variants[..index].iter().position(|it| it.stack == variant.stack && !it.stack.is_empty());
        let stack = match twin {
            Some(twin) => vec![format!("with the same stack as variant {}", twin + 1)],
            None => variant.stack.iter().enumerate().map(|(depth, it)| format!("#{depth} {}", frame(it))).collect(),
        };
        section(out, &plain(&variant.heading(index, alarm)), call.into_iter().chain(stack).take(MOST_LINES))?;
    }
    if let Some(difference) = &alarm.difference {
        let heading =
            format!("The argument \"{}\" differs from byte {}", plain(&difference.argument), difference.offset);
        let differing = alarm.variants.iter().enumerate().filter(|(_, variant)| !variant.bytes.is_empty());
        section(out, &heading, differing.flat_map(|(index, variant)| versions(index, variant, difference, alarm)))?;
    }
    alarm.doubt().map_or(Ok(()), |doubt| writeln!(out, "\n{doubt}"))
}

/// A variant's bytes, with those marked that another does not share.
fn versions(index: usize, variant: &Variant, difference: &Difference, alarm: &Alarm) -> Vec<String> {
    let differs = |at: usize| alarm.variants.iter().any(|other| other.bytes.get(at) != variant.bytes.get(at));
    let rows = variant.bytes.chunks(16).enumerate().map(|(row, bytes)| {
        let name = if row == 0 { format!("variant {}", index + 1) } else { String::new() };
        let offset = difference.bytes_from.wrapping_add(16 * row as u64);
        format!("{name:9} {offset:6} {}", hex_row(bytes, |column| differs(16 * row + column)))
    });
    rows.collect()
}

fn hex_row(bytes: &[u8], is_marked: impl Fn(usize) -> bool) -> String {
    let hex = bytes.iter().enumerate().map(|(column, byte)| match is_marked(column) {
        true => format!(" {LOUD}{byte:02x}{LOUD:#}"),
        false => format!(" {byte:02x}"),
    });
    let text = bytes.iter().map(|byte| if (b' '..=b'~').contains(byte) { char::from(*byte) } else { '.' });
    format!("{}{}  {}", String::from_iter(hex), "   ".repeat(16 - bytes.len()), String::from_iter(text))
}

/// A section with no lines is left out.
fn section(out: &mut dyn Write, heading: &str, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut lines = lines.into_iter().peekable();
    if lines.peek().is_some() {
        writeln!(out, "\n{HEADING}{heading}{HEADING:#}")?;
    }
    lines.by_ref().take(MOST_LINES).try_for_each(|line| writeln!(out, "  {line}"))?;
    match lines.count() {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which --json lists"),
    }
}

pub fn frame(frame: &Frame) -> String {
    let module = format!("{}+{:#x}", frame.module, frame.offset);
    plain(&match (&frame.function, &frame.file, frame.line) {
        (Some(function), Some(file), Some(line)) => format!("{function} at {file}:{line}"),
        (Some(function), ..) => format!("{function} in {module}"),
        (None, ..) => module,
    })
}

fn quote(text: &str) -> String {
    let end = text.char_indices().nth(LONGEST_TEXT).map_or(text.len(), |(index, _)| index);
    format!("\"{}\"{}", plain(&text[..end]), if end < text.len() { "..." } else { "" })
}

/// Of other processes than the accused, only the files that changed.
fn process(process: &Process, is_accused: bool) -> impl Iterator<Item = String> {
    let mark = |presence| match presence {
        Presence::New => '+',
        Presence::Unchanged => ' ',
        Presence::Gone => '-',
    };
    let has_changed = move |presence| presence != Presence::Unchanged && process.presence == Presence::Unchanged;
    let files = process.files.iter().filter(move |file| is_accused || has_changed(file.presence));
    let files = files.map(move |file| format!("    {} {} {}", mark(file.presence), file.descriptor, plain(&file.name)));
    [format!("{} {} {}", mark(process.presence), process.pid, quote(&process.argv.join(" ")))].into_iter().chain(files)
}

/// Rows of what was found, each followed by the right bytes beneath the wrong ones.
fn dump(damage: &Damage) -> Vec<String> {
    let mut lines = Vec::new();
    for (row, found) in damage.found.chunks(16).enumerate() {
        let start = damage.found_at.wrapping_add(16 * row as u64);
        let right = |column: usize| {
            let index = start.wrapping_add(column as u64).wrapping_sub(damage.address);
            damage.expected.get(index as usize).filter(|byte| **byte != found[column])
        };
        let columns = 0..found.len();
        lines.push(format!("{start:012x} {}", hex_row(found, |column| right(column).is_some())));
        let beneath =
            String::from_iter(columns.map(|at| right(at).map_or("   ".into(), |byte| format!(" {byte:02x}"))));
        lines.extend((!beneath.trim().is_empty()).then(|| format!("{:>12} {}", "should be", beneath.trim_end())));
    }
    lines
}
