//! One page of HTML that says what happened in a run, to someone who has neither cordon nor the recording.
//!
//! Text from the box is escaped twice: here, so that it shows what it is, and by the template, so that it stays text.
//! The page's policy lets it load nothing, and run no script but its own. Each part has a bound on its size.

mod alarm;
mod changes;
mod chart;
mod diagram;
mod findings;
mod mask;
mod source;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_alarm::{Alarm, Culprit, Input};
use cordon_base::{Result, escape};
use cordon_changes::Places;
use sha2::{Digest, Sha256};

use self::alarm::AlarmView;
use self::changes::{Changes, Chosen};
use self::diagram::Diagram;
use self::mask::{Mask, Secrets};
use self::source::Sources;
use self::text::{line, plain};
use crate::causes::{Question, Trace};
use crate::history::{Connection, NodeId, Operation, Side};
use crate::run_data::RunData;
use crate::witnesses;
use crate::words::{command, count, describe, seconds, shorten};
use crate::{History, Investigation};

const SCRIPT: &str = include_str!("../../templates/report.js");
const STYLE: &str = include_str!("../../templates/report.css");

const MOST_ALARMS: usize = 20;
const MOST_TESTIMONIES: usize = 50;
const MOST_CONNECTIONS: usize = 500;
/// The graph explains this many alarms or, without one, files.
const MOST_EXPLAINED: usize = 3;
/// The end of the year 9999, in microseconds.
const LATEST_DATE: u64 = 253_402_300_799_000_000;

/// What a page is made from, besides its recording.
pub struct PageOptions<'a> {
    /// What to call the recording.
    pub name: &'a str,
    pub alarms: &'a [Alarm],
    pub places: &'a Places,
    /// The only directories of the host from which source code is quoted.
    pub source_directories: &'a [PathBuf],
    /// What the reader should know that the recording does not say, such as that other runs had alarms.
    pub remarks: &'a [String],
    pub shows_secrets: bool,
}

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    name: String,
    alarms: Vec<AlarmView>,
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
    /// What the witnesses say against the recording, and what they could not check.
    contradictions: Vec<String>,
    doubts: Vec<String>,
    entrance: Option<(String, String)>,
    facts: Vec<(&'static str, String)>,
    /// What the reader should know before trusting the rest.
    caveats: Vec<String>,
    chart: String,
    has_causes: bool,
    diagram: Option<Diagram>,
    changes: Changes,
    connections: Vec<[String; 8]>,
    more_connections: usize,
}

impl Page {
    pub fn new(investigation: Investigation, data: RunData, options: &PageOptions) -> Result<Self> {
        let RunData { mut history, files, workload, has_causes, caveat, tree, variables, connections_used } = data;
        let mut secrets = options.secrets();
        for variable in &variables {
            secrets.learn_variable(variable);
        }
        let findings = findings::of(&history, &files, options.places);
        let chosen = Chosen::new(investigation, &files, &findings)?;
        let alarmed = history.entries.iter().filter(|entry| matches!(entry.operation, Operation::Alarm { .. }));
        let mut roots = Vec::from_iter(alarmed.map(|entry| entry.by).take(MOST_EXPLAINED));
        if roots.is_empty() {
            roots = findings::subjects(&history, &files, &findings, MOST_EXPLAINED);
        }

        secrets.learn_commands(&history);
        chosen.add_secrets_to(&mut secrets);
        let mask = secrets.into_mask(!options.shows_secrets);
        mask.history(&mut history);

        // Whatever came after the guilty instruction is no cause of it.
        let culprit = options.alarms.first().and_then(|alarm| alarm.culprit.as_ref());
        let trace =
            Trace::from_roots(&history, roots, Question { at: culprit.and_then(|it| it.event), ..Question::default() });
        let is_notable = !options.alarms.is_empty() || !findings.is_empty();
        let changes = chosen.show(&mask);
        let mut connections = Vec::from_iter(history.connections());
        connections.sort_by_key(|(id, _)| (!trace.links.contains_key(id), !history[*id].is_edge_of_box()));
        let [contradictions, doubts] = [true, false].map(|contradicts| {
            let testimonies = history.testimonies().filter(|it| it.is_contradiction() == contradicts);
            testimonies.take(MOST_TESTIMONIES).map(witnesses::describe).collect()
        });
        let run = Run {
            contradictions,
            doubts,
            findings: findings.into_iter().map(|it| (escape(&mask.path(&it.path)).to_string(), it.reason)).collect(),
            entrance: entrance(&trace, culprit, &connections_used).filter(|_| is_notable),
            facts: facts(&history, workload, files.items.len(), &connections),
            caveats: caveats(&history)
                .into_iter()
                .chain(caveat.map(Into::into))
                .chain(changes.trouble.clone())
                .collect(),
            chart: chart::data(&history, &trace),
            has_causes,
            diagram: Diagram::of(&trace),
            changes,
            more_connections: connections.len().saturating_sub(MOST_CONNECTIONS),
            connections: connections
                .iter()
                .take(MOST_CONNECTIONS)
                .map(|(_, it)| connection_row(&history, it))
                .collect(),
        };
        let sources = Sources::new(tree.as_ref().map(|tree| (investigation, tree)), options.source_directories);
        Ok(Self { run: Some(run), is_watched: history.is_watched, ..Self::of_alarms(options, sources, &mask) })
    }

    /// For a run that was guarded and not recorded.
    pub fn without_recording(options: &PageOptions) -> Self {
        Self::of_alarms(
            options,
            Sources::new(None, options.source_directories),
            &options.secrets().into_mask(!options.shows_secrets),
        )
    }

    fn of_alarms(options: &PageOptions, mut sources: Sources, mask: &Mask) -> Self {
        let alarms = options.alarms.iter().take(MOST_ALARMS);
        Self {
            name: escape(options.name).to_string(),
            alarms: alarms.map(|alarm| AlarmView::new(&mask.alarm(alarm.clone()), &mut sources, mask)).collect(),
            remarks: options.remarks.iter().map(|remark| line(&mask.bytes(remark.as_bytes()))).collect(),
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

    fn contradictions(&self) -> &[String] {
        self.run.as_ref().map_or(&[], |run| &run.contradictions)
    }

    /// The verdict's class in the style sheet. Only a run that was watched, and has nothing to remark on, is calm.
    fn tone(&self) -> &'static str {
        match self.is_watched {
            _ if !self.alarms.is_empty() || !self.contradictions().is_empty() => "alarm",
            _ if self.run.as_ref().is_some_and(|run| !run.doubts.is_empty()) => "wary",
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

impl PageOptions<'_> {
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            secrets.learn_variable([name, value].join("=".as_ref()).as_encoded_bytes());
        }
        for alarm in self.alarms {
            let inputs = alarm.culprit.iter().flat_map(|culprit| &culprit.inputs).map(|input| &input.text);
            let texts = inputs.chain(alarm.withheld.iter().map(|piece| &piece.text));
            for text in texts {
                secrets.learn(&mask::unescape(text.as_bytes()));
            }
        }
        secrets
    }
}

/// The way into the box that the verdict names, after the words that say how much it is to blame.
fn entrance(trace: &Trace, culprit: Option<&Culprit>, connections_used: &[(u64, NodeId)]) -> Option<(String, String)> {
    let history = trace.history;
    let read_at = |input: &Input| {
        let index = connections_used.binary_search_by_key(&input.event, |(event, _)| *event).ok()?;
        Some(connections_used[index].1)
    };
    let read = culprit.into_iter().flat_map(|it| &it.inputs).filter_map(read_at);
    if let Some(connection) = read.rev().find(|node| history[*node].is_edge_of_box()) {
        return Some(("The culprit's last input from outside the box".into(), describe(history, connection)));
    }
    let edges = trace.edges_of_box();
    let lead = match edges.len() {
        1 => "Its one possible cause from outside the box".into(),
        many => format!("Any of {many} causes from outside the box may be to blame. The latest"),
    };
    Some((lead, describe(history, *edges.first()?)))
}

fn facts(
    history: &History,
    workload: (&'static str, String),
    changes: usize,
    connections: &[(NodeId, &Connection)],
) -> Vec<(&'static str, String)> {
    let started = UNIX_EPOCH + Duration::from_micros(history.started.min(LATEST_DATE));
    let outside = connections.iter().filter(|(id, _)| history[*id].is_edge_of_box()).count();
    vec![
        ("Command", command(&history.command)),
        ("Started", humantime::format_rfc3339_seconds(started).to_string()),
        ("Lasted", format!("{} s, {}", seconds(history.end.time), count(history.end.event, "event"))),
        workload,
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
    let seen = format!("Its witnesses saw {}.", witnesses::summarise(history.witnessed));
    let others = [
        (history.has_agent && !history.has_witnesses, forgeable),
        (history.has_witnesses && history.seal.is_some(), &seen),
        (history.may_overstate_sent(), crate::MAY_OVERSTATE_SENT),
    ];
    ending.into_iter().chain(others.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into())).collect()
}

fn connection_row(history: &History, connection: &Connection) -> [String; 8] {
    let side = |side: Side| {
        let program = connection.programs[side as usize].map(|it| shorten(describe(history, it), 40));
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
