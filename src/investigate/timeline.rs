//! `timeline`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cordon_inspect::timeline::{Filter, Kind, Time, Timeline, write_json, write_tree};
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
    /// Only from this long after the start, as 1.5, 200ms, 10m or 2h, or from a time such as 2026-03-01T14:05:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only up to such a time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Show times by the clock, in UTC
    #[arg(long)]
    clock: bool,
    /// Show every recording of the box in turn, by the clock
    #[arg(long, conflicts_with = "pid")]
    all: bool,
    /// Print one JSON object a line, in the order of the events
    #[arg(long)]
    json: bool,
}

pub fn print(home: &Home, args: Args) -> Result<()> {
    let Args { rec, pid: pids, children: with_children, kind: kinds, since, until, clock, all, json, .. } = args;
    let paths = args.path.iter().map(|path| readings(path)).collect::<Result<Vec<_>>>()?.concat();
    let filter = Filter { pids, with_children, kinds, paths, since, until };
    let mut histories = Vec::new();
    for rec in if all { rec.each_of_box(home)? } else { vec![rec] } {
        let (history, name) = rec.examine(home, |replayer| Ok((replayer.history()?, replayer.name().to_owned())))?;
        warn_of(&history, &name);
        histories.push((history, name));
    }
    let timelines = histories.iter().map(|(history, name)| Ok((Timeline::new(history, &filter)?, name)));
    let mut timelines = timelines.collect::<Result<Vec<_>>>()?;
    timelines.retain(|(timeline, _)| !timeline.entries.is_empty());
    match timelines[..] {
        _ if json => pager::plain(|out| timelines.iter().try_for_each(|(it, name)| write_json(it, name, out)))?,
        [] => say("nothing in the recording matches"),
        _ => pager::page(|out| {
            timelines.iter().try_for_each(|(timeline, name)| {
                if all {
                    writeln!(out, "\n{name}")?;
                }
                write_tree(timeline, clock || all, out)
            })
        })?,
    }
    Ok(())
}

fn time(text: &str) -> Result<Time, &'static str> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let since_start = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(Time::SinceStart);
    let time = since_start.or_else(|| humantime::parse_rfc3339(text).ok().map(Time::Clock));
    time.ok_or(
        "give a time since the start of the run, as 1.5, 200ms, 10m or 2h, or one in UTC, as 2026-03-01T14:05:00Z",
    )
}
