//! Package managers under their profiles.

use cordon_testkit::Scene;

use crate::figure::{Figure, Series, alternate};
use crate::row::Row;
use crate::site;

pub const ROWS: &[Row] = &[
    Row { name: "npm", about: "`npm ci` of 200 packages under its profile, against native", runs: 5, measure: npm },
    Row { name: "pip", about: "`pip install` of 30 wheels under its profile, against native", runs: 5, measure: pip },
];

/// Prints how many nanoseconds its arguments take, which leaves out the server's start.
const TIMED: &str = r#"start=$(date +%s%N); "$@" >&2; echo $(($(date +%s%N) - start))"#;

fn npm(runs: usize) -> Vec<Figure> {
    let install = "npm ci --no-audit --no-fund --no-update-notifier --registry https://registry.npmjs.org";
    compare("npm", install, "rm -rf node_modules ~/.npm", runs)
}

fn pip(runs: usize) -> Vec<Figure> {
    let install = ".venv/bin/pip install --disable-pip-version-check -i https://pypi.org/simple -r requirements.txt";
    compare("pip", install, "test -d .venv || python3 -m venv .venv; rm -rf .venv/lib/*/*/part* ~/.cache/pip", runs)
}

/// Each sample follows the script `reset`, and so starts with no cache.
fn compare(profile: &str, install: &str, reset: &str, runs: usize) -> Vec<Figure> {
    let scene = &Scene::user();
    let hosts = ["registry.npmjs.org", "pypi.org", "files.pythonhosted.org"];
    site::prepare(scene, include_str!("../programs/registry.py"), &hosts);
    scene.host_sh("python3 server.py make").run();
    let sample = |prefix: &[&str]| {
        scene.host_sh(&format!("{reset}; sync")).run();
        let timed = site::beside(scene).args(["sh", "-ec", TIMED, "sh"]).args(prefix).args(install.split(' '));
        timed.run().stdout.trim().parse::<f64>().expect("a time") / 1e9
    };
    let boxed = |options: &[&str]| {
        let run = [scene.binary.to_str().expect("a plain path"), "run", "--box", "b", "--profile", profile];
        let time = sample(&[&run, options, &["--"]].concat());
        scene.cordon(["rm", "b"]).run();
        time
    };
    let all = alternate(
        runs,
        &[("box", &|| boxed(&[])), ("recorded", &|| boxed(&["--record"])), ("native", &|| sample(&[]))],
    );
    let copy = |index: usize| Series { name: all[index].name, samples: all[index].samples.clone() };
    let figure = |(index, limit): (usize, f64)| Figure {
        name: format!("{profile}, {}", all[index].name),
        unit: "s",
        series: vec![copy(index), copy(2)],
        limit: Some(limit),
    };
    [(0, 1.3), (1, 1.8)].map(figure).into()
}
