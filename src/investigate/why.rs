//! `why`.

use std::path::PathBuf;

use anyhow::Result;
use cordon_inspect::causes::{Question, Subject, Trace};
use cordon_store::Home;

use super::other_runs::{self, Interest};
use super::{Rec, pager, readings};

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
    let (history, name) = args.rec.history(home)?;
    anyhow::ensure!(!history.is_of_machine, crate::machines::has_no_processes("`why`"));

    let mut traces = subjects.chain(args.event.map(Subject::Event)).map(|it| Trace::new(&history, &it, question));
    let first = traces.next().expect("clap insists on a subject");
    let trace = first.or_else(|error| traces.flatten().next().ok_or(error));
    let printed = trace.as_ref().map(|trace| match (args.json, args.dot) {
        (true, _) => pager::plain(|out| trace.write_json(out)),
        (_, true) => pager::plain(|out| trace.write_dot(out)),
        _ => pager::page(|out| trace.write_text(out)),
    });
    printed.unwrap_or(Ok(()))?;
    let inherited = trace.iter().flat_map(Trace::inherited_files).filter(|_| !args.forward).collect();
    other_runs::tell(home, &name, args.rec.limits, &Interest { paths: &paths, inherited, peer: args.peer.as_deref() })?;
    Ok(trace.map(drop)?)
}
