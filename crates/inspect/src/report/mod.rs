//! One page of HTML that says what happened in a run, to someone who has neither cordon nor the recording.
//!
//! Text from the box is escaped twice: here, so that it shows what it is, and by the template, so that it stays text.
//! The page's policy lets it load nothing, and run no script but its own. Each part has a bound on its size.

mod changes;
mod chart;
mod diagram;
mod findings;
mod source;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_changes::{Risks, escape, escape_line};
use cordon_guard::{Alarm, Variant};
use cordon_symbols::Frame;
use sha2::{Digest, Sha256};

use self::changes::Changes;
use self::diagram::Diagram;
use self::findings::Finding;
pub(crate) use self::source::is_source_code;
use self::source::{Excerpt, Sources};
use crate::causes::{Question, Trace};
use crate::history::{Connection, Deed, NodeId, Side};
use crate::survey::Survey;
use crate::words::{command, count, seconds, shorten};
use crate::{Case, Files, History, Result};

const SCRIPT: &str = include_str!("../../templates/report.js");
const STYLE: &str = include_str!("../../templates/report.css");

const MOST_ALARMS: usize = 20;
const MOST_FRAMES: usize = 32;
const MOST_CONNECTIONS: usize = 500;
/// The graph explains this many alarms or, without one, files.
const MOST_EXPLAINED: usize = 3;
const LONGEST_TEXT: usize = 2000;
/// The end of the year 9999, in microseconds.
const LATEST_DATE: u64 = 253_402_300_799_000_000;

/// What a page is made from, besides its recording.
pub struct Brief<'a> {
    /// What to call the recording.
    pub name: &'a str,
    pub alarms: &'a [Alarm],
    pub risks: &'a Risks,
    /// The only folders of the host from which source code is quoted.
    pub source_folders: &'a [PathBuf],
}

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    name: String,
    alarms: Vec<Charge>,
    run: Option<Run>,
    /// The host's files that the page quotes, of which its sender should know.
    pub quoted: Vec<PathBuf>,
}

/// All that comes from the recording.
struct Run {
    findings: Vec<Finding>,
    /// The last way into the box among the causes of the alarm or the findings.
    entrance: Option<String>,
    facts: Vec<(&'static str, String)>,
    /// What the reader should know before trusting the rest.
    caveats: Vec<String>,
    chart: String,
    /// A machine has none to show.
    has_causes: bool,
    diagram: Option<Diagram>,
    changes: Changes,
    connections: Vec<[String; 7]>,
    more_connections: usize,
}

/// An alarm, ready to show.
struct Charge {
    summary: String,
    origin: String,
    /// The instruction, and where in the run.
    culprit: Option<String>,
    stacks: Vec<Stack>,
    /// Headed lists of a label and a text.
    exhibits: Vec<(&'static str, Vec<(String, String)>)>,
}

struct Stack {
    title: String,
    frames: Vec<String>,
    excerpt: Option<Excerpt>,
}

impl Page {
    pub fn new(case: Case, brief: &Brief) -> Result<Self> {
        if case.is_of_machine()? {
            let run = Run::new(case, &History::of(case)?, &Files::at(case, None)?, brief)?;
            return Ok(Self { run: Some(run), ..Self::without_recording(brief) });
        }
        let survey = Survey::in_detail(case, u64::MAX)?;
        let run = Some(Run::new(case, &survey.history, &Files::found_by(case, &survey)?, brief)?);
        Ok(Self { run, ..Self::of_alarms(brief, Sources::new(Some((case, &survey.tree)), brief.source_folders)) })
    }

    /// For a run that was guarded and not recorded.
    pub fn without_recording(brief: &Brief) -> Self {
        Self::of_alarms(brief, Sources::new(None, brief.source_folders))
    }

    fn of_alarms(brief: &Brief, mut sources: Sources) -> Self {
        let alarms = brief.alarms.iter().take(MOST_ALARMS).map(|alarm| Charge::new(alarm, &mut sources)).collect();
        Self { name: escape(brief.name).to_string(), alarms, run: None, quoted: sources.quoted }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        Template::write_into(self, out)
    }

    fn findings(&self) -> &[Finding] {
        self.run.as_ref().map_or(&[], |run| &run.findings)
    }

    fn script_hash(&self) -> String {
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    }
}

impl Run {
    fn new(case: Case, history: &History, files: &Files, brief: &Brief) -> Result<Self> {
        let findings = findings::of(history, files, brief.risks);
        let changes = Changes::new(case, files, &findings)?;
        let alarmed = history.entries.iter().filter(|entry| matches!(entry.deed, Deed::Alarm { .. }));
        let mut roots = Vec::from_iter(alarmed.map(|entry| entry.by).take(MOST_EXPLAINED));
        if roots.is_empty() {
            roots = findings::subjects(history, files, &findings, MOST_EXPLAINED);
        }
        let trace = Trace::from_roots(history, roots, Question::default());
        let mut connections = Vec::from_iter(history.connections());
        connections.sort_by_key(|(id, _)| (!trace.links.contains_key(id), !history[*id].is_edge_of_box()));
        let is_notable = !brief.alarms.is_empty() || !findings.is_empty();
        Ok(Self {
            findings,
            entrance: trace.edges_of_box().first().filter(|_| is_notable).map(|edge| history.describe(*edge)),
            facts: facts(history, files.items.len(), &connections),
            caveats: caveats(history).into_iter().chain(changes.trouble.clone()).collect(),
            chart: chart::data(history, &trace),
            has_causes: !history.is_of_machine,
            diagram: Diagram::of(&trace),
            changes,
            more_connections: connections.len().saturating_sub(MOST_CONNECTIONS),
            connections: connections.iter().take(MOST_CONNECTIONS).map(|(_, it)| connection_row(history, it)).collect(),
        })
    }
}

impl Charge {
    fn new(alarm: &Alarm, sources: &mut Sources) -> Self {
        let (culprit, object) = (alarm.culprit.as_ref(), alarm.object.as_ref());
        let stacks = [
            culprit.map(|it| ("Called from".into(), &it.stack)),
            object.map(|it| (format!("The object, of {}, was allocated at", count(it.size, "byte")), &it.allocated_at)),
            object.map(|it| ("It was freed at".into(), &it.freed_at)),
        ];
        let variants = alarm.variants.iter().enumerate().take(MOST_FRAMES);
        let stacks = stacks
            .into_iter()
            .flatten()
            .chain(variants.clone().map(|(at, it)| (plain(&it.heading(at, alarm)), &it.stack)));
        let stack = |(title, frames): (String, &Vec<Frame>)| {
            let frames = &frames[..frames.len().min(MOST_FRAMES)];
            let excerpt = frames.iter().find_map(|frame| sources.excerpt(frame));
            Stack { title, frames: frames.iter().map(|frame| plain(&frame.to_string())).collect(), excerpt }
        };
        let inputs = culprit.iter().flat_map(|it| &it.inputs).take(MOST_FRAMES);
        let inputs =
            inputs.map(|it| (plain(&format!("event {}, {} from {}", it.event, it.call, it.from)), plain(&it.text)));
        let withheld = alarm.withheld.iter().take(MOST_FRAMES).map(|it| (plain(&it.to), plain(&it.text)));
        let of_variants = |text: fn(&Variant) -> Option<String>| {
            variants.clone().filter_map(|(at, it)| Some((format!("variant {}", at + 1), plain(&text(it)?)))).collect()
        };
        let exhibits = [
            ("What each variant asked for", of_variants(Variant::call_text)),
            (
                "The bytes that differ",
                of_variants(|it| (!it.bytes.is_empty()).then(|| it.bytes.escape_ascii().to_string())),
            ),
            ("What it had just read", inputs.collect()),
            ("Output that was held back", Vec::from_iter(withheld)),
        ];
        Self {
            summary: plain(&alarm.summary),
            origin: plain(&format!(
                "The {} scanner raised it in process {}, {}",
                alarm.scanner, alarm.pid, alarm.program
            )),
            culprit: culprit.map(|it| {
                let event = it.event.map(|event| format!(", before event {event}")).unwrap_or_default();
                plain(&format!("{}  (at {:#x}{event})", it.instruction, it.address))
            }),
            stacks: stacks.filter(|(_, frames)| !frames.is_empty()).map(stack).collect(),
            exhibits: exhibits.into_iter().filter(|(_, rows)| !rows.is_empty()).collect(),
        }
    }
}

fn plain(text: &str) -> String {
    line(text.as_bytes())
}

fn line(bytes: &[u8]) -> String {
    shorten(escape_line(&bytes[..bytes.len().min(4 * LONGEST_TEXT)]).to_string(), LONGEST_TEXT)
}

fn facts(history: &History, changes: usize, connections: &[(NodeId, &Connection)]) -> Vec<(&'static str, String)> {
    let started = UNIX_EPOCH + Duration::from_micros(history.started.min(LATEST_DATE));
    let processes = history.programs().filter(|(id, program)| program.process == *id).count();
    let outside = connections.iter().filter(|(id, _)| history[*id].is_edge_of_box()).count();
    vec![
        ("Command", command(&history.command)),
        ("Started", humantime::format_rfc3339_seconds(started).to_string()),
        ("Lasted", format!("{} s, {}", seconds(history.end.time), count(history.end.event, "event"))),
        if history.is_of_machine { ("Kind", "a machine".into()) } else { ("Processes", processes.to_string()) },
        ("Changes", changes.to_string()),
        ("Connections", format!("{}, of which {outside} crossed the edge of the box", connections.len())),
        ("Head", history.head.clone()),
    ]
}

fn caveats(history: &History) -> Vec<String> {
    let ending = match history.seal.as_deref() {
        None => Some("The recording is unsealed: its run was still going on, or was cut short.".into()),
        Some("") => None,
        Some(why) => Some(format!("cordon stopped the run: {}.", plain(why))),
    };
    let forgeable = "Common calls were logged inside the program, where a hostile one can forge its own. A run with --strict rules that out.";
    let unsynced = "Files are as they stood on the guest's disk, without what it had yet to write there.";
    let others = [(history.has_agent, forgeable), (history.is_of_machine && ending.is_some(), unsynced)];
    ending.into_iter().chain(others.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into())).collect()
}

fn connection_row(history: &History, connection: &Connection) -> [String; 7] {
    let side = |side: Side| {
        let program = connection.programs[side as usize].map(|it| shorten(history.describe(it), 40));
        format!("{}\n{}", connection.address(side), program.as_deref().unwrap_or("outside the box"))
    };
    [
        connection.opened.event.to_string(),
        seconds(connection.opened.time),
        connection.protocol.name().into(),
        side(Side::Client),
        side(Side::Server),
        connection.bytes_from(Side::Client).to_string(),
        connection.bytes_from(Side::Server).to_string(),
    ]
}
