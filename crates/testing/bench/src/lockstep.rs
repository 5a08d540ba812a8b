//! What variants in lockstep cost programs that compute. The row for nginx is with the servers.

use std::thread;

use cordon_testkit::{Cmd, Scene};

use crate::figure::{Contender, Figure, Series, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "variants", about: "programs that compute, as variants in lockstep", runs: 5, measure: programs },
    Row { name: "variants-timer", about: "a 1 kHz timer over variants in lockstep", runs: 5, measure: timer },
];

const TWO: &[&str] = &["--variants", "2"];
const THREE: &[&str] = &["--variants", "3"];

/// Two variants against a plain box, with three beside them. `sample` is given the options of the run.
pub fn against_a_box(runs: usize, sample: &dyn Fn(&[&str]) -> f64) -> Vec<Series> {
    alternate(runs, &[("2 variants", &|| sample(TWO)), ("box", &|| sample(&[])), ("3 variants", &|| sample(THREE))])
}

fn boxed(scene: &Scene, options: &[&str], argv: &[&str]) -> Cmd {
    scene.cordon(["run", "--rm"]).args(options).arg("--").args(argv)
}

fn programs(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.host_sh("seq 300000 | shuf --random-source=/usr/bin/python3 >numbers").run();
    let query =
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5e6) select sum(i % 7) from n";
    let workloads: [&[&str]; 3] = [
        &["python3", "-Sc", "print(sum(n * n % 7 for n in range(30000000)))"],
        &["sqlite3", ":memory:", query],
        &["xz", "-T1", "-k", "numbers"],
    ];
    let figure = |argv: &[&str]| {
        let time = |options| seconds(boxed(&scene, options, argv));
        // What the machine itself charges for running two copies.
        let pair = || {
            thread::scope(|scope| {
                let other = scope.spawn(|| time(&[]));
                time(&[]).max(other.join().expect("the other box ran"))
            })
        };
        let contenders: [Contender; 4] = [
            ("2 variants", &|| time(TWO)),
            ("box", &|| time(&[])),
            ("2 boxes at once", &pair),
            ("3 variants", &|| time(THREE)),
        ];
        Figure {
            name: format!("variants: {}", argv[0]),
            unit: "s",
            series: alternate(runs, &contenders),
            limit: Some(1.1),
        }
    };
    workloads.map(figure).into()
}

fn timer(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.write("timer.c", include_str!("../programs/timer.c"));
    scene.host_sh("gcc -O2 timer.c -o timer").run();
    let cost = |name: &str, options, limit| {
        let sample = |mode| seconds(boxed(&scene, options, &["./timer", mode]));
        let series = alternate(runs, &[("timer", &|| sample("ticking")), ("none", &|| sample("plain"))]);
        Figure { name: format!("{name}: 1 kHz timer"), unit: "s", series, limit }
    };
    let lateness = |options: &[&str]| {
        boxed(&scene, options, &["./timer", "timed"]).run().stdout.trim().parse().expect("a number of microseconds")
    };
    let delay = |series: Series| Figure {
        name: format!("{}: a signal's mean delay", series.name),
        unit: "µs",
        limit: (series.name == "2 variants").then_some(450.0),
        series: vec![series],
    };
    let costs = [cost("2 variants", TWO, Some(1.1)), cost("3 variants", THREE, None), cost("box", &[], None)];
    costs.into_iter().chain(against_a_box(runs.min(3), &lateness).into_iter().map(delay)).collect()
}
