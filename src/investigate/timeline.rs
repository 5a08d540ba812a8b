//! `timeline`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cordon_inspect::timeline::{Filter, Kind, Timeline, write_json, write_tree};
use cordon_store::Home;

use super::pager;
use super::rec::{Rec, readings, warn_of};
use crate::failure::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rec: Rec,
    /// Only these processes, by their ids inside the box
    #[arg(long, value_delimiter = ',')]
    pid: Vec<u32>,
    /// And all that they started
    #[arg(long, requires = "pid")]
    children: bool,
    /// Only these kinds of entry
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Kind::NAMES).try_map(|it| it.parse::<Kind>()))]
    kind: Vec<Kind>,
    /// Only this file, or what is in this folder
    #[arg(long)]
    path: Vec<PathBuf>,
    /// Only from this long after the start, as 1.5, 200ms, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Duration>,
    /// Only up to this long after the start
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Duration>,
    /// Print one JSON object a line, in the order of the events
    #[arg(long)]
    json: bool,
}

pub fn print(home: &Home, args: Args) -> Result<()> {
    let Args { rec, pid: pids, children: with_children, kind: kinds, since, until, json, .. } = args;
    let paths = args.path.iter().map(|path| readings(path)).collect::<Result<Vec<_>>>()?.concat();
    let (history, name) = rec.examine(home, |replayer| Ok((replayer.history()?, replayer.name().to_owned())))?;
    warn_of(&history, &name);
    let timeline = Timeline::new(&history, &Filter { pids, with_children, kinds, paths, since, until })?;
    match timeline.entries[..] {
        _ if json => pager::plain(|out| write_json(&timeline, out))?,
        [] => say("nothing in the recording matches"),
        _ => pager::page(|out| write_tree(&timeline, out))?,
    }
    Ok(())
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("give a time since the start of the run, as 1.5, 200ms, 10m or 2h")
}
