//! How long output waits for the guard, and how long a report does.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Instant, UNIX_EPOCH};

use cordon_testkit::{ALARM, Scene};

use crate::figure::{Figure, Series};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "canaries", about: "an audit of 64 MiB of 24-byte objects, all written", runs: 20, measure: canaries },
    Row {
        name: "heap-size",
        about: "the wait for an audit of one written page, by heap size",
        runs: 200,
        measure: heap_size,
    },
    Row { name: "alarm", about: "a short recorded run with an overflow, and its report", runs: 9, measure: alarm },
];

fn scene() -> Scene {
    let scene = Scene::user();
    scene.write("dirty.c", include_str!("../programs/dirty.c"));
    scene.host("gcc").args(["-O1", "-g", "-fno-builtin", "dirty.c", "-o", "dirty"]).run();
    scene
}

/// The nanoseconds for which a line waits, each time that `pages` of the heap have been written before it.
fn waits(scene: &Scene, heap: u64, pages: u64, runs: usize) -> Vec<f64> {
    // Only output starts an audit, so that none has been under way beforehand.
    let run = scene.cordon(["run", "--guard", "--epoch", "1h", "--", "./dirty", &heap.to_string()]);
    let mut child = run.into_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("cordon");
    let (mut asks, mut lines) =
        (child.stdin.take().expect("a pipe"), BufReader::new(child.stdout.take().expect("a pipe")).lines());
    let wait = |_| {
        writeln!(asks, "{pages}").expect("the program reads");
        let written: u128 = lines.next().and_then(|line| line.ok()?.parse().ok()).expect("a time");
        UNIX_EPOCH.elapsed().expect("the time").as_nanos().saturating_sub(written) as f64
    };
    // The first few audits read the whole heap, which is new.
    const SETTLING: usize = 8;
    let samples = Vec::from_iter((0..SETTLING + runs).map(wait)).split_off(SETTLING);
    drop(asks);
    assert!(child.wait().is_ok_and(|status| status.success()));
    samples
}

fn figure(name: String, unit: &'static str, samples: impl Iterator<Item = f64>, limit: Option<f64>) -> Figure {
    Figure { name, unit, series: vec![Series { name: "guard", samples: samples.collect() }], limit }
}

fn canaries(runs: usize) -> Vec<Figure> {
    const HEAP: u64 = 64 << 20;
    let each = waits(&scene(), HEAP, HEAP / 4096, runs).into_iter().map(|wait| wait / (HEAP / 32) as f64);
    // That is 90,000 a millisecond.
    vec![figure("canaries".into(), "ns each", each, Some(11.1))]
}

fn heap_size(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let of = |mebibytes: u64| {
        let samples = waits(&scene, mebibytes << 20, 1, runs).into_iter().map(|wait| wait / 1e6);
        figure(format!("wait with a heap of {mebibytes} MiB"), "ms", samples, None)
    };
    [1, 16, 256, 2048].map(of).into()
}

fn alarm(runs: usize) -> Vec<Figure> {
    let scene = scene();
    let sample = |_| {
        let start = Instant::now();
        scene
            .cordon(["run", "--box", "b", "--guard", "--record", "./dirty", "1000000"])
            .stdin("5 5 0")
            .status(ALARM)
            .run();
        scene.cordon(["report", "b"]).run().shows("Culprit");
        let took = start.elapsed().as_secs_f64();
        scene.cordon(["rm", "b"]).run();
        took
    };
    vec![figure("run, alarm and report".into(), "s", (0..runs).map(sample), Some(1.0))]
}
