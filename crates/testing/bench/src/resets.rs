//! What the reset library costs.

use std::process::Command;

use cordon_testkit::Scene;

use crate::figure::{Figure, Series};
use crate::row::Row;

pub const ROWS: &[Row] = &[Row {
    name: "reset",
    about: "an empty function, eight queens, and encrypt-and-sign, as sections against plain",
    runs: 2000,
    measure,
}];

fn measure(runs: usize) -> Vec<Figure> {
    let (scene, crates) = (Scene::caller(), concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let mut make = Command::new("make");
    make.args(["-s", "-C", &format!("{crates}/reset"), "install"]).env("PREFIX", &scene.work);
    assert!(make.status().is_ok_and(|status| status.success()), "cannot install the library");
    let build =
        r#"gcc -O2 -fgnu-tm -Iinclude -I"$0/../tests/reset/programs" "$0/testing/bench/programs/reset.c" -Llib"#;
    let script = format!("{build} -lcordon_reset -lcrypto; LD_LIBRARY_PATH=lib ./a.out {runs}");
    let printed = scene.host_sh(&script).arg(crates).run().stdout;

    let figure = |workload: &str, about: &str, contenders: &[&'static str], limit| {
        let (unit, scale) = if workload == "empty" { ("ns", 1.0) } else { ("us", 1000.0) };
        let series = contenders.iter().map(|&name| {
            let start = format!("{workload} {name} ");
            let times = printed.lines().filter_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok());
            Series { name, samples: times.map(|time| time / scale).collect() }
        });
        Figure { name: format!("{workload}{about}"), unit, series: series.collect(), limit }
    };
    vec![
        figure("empty", ", against a system call", &["explicit", "call", "plain", "transaction"], Some(1.0)),
        figure("nqueens", "", &["explicit", "plain", "transaction"], Some(1.05)),
        figure("encrypt-and-sign", "", &["explicit", "plain", "transaction"], Some(1.01)),
        figure("encrypt-and-sign", ", one retry", &["retried", "explicit", "cancelled"], None),
        figure("empty", ", one retry", &["retried", "explicit", "cancelled"], None),
    ]
}
