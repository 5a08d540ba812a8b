//! What going backward costs: in gdb, and in the search for a culprit.

use std::cell::Cell;
use std::time::Instant;

use cordon_debug::culprit::{self, Damage};
use cordon_log::Catalog;
use cordon_log::schema::Act;
use cordon_replay::Limits;
use cordon_testkit::{Scene, until};

use crate::figure::{Figure, Series, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "reverse", about: "gdb's reverse commands after 60 s with no system call", runs: 9, measure: reverse },
    Row { name: "culprit", about: "the culprit search in a run of 40 s, against one of 4 s", runs: 9, measure: search },
];

/// `work ROUNDS PARTS` computes for that many rounds, that many times. After each part it names a byte and spoils it.
const WORK: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static unsigned numbers[4096], seed = 1;
static char bytes[1 << 16];

static int order(const void *one, const void *other) {
    return *(const unsigned *)one < *(const unsigned *)other ? -1 : 1;
}

static void shuffle(unsigned *some) {
    for (int index = 0; index < 100; index++)
        some[index] = seed = seed * 69069 + 1;
    qsort(some, 100, sizeof *some, order);
}

static void finish(int part) {
    dprintf(1, "%d %p\n", getpid(), bytes + part);
    bytes[part] = 1;
}

int main(int count, char **words) {
    long rounds = atol(words[1]);
    for (int part = 0; part < atoi(words[2]); part++) {
        for (long round = 0; round < rounds; round++)
            shuffle(numbers + round % 3000);
        finish(part);
    }
}
"#;

/// Builds `./work`, and returns how many of its rounds take a second.
fn prepare(scene: &Scene) -> f64 {
    scene.write("work.c", WORK);
    scene.host("gcc").args(["-g", "-O0", "work.c", "-o", "work"]).run();
    200_000.0 / seconds(scene.host("./work").args(["200000", "1"]))
}

fn record(scene: &Scene, name: &str, options: &[&str], rounds: f64, parts: u32) -> String {
    let run = scene.cordon(["run", "--rm", "--box", name, "--record"]).args(options);
    run.args(["--", "./work", &format!("{rounds:.0}"), &parts.to_string()]).run().stdout
}

fn reverse(runs: usize) -> Vec<Figure> {
    const TIMED: [&str; 4] = ["reverse-stepi", "reverse-step", "reverse-continue", "reverse-finish"];
    const CLOCK: &str = "shell date +@%s.%N";
    let scene = Scene::user();
    record(&scene, "b", &[], 60.0 * prepare(&scene), 1);
    let round = TIMED.iter().flat_map(|command| [CLOCK, command, CLOCK]);
    let start = ["break finish", "continue", "delete", "break shuffle"];
    let commands = start.into_iter().chain(round.cycle().take(3 * TIMED.len() * runs)).flat_map(|it| ["-ex", it]);
    let gdb = scene.cordon(["debug", "b", "--", "-nx", "-batch"]).args(commands);
    let shown = gdb.timeout(std::time::Duration::from_secs(900)).run();
    assert!(shown.stdout.matches("Breakpoint 2, shuffle").count() >= runs, "{}{}", shown.stdout, shown.stderr);

    let times = Vec::from_iter(shown.stdout.lines().filter_map(|line| line.strip_prefix('@')?.parse::<f64>().ok()));
    let figure = |(index, command): (usize, &&str)| {
        let samples = Vec::from_iter(times.chunks(2).skip(index).step_by(TIMED.len()).map(|pair| pair[1] - pair[0]));
        let slowest = vec![samples.into_iter().fold(0.0, f64::max)];
        let series = vec![Series { name: "gdb", samples: slowest }];
        Figure { name: format!("{command}, the slowest"), unit: "s", series, limit: Some(1.0) }
    };
    TIMED.iter().enumerate().map(figure).collect()
}

fn search(runs: usize) -> Vec<Figure> {
    const PART: f64 = 0.037;
    let scene = &Scene::caller();
    let (rate, catalog) = (prepare(scene), &Catalog::in_state_directory(&scene.state));
    // Each sample is of the damage before that of the last, so that they lie at all distances from a checkpoint.
    let searcher = |name: &str, length: f64, options: &[&str]| {
        let announced = record(scene, name, options, rate * PART, (length / PART) as u32);
        let recording = catalog.get(&catalog.find(name).expect("a recording"));
        let events = recording.read().expect("a log").map(|event| event.expect("an event"));
        let outputs = events.filter(|event| event.acts().any(|act| matches!(act, Act::Output(_))));
        let times = Vec::from_iter(outputs.map(|event| event.time));
        let part = Cell::new(times.len() - 1);
        move || {
            let part = part.replace(part.get().saturating_sub(2) + 1) - 1;
            let (pid, address) = announced.lines().nth(part).and_then(|it| it.split_once(" 0x")).expect("a byte");
            let (pid, address) = (pid.parse().expect("a pid"), u64::from_str_radix(address, 16).expect("an address"));
            let damage = Damage { pid, address, expected: Some(0), clean_at: times[part], alarm_at: times[part + 1] };
            until("other threads have ended", || std::fs::read_dir("/proc/self/task").is_ok_and(|it| it.count() == 1));
            let start = Instant::now();
            let found = culprit::find(&recording, damage, &scene.work, Limits::usual(recording.time_taken()));
            assert_eq!(found.expect("a search").expect("a culprit").stack[0].function.as_deref(), Some("finish"));
            start.elapsed().as_secs_f64()
        }
    };
    let often = ["--checkpoint-every", "300ms"];
    let (long, short) = (searcher("long", 40.0, &often), searcher("short", 4.0, &often));
    let mut series = alternate(runs, &[("40 s", &long), ("4 s", &short)]);
    series.push(Series { name: "4 s, no checkpoints", samples: vec![searcher("plain", 4.0, &[])()] });
    vec![Figure { name: "culprit search".into(), unit: "s", series, limit: Some(1.5) }]
}
