//! `cordon report`.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use cordon_alarm::Alarm;
use cordon_base::{Diagnostic, ErrorKind, OrLog};
use cordon_inspect::witnesses::{self, Statement};
use cordon_log::{RecordingName, Scratch};
use cordon_replayer::needs_culprit;
use cordon_replayer::other_runs::runs_at;
use cordon_runtime::alarms::{self, AlarmStore};
use cordon_store::{Home, State, StoredBox};
use serde::Serialize;

use super::summary::Account;
use super::text;
use crate::investigate::PageFlags;
use crate::recordings::{Found, LimitFlags, catalog, find_in_catalog};

/// How long the log of a frozen box may take to reach the disk.
const FLUSH: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Args {
    /// A box, a recording as BOX.N, or an exported file with a / in its name
    #[arg(value_name = "NAME|REC")]
    subject: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    page: PageFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub alarms: Vec<Alarm>,
    /// What the guard noted, such as programs that it could not cover.
    pub notes: Vec<String>,
    /// Whether any of the runs is known to have had a guard or variants.
    pub guarded: bool,
}

#[derive(Serialize)]
struct Witnessed {
    #[serde(flatten)]
    report: Report,
    contradicted: bool,
    witnesses: Vec<serde_json::Value>,
    summary: serde_json::Value,
}

pub fn execute(home: &Home, args: &Args) -> Result<()> {
    let mut report = gather(home, &args.subject, args.limits)?;
    if let Some(written) = args.page.write(home, &args.subject, &report.alarms, &report.notes, args.limits) {
        return written;
    }
    let statement = statement(home, &args.subject, args.limits).unwrap_or_else(|error| {
        report.notes.push(format!("what its witnesses saw cannot be read: {}", Diagnostic::from_chain(error.as_ref())));
        Statement::default()
    });
    let mut account = Account::of(home, &args.subject, args.limits)?;
    report.notes.append(&mut account.gaps);
    let mut out = anstream::stdout().lock();
    if args.json {
        let witnesses = statement.testimonies.iter().map(witnesses::to_json).collect();
        let whole =
            Witnessed { report, contradicted: statement.is_contradicted(), witnesses, summary: account.to_json() };
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&whole)?)?);
    }
    for (contradicts, heading) in
        [(true, "The witnesses contradict the recording:"), (false, "The witnesses could not confirm:")]
    {
        let lines = statement.lines(contradicts);
        if !lines.is_empty() {
            writeln!(out, "{heading}{}", lines.replace('\n', "\n  "))?;
        }
    }
    account.print(&mut out)?;
    writeln!(out)?;
    let count = report.alarms.len();
    if count == 0 && report.guarded {
        writeln!(out, "No alarm was raised.")?;
    } else if count == 0 {
        writeln!(
            out,
            "Not guarded, as far as is on record: only a run with --guard or --variants can raise an alarm."
        )?;
    }
    for (index, alarm) in report.alarms.iter().enumerate() {
        let heading = if count == 1 { "Alarm".into() } else { format!("Alarm {} of {count}", index + 1) };
        write!(out, "{}", if index == 0 { "" } else { "\n" })?;
        text::print(&mut out, &heading, alarm)?;
    }
    for note in &report.notes {
        writeln!(out, "Note: {}", cordon_base::escape_line(note.as_bytes()))?;
    }
    Ok(())
}

/// What the witnesses said of the recording that `subject` means, which is nothing for a box that has none.
fn statement(home: &Home, subject: &str, limits: LimitFlags) -> Result<Statement> {
    let catalog = catalog(home);
    if subject.contains('/') {
        return Ok(Statement::read(&Found::new(&catalog, subject, limits)?.one()?.recording)?);
    }
    match catalog.find(subject) {
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => Ok(Statement::default()),
        _ => Ok(Statement::read(&catalog.get(&find_in_catalog(&catalog, subject)?))?),
    }
}

/// A box has the most on its alarms. A recording that has outlived its box, or left this machine, has the essentials.
pub fn gather(home: &Home, subject: &str, limits: LimitFlags) -> Result<Report> {
    let recording = RecordingName::parse(subject);
    let name = recording.as_ref().map_or(subject, |recording| &recording.of_box).parse().ok();
    let stored = match name.map(|name| home.open_box(&name)) {
        None | Some(Err(Diagnostic { kind: ErrorKind::NotFound, .. })) => None,
        Some(stored) => Some(stored?),
    };
    if let Some(stored) = stored {
        let (store, mut alarms) = (AlarmStore::of(&stored), Vec::new());
        for directory in store.directories() {
            let alarm = alarms::load(&directory).with_context(|| format!("cannot read the alarm in {directory:?}"))?;
            if recording.is_none() || alarm.recording.as_deref() == Some(subject) {
                alarms.push(complete(alarm, &stored, &directory, limits));
            }
        }
        if recording.is_none() || !alarms.is_empty() {
            let mut report = Report { guarded: !alarms.is_empty(), alarms, notes: Vec::new() };
            if recording.is_none() {
                let runs = stored.layers()?.runs;
                let times = report.alarms.iter().map(|alarm| UNIX_EPOCH + Duration::from_micros(alarm.time));
                let watched = runs_at(&runs, times.chain(store.guarded_runs()?)).len();
                report.guarded |= watched > 0;
                report.notes = store.notes()?;
                if (1..runs.len()).contains(&watched) {
                    report.notes.push(format!(
                        "only {watched} of the box's {} runs are known to have been guarded",
                        runs.len()
                    ));
                }
            }
            return Ok(report);
        }
    }
    let found = Found::new(&catalog(home), subject, limits)?;
    let opened = found.one()?;
    let replayer = opened.replayer(limits)?;
    let mut alarms = replayer.alarms()?;
    for alarm in alarms.iter_mut().filter(|alarm| needs_culprit(alarm)) {
        let scratch = Scratch::new(&catalog(home))?;
        let outcome = replayer.find_culprit(alarm, scratch.path());
        alarm.missing.extend(outcome.err().map(|error| no_culprit(error.into())));
        alarm.evidence.clear();
    }
    let is_watched = opened.recording.read()?.header().watch.is_some_and(|it| it.has_guard || it.has_variants);
    Ok(Report { guarded: is_watched || !alarms.is_empty(), alarms, notes: Vec::new() })
}

/// Finds the culprit, the first time that it is asked for, and gives the evidence whole paths.
fn complete(mut alarm: Alarm, stored: &StoredBox, directory: &Path, limits: LimitFlags) -> Alarm {
    if let Some(name) = alarm.recording.clone().filter(|_| needs_culprit(&alarm)) {
        if stored.state() == State::Suspended {
            let flushed = UNIX_EPOCH + Duration::from_micros(alarm.time) + FLUSH;
            std::thread::sleep(flushed.duration_since(SystemTime::now()).unwrap_or_default().min(FLUSH));
        }
        let found = Found::new(&catalog(stored.home()), &name, limits);
        match found.and_then(|found| Ok(found.one()?.replayer(limits)?.find_culprit(&mut alarm, directory)?)) {
            // If it cannot be saved, it is found again next time.
            Ok(()) => _ = alarms::save(directory, &alarm).or_log("store the culprit"),
            Err(error) => alarm.missing.push(no_culprit(error)),
        }
    }
    let paths = alarm.evidence.iter().map(|name| directory.join(name)).filter(|path| path.exists());
    alarm.evidence = paths.map(|path| path.to_string_lossy().into()).collect();
    alarm
}

fn no_culprit(error: anyhow::Error) -> String {
    format!("the culprit: {}", Diagnostic::from_chain(error.as_ref()).to_string().replace('\n', "; "))
}
