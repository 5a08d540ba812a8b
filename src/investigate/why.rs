//! `why`.

use std::path::PathBuf;

use anyhow::Result;
use cordon_inspect::causes::{self, Question, Subject, Trace};
use cordon_log::RecordingName;
use cordon_replayer::other_runs::{Interest, search};
use cordon_store::Home;

use super::rec::{Rec, examine, readings, warn_of};
use super::{other_runs, pager};
use crate::recordings::{Opened, catalog};

#[derive(clap::Args)]
#[command(override_usage = "cordon why [OPTIONS] <REC> <PATH | --pid PID | --peer ADDRESS | --event EVENT>")]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    #[command(flatten)]
    rec: Rec,
    /// A file, by any name that it has had
    #[arg(group = "subject")]
    path: Option<PathBuf>,
    /// A process, by its id inside the box
    #[arg(long, group = "subject")]
    pid: Option<u32>,
    /// The connections with a HOST, a HOST:PORT or a Unix socket
    #[arg(long, group = "subject", value_name = "ADDRESS")]
    peer: Option<String>,
    /// The file, connection or process of an entry in the timeline
    #[arg(long, group = "subject")]
    event: Option<u64>,
    /// List what it went on to affect
    #[arg(long)]
    forward: bool,
    /// Count nothing after this event or, going forward, before it
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// Show libraries and other system files too, even if the run had not changed them
    #[arg(long)]
    all: bool,
    /// Print the graph as JSON
    #[arg(long)]
    json: bool,
    /// Print the graph for Graphviz
    #[arg(long, visible_alias = "graphviz", conflicts_with = "json")]
    dot: bool,
}

pub fn print(home: &Home, args: Args) -> Result<()> {
    let paths = args.path.as_deref().map(readings).transpose()?.unwrap_or_default();
    let files = paths.iter().cloned().map(Subject::File);
    let subjects = files.chain(args.pid.map(Subject::Process)).chain(args.peer.clone().map(Subject::Peer));
    let question = Question { is_forward: args.forward, at: args.at, is_exhaustive: args.all };
    let (history, name) = args.rec.examine(home, |replayer| {
        replayer.require_processes("`why`")?;
        Ok((replayer.history()?, replayer.name().to_owned()))
    })?;
    warn_of(&history, &name);

    let mut traces = subjects.chain(args.event.map(Subject::Event)).map(|it| Trace::new(&history, &it, question));
    let first = traces.next().expect("clap insists on a subject");
    let trace = first.or_else(|error| traces.flatten().next().ok_or(error));
    match &trace {
        Ok(trace) if args.json => pager::plain(|out| causes::write_json(trace, out))?,
        Ok(trace) if args.dot => pager::plain(|out| causes::write_dot(trace, out))?,
        Ok(trace) => pager::page(|out| causes::write_text(trace, out))?,
        // Another run may have what this one lacks, so the failure comes last.
        Err(_) => {}
    }
    if let Some(own) = RecordingName::parse(&name) {
        let inherited = trace.iter().flat_map(Trace::inherited_files).filter(|_| !args.forward).collect();
        let (catalog, interest) = (catalog(home), Interest { paths: &paths, inherited, peer: args.peer.as_deref() });
        let history_of = |name: &RecordingName| {
            let opened = Opened { name: name.to_string(), recording: catalog.get(name) };
            examine(&opened, args.rec.limits, |replayer| replayer.history())
        };
        other_runs::print(&own, &search(home, &catalog, &own, &interest, history_of)?);
    }
    Ok(trace.map(drop)?)
}
