//! What a machine costs: starting it, recording it and guarding it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use cordon_testkit::{Cmd, Scene};

use crate::figure::{Figure, Series, alternate, seconds};
use crate::recording::log_bytes;
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "vm-start", about: "the time to a machine's first output", runs: 5, measure: start },
    Row { name: "vm-record", about: "recording a machine, against plain emulation", runs: 3, measure: record },
    Row { name: "vm-guard", about: "guarding a machine, against plain emulation", runs: 5, measure: guard },
    Row { name: "vm-audit", about: "the pause and the wait for an audit of a machine", runs: 100, measure: audit },
    Row { name: "vm-log", about: "the growth of a machine's log, idle and busy", runs: 1, measure: log },
    Row { name: "revirt", about: "replays of ReVirt's two micro-benchmarks in a guest", runs: 5, measure: revirt },
];

const WORKLOADS: [(&str, &str); 4] = [
    ("arithmetic", "./interrupted >/dev/null; seq 1000000 | gzip | sha256sum >/dev/null"),
    ("perl", "perl -e '$h{$_} = q(x) x ($_ % 100) for 1..100000; @sorted = sort keys %h'"),
    ("processes", "for _ in $(seq 200); do /bin/true; done"),
    ("disk", "for _ in $(seq 8); do dd if=/dev/zero of=file bs=64k count=256 conv=fsync status=none; rm file; done"),
];

/// With a machine `m`, whose `/root` has the same programs as the working directory.
fn scene() -> Scene {
    let scene = Scene::user();
    scene.write("pauses.c", include_str!("../programs/pauses.c"));
    scene.write("interrupted.c", include_str!("../../../../tests/machine_guard/programs/interrupted.c"));
    scene.host_sh("gcc -O1 pauses.c -o pauses; gcc -O1 interrupted.c -o interrupted").run();
    scene.machine("m").args(["--copy", "pauses:/root/", "--copy", "interrupted:/root/"]).run();
    scene
}

fn lone(name: &str, unit: &'static str, series: &'static str, samples: Vec<f64>, limit: Option<f64>) -> Figure {
    Figure { name: name.into(), unit, series: vec![Series { name: series, samples }], limit }
}

/// The seconds from its start to each line that a command prints. A recorded guest's own clock counts instructions.
fn times_of_lines(command: Cmd) -> Vec<f64> {
    let (mut command, start) = (command.into_command(), Instant::now());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("a child");
    let lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    let times = lines.map(|_| start.elapsed().as_secs_f64()).collect();
    assert!(child.wait().is_ok_and(|status| status.success()), "{command:?} failed");
    times
}

fn start(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let figure = |options: &[&str]| {
        let series = alternate(runs, &[("machine", &|| times_of_lines(scene.sh_with("m", options, "echo"))[0])]);
        Figure { name: [&["first output"], options].concat().join(" "), unit: "s", series, limit: Some(5.0) }
    };
    [&[][..], &["--record"], &["--guard"], &["--record", "--guard"]].map(figure).into()
}

/// A name, and how to run a script.
type Way<'a> = (&'static str, &'a dyn Fn(&str) -> Cmd);

/// A figure for each workload. One run does them all, and its start and end do not count.
fn compare(name: &str, limit: f64, runs: usize, ways: &[Way]) -> Vec<Figure> {
    let script = String::from_iter(WORKLOADS.map(|(_, script)| format!("echo; {script}; "))) + "echo";
    let rounds = Vec::from_iter(ways.iter().map(|_| RefCell::new(Vec::new())));
    let samplers = Vec::from_iter(ways.iter().zip(&rounds).map(|((_, command), rounds)| {
        || {
            let times = times_of_lines(command(&script));
            let all = times[WORKLOADS.len()] - times[0];
            rounds.borrow_mut().push(times);
            all
        }
    }));
    let contenders = ways.iter().zip(&samplers).map(|((name, _), sample)| (*name, sample as &dyn Fn() -> f64));
    let all = alternate(runs, &Vec::from_iter(contenders));
    let part = |index: usize| {
        let series = ways.iter().zip(&rounds).map(|(&(name, _), rounds)| Series {
            name,
            samples: rounds.borrow()[1..].iter().map(|times| times[index + 1] - times[index]).collect(),
        });
        (WORKLOADS[index].0, series.collect())
    };
    let figure = |(part, series)| Figure { name: format!("{name}: {part}"), unit: "s", series, limit: Some(limit) };
    (0..WORKLOADS.len()).map(part).chain([("all", all)]).map(figure).collect()
}

fn record(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let (recorded, emulated) = (|it: &str| scene.sh_with("m", &["--record"], it), |it: &str| scene.sh("m", it));
    let native = |script: &str| scene.host_sh(script);
    let mut figures =
        compare("vm-record", 2.5, runs, &[("record", &recorded), ("emulated", &emulated), ("native", &native)]);
    figures.push(lone("vm-record: a whole replay", "s", "replay", vec![seconds(scene.cordon(["replay", "m"]))], None));
    figures
}

fn guard(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let (guarded, emulated) = (|it: &str| scene.sh_with("m", &["--guard"], it), |it: &str| scene.sh("m", it));
    compare("vm-guard", 1.1, runs, &[("guard", &guarded), ("emulated", &emulated)])
}

fn audit(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let pauses = |options: &[&str]| {
        let printed = scene.sh_with("m", options, &format!("./pauses {runs}")).run().stdout;
        printed.lines().map(|line| line.parse().expect("a time")).collect()
    };
    let round_trips = |options: &[&str]| {
        let mut cat = scene.sh_with("m", options, "cat").into_command();
        let mut cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("cordon");
        let (mut input, output) = cat.stdin.take().zip(cat.stdout.take()).expect("pipes");
        let mut lines = BufReader::new(output).lines();
        let round_trip = |_| {
            let start = Instant::now();
            writeln!(input).ok().and_then(|()| lines.next()).expect("an echo").expect("a line");
            start.elapsed().as_secs_f64() * 1000.0
        };
        let samples = (0..=runs).map(round_trip).skip(1).collect();
        drop(input);
        assert!(cat.wait().is_ok_and(|status| status.success()));
        samples
    };
    vec![
        lone("longest pause in an epoch", "ms", "guard", pauses(&["--guard"]), Some(5.0)),
        lone("longest pause in an epoch, unguarded", "ms", "emulated", pauses(&[]), None),
        lone("a line's round trip", "ms", "guard", round_trips(&["--guard"]), None),
        lone("a line's round trip, unguarded", "ms", "emulated", round_trips(&[]), None),
    ]
}

fn log(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let record = |script: &str| (seconds(scene.sh_with("m", &["--record"], script)), log_bytes(&scene));
    record("true");
    let brief = record("true");
    let figure = |(name, script): (&str, String)| {
        let rate = |(time, bytes): (f64, f64)| (bytes - brief.1) / (time - brief.0) * 86400.0 / 1e9;
        lone(name, "GB a day", "record", (0..runs).map(|_| rate(record(&script))).collect(), None)
    };
    let busy = WORKLOADS.map(|(_, script)| script).join("; ");
    [("vm-log: idle", "sleep 20".into()), ("vm-log: busy", busy)].map(figure).into()
}

fn revirt(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let record = |_| {
        let recorded = scene.sh_with("m", &["--record"], "./interrupted").run().stdout;
        [recorded, scene.cordon(["replay", "m"]).any_status().run().stdout]
    };
    let pairs = Vec::from_iter((0..runs).map(record));
    let figures = |kind: &str| {
        let part = |text: &str| String::from_iter(text.lines().filter(|line| line.starts_with(kind)));
        let wrong = pairs.iter().filter(|[recorded, replayed]| part(recorded) != part(replayed)).count();
        let distinct = pairs.iter().map(|[recorded, _]| part(recorded)).collect::<HashSet<_>>().len();
        [
            lone(&format!("revirt, {kind}: differ"), "replays", "machine", vec![wrong as f64], Some(0.0)),
            lone(&format!("revirt, {kind}: distinct"), "outputs", "machine", vec![distinct as f64], None),
        ]
    };
    ["shared", "signal"].into_iter().flat_map(figures).collect()
}
