//! How soon a long recording answers questions.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use cordon_testkit::{Cmd, Scene};

use crate::figure::{Figure, Series, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] =
    &[Row { name: "investigate", about: "timeline, why and report at a million events", runs: 5, measure }];

const EVENTS: u64 = 1_000_000;

/// Each round reads the round before's file through a pipe, so that the causes of the last go back through all of them.
const ROUNDS: &str = "
    mkdir 0; seq 1000 >0/all
    for round in $(seq 105); do
        mkdir $round
        dd if=$((round - 1))/all bs=1 status=none | split -l 10 - $round/part
        cat $round/part* >$round/all
        rm $round/part*
        cp $round/all latest
    done";

fn measure(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.sh_with("b", &["--record", "--rm"], ROUNDS).run();
    let events = scene.cordon(["ls", "--json"]).json()["recordings"][0]["events"].as_u64().expect("a count");
    assert!(events >= EVENTS, "the workload made only {events} events");

    let index = scene.state.join("recordings/b.1.index");
    let figure = |name: &str, limit, sample: &dyn Fn() -> f64| {
        let unindexed = || {
            // It is not there the first time.
            let _ = std::fs::remove_file(&index);
            sample()
        };
        let mut series = alternate(runs, &[("no index", &unindexed)]);
        series.extend(alternate(runs, &[("indexed", sample)]));
        series.into_iter().map(|it| lone(format!("{name}, {events} events"), it, Some(limit))).collect::<Vec<_>>()
    };
    let report = alternate(runs.min(2), &[("report", &|| seconds(scene.cordon(["report", "b", "-o", "page.html"])))]);
    let mut figures = figure("timeline's first line", 1.0, &|| first_line(scene.cordon(["timeline", "b"])));
    figures.extend(figure("why", 5.0, &|| seconds(scene.cordon(["why", "b", "latest"]))));
    figures.extend(report.into_iter().map(|series| lone(format!("report -o, {events} events"), series, None)));
    figures
}

fn lone(name: String, series: Series, limit: Option<f64>) -> Figure {
    Figure { name, unit: "s", series: vec![series], limit }
}

/// How many seconds pass before a command has printed a line.
fn first_line(command: Cmd) -> f64 {
    let start = Instant::now();
    let mut child = command.into_command().stdout(Stdio::piped()).spawn().expect("start cordon");
    let mut lines = BufReader::new(child.stdout.take().expect("piped")).lines();
    lines.next().expect("a line").expect("text");
    let elapsed = start.elapsed();
    lines.for_each(drop);
    assert!(child.wait().is_ok_and(|status| status.success()), "cordon failed");
    elapsed.as_secs_f64()
}
