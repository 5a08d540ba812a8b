//! One page of HTML that says what happened in a run, to someone who has neither cordon nor the recording.
//!
//! Text from the box is escaped twice: here, so that it shows what it is, and by the template, so that it stays text.
//! The page's policy lets it load nothing, and run no script but its own. Each part has a bound on its size.

mod changes;
mod chart;
mod diagram;
mod findings;
mod mask;
mod source;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_alarm::{Alarm, Culprit, Input, Variant};
use cordon_base::{Result, escape, escape_line};
use cordon_changes::Places;
use cordon_symbols::Frame;
use sha2::{Digest, Sha256};

use self::changes::{Changes, Chosen};
use self::diagram::Diagram;
use self::mask::{Mask, Secrets};
pub(crate) use self::source::is_source_code;
use self::source::{Excerpt, Sources};
use crate::causes::{Question, Trace};
use crate::history::{Connection, Deed, NodeId, Side};
use crate::survey::{Passage, Survey};
use crate::words::{command, count, seconds, shorten};
use crate::{Case, Files, History};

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
    pub places: &'a Places,
    /// The only folders of the host from which source code is quoted.
    pub source_folders: &'a [PathBuf],
    /// What the reader should know that the recording does not say, such as that other runs had alarms.
    pub remarks: &'a [String],
    pub shows_secrets: bool,
}

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    name: String,
    alarms: Vec<Charge>,
    remarks: Vec<String>,
    /// As [`History::is_watched`].
    is_watched: Option<bool>,
    is_masked: bool,
    run: Option<Run>,
    /// The host's files that the page quotes, of which its sender should know.
    pub quoted: Vec<PathBuf>,
}

/// All that comes from the recording.
struct Run {
    /// Each path, with the reason.
    findings: Vec<(String, String)>,
    entrance: Option<(String, String)>,
    facts: Vec<(&'static str, String)>,
    /// What the reader should know before trusting the rest.
    caveats: Vec<String>,
    chart: String,
    /// A machine has none to show.
    has_causes: bool,
    diagram: Option<Diagram>,
    changes: Changes,
    connections: Vec<[String; 8]>,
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
        let mut secrets = brief.secrets();
        let (mut history, files, tree, passages) = if case.is_of_machine()? {
            (History::of(case)?, Files::at(case, None)?, None, Vec::new())
        } else {
            let survey = Survey::in_detail(case, u64::MAX)?;
            survey.variables.iter().for_each(|variable| secrets.learn_variable(variable));
            let files = Files::found_by(case, &survey)?;
            (survey.history, files, Some(survey.tree), survey.passages)
        };
        let findings = findings::of(&history, &files, brief.places);
        let chosen = Chosen::new(case, &files, &findings)?;
        let alarmed = history.entries.iter().filter(|entry| matches!(entry.deed, Deed::Alarm { .. }));
        let mut roots = Vec::from_iter(alarmed.map(|entry| entry.by).take(MOST_EXPLAINED));
        if roots.is_empty() {
            roots = findings::subjects(&history, &files, &findings, MOST_EXPLAINED);
        }

        secrets.learn_commands(&history);
        chosen.teach(&mut secrets);
        let mask = secrets.into_mask(!brief.shows_secrets);
        mask.history(&mut history);

        // Whatever came after the guilty instruction is no cause of it.
        let culprit = brief.alarms.first().and_then(|alarm| alarm.culprit.as_ref());
        let trace =
            Trace::from_roots(&history, roots, Question { at: culprit.and_then(|it| it.event), ..Question::default() });
        let is_notable = !brief.alarms.is_empty() || !findings.is_empty();
        let run = Run {
            findings: findings.into_iter().map(|it| (escape(&mask.path(&it.path)).to_string(), it.reason)).collect(),
            entrance: entrance(&trace, culprit, &passages).filter(|_| is_notable),
            ..Run::new(&history, &trace, files.items.len(), chosen.show(&mask))
        };
        let sources = Sources::new(tree.as_ref().map(|tree| (case, tree)), brief.source_folders);
        Ok(Self { run: Some(run), is_watched: history.is_watched, ..Self::of_alarms(brief, sources, &mask) })
    }

    /// For a run that was guarded and not recorded.
    pub fn without_recording(brief: &Brief) -> Self {
        Self::of_alarms(
            brief,
            Sources::new(None, brief.source_folders),
            &brief.secrets().into_mask(!brief.shows_secrets),
        )
    }

    fn of_alarms(brief: &Brief, mut sources: Sources, mask: &Mask) -> Self {
        let alarms = brief.alarms.iter().take(MOST_ALARMS);
        Self {
            name: escape(brief.name).to_string(),
            alarms: alarms.map(|alarm| Charge::new(&mask.alarm(alarm.clone()), &mut sources, mask)).collect(),
            remarks: brief.remarks.iter().map(|remark| line(&mask.bytes(remark.as_bytes()))).collect(),
            is_watched: None,
            is_masked: mask.is_on(),
            run: None,
            quoted: sources.quoted,
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        Template::write_into(self, out)
    }

    fn findings(&self) -> &[(String, String)] {
        self.run.as_ref().map_or(&[], |run| &run.findings)
    }

    /// The verdict's class in the style sheet. Only a run that was watched, and has nothing to remark on, is calm.
    fn tone(&self) -> &'static str {
        match self.is_watched {
            _ if !self.alarms.is_empty() => "alarm",
            Some(true) if self.findings().is_empty() && self.remarks.is_empty() => "calm",
            _ => "wary",
        }
    }

    fn verdict(&self) -> String {
        let (verdict, link) = match self.is_watched {
            Some(true) => ("No alarm was raised in this run", "but"),
            Some(false) => ("This run was not guarded", "and"),
            None => ("The recording does not say whether this run was guarded", "and"),
        };
        if self.findings().is_empty() { verdict.into() } else { format!("{verdict}, {link} some changes need a look") }
    }

    fn script_hash(&self) -> String {
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    }
}

impl Brief<'_> {
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            secrets.learn_variable([name, value].join("=".as_ref()).as_encoded_bytes());
        }
        for alarm in self.alarms {
            let inputs = alarm.culprit.iter().flat_map(|culprit| &culprit.inputs).map(|input| &input.text);
            let texts = inputs.chain(alarm.withheld.iter().map(|piece| &piece.text));
            texts.for_each(|text| secrets.learn(&mask::unescape(text.as_bytes())));
        }
        secrets
    }
}

/// The way into the box that the verdict names, after the words that say how much it is to blame.
fn entrance(trace: &Trace, culprit: Option<&Culprit>, passages: &[Passage]) -> Option<(String, String)> {
    let history = trace.history;
    let read_at = |input: &Input| passages.get(passages.binary_search_by_key(&input.event, |it| it.at.event).ok()?);
    let read = culprit.into_iter().flat_map(|it| &it.inputs).filter_map(read_at).map(|passage| passage.connection);
    if let Some(connection) = read.rev().find(|node| history[*node].is_edge_of_box()) {
        return Some(("The culprit's last input from outside the box".into(), history.describe(connection)));
    }
    let edges = trace.edges_of_box();
    let lead = match edges.len() {
        1 => "Its one possible cause from outside the box".into(),
        many => format!("Any of {many} causes from outside the box may be to blame. The latest"),
    };
    Some((lead, history.describe(*edges.first()?)))
}

impl Run {
    fn new(history: &History, trace: &Trace, changed: usize, changes: Changes) -> Self {
        let mut connections = Vec::from_iter(history.connections());
        connections.sort_by_key(|(id, _)| (!trace.links.contains_key(id), !history[*id].is_edge_of_box()));
        Self {
            findings: Vec::new(),
            entrance: None,
            facts: facts(history, changed, &connections),
            caveats: caveats(history).into_iter().chain(changes.trouble.clone()).collect(),
            chart: chart::data(history, trace),
            has_causes: !history.is_of_machine,
            diagram: Diagram::of(trace),
            changes,
            more_connections: connections.len().saturating_sub(MOST_CONNECTIONS),
            connections: connections.iter().take(MOST_CONNECTIONS).map(|(_, it)| connection_row(history, it)).collect(),
        }
    }
}

impl Charge {
    fn new(alarm: &Alarm, sources: &mut Sources, mask: &Mask) -> Self {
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
            let excerpt = frames.iter().find_map(|frame| sources.excerpt(frame, mask));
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
    let others = [
        (history.has_agent, forgeable),
        (history.may_overstate_sent(), crate::MAY_OVERSTATE_SENT),
        (history.is_of_machine && ending.is_some(), unsynced),
    ];
    ending.into_iter().chain(others.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into())).collect()
}

fn connection_row(history: &History, connection: &Connection) -> [String; 8] {
    let side = |side: Side| {
        let program = connection.programs[side as usize].map(|it| shorten(history.describe(it), 40));
        format!("{}\n{}", connection.party(side), program.as_deref().unwrap_or("outside the box"))
    };
    [
        connection.opened.event.to_string(),
        seconds(connection.opened.time),
        connection.protocol.name().into(),
        side(Side::Client),
        side(Side::Server),
        connection.bytes_from(Side::Client).to_string(),
        connection.bytes_from(Side::Server).to_string(),
        connection.withheld.to_string(),
    ]
}
