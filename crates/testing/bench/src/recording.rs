//! What recording costs, on commands that run to their end.

use std::cell::RefCell;

use cordon_testkit::{Cmd, Scene, Value};

use crate::c_project;
use crate::figure::{Figure, Series, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row { name: "compute", about: "recording a Python loop that makes no system call", runs: 5, measure: compute },
    Row { name: "povray", about: "recording POV-Ray with one render thread", runs: 5, measure: povray },
    Row { name: "make", about: "recording `make -j2` of zstd", runs: 3, measure: make },
    Row { name: "python", about: "recording Python's start-up with imports", runs: 20, measure: python },
    Row { name: "git", about: "recording git status and git grep over 10,000 files", runs: 5, measure: git },
    Row { name: "cp", about: "recording `cp -a` of 10,000 files", runs: 3, measure: copy },
    Row { name: "threads", about: "recording xz with two threads, against native", runs: 3, measure: threads },
    Row { name: "long", about: "recording ten times as many calls", runs: 3, measure: long },
];

/// How a workload is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Recorded,
    Boxed,
    Native,
    Strict,
    Strace,
    Rr,
}

impl Way {
    pub fn name(self) -> &'static str {
        ["record", "box", "native", "--strict", "strace -f", "rr"][self as usize]
    }

    /// The ways that are shown beside the first two. rr needs performance counters.
    pub fn others(scene: &Scene) -> Vec<Self> {
        let has_rr = scene.host_sh("rr record true").any_status().run().status == 0;
        [Self::Native, Self::Strict, Self::Strace].into_iter().chain(has_rr.then_some(Self::Rr)).collect()
    }

    pub fn is_boxed(self) -> bool {
        matches!(self, Self::Recorded | Self::Boxed | Self::Strict)
    }

    /// In a box, that is the box `b`, with `options`.
    pub fn command(self, scene: &Scene, options: &[&str], argv: &[&str]) -> Cmd {
        let boxed = |more: &[&str]| scene.cordon(["run", "--box", "b"]).args(options).args(more).arg("--").args(argv);
        match self {
            Self::Recorded => boxed(&["--record"]),
            Self::Boxed => boxed(&[]),
            Self::Strict => boxed(&["--record", "--strict"]),
            Self::Native => scene.host(argv[0]).args(&argv[1..]),
            Self::Strace => scene.host("strace").args(["-f", "-o", "/dev/null"]).args(argv),
            Self::Rr => scene.host("rr").arg("record").args(argv),
        }
    }
}

/// What `ls` says of the latest recording.
fn latest(scene: &Scene, field: &str) -> Value {
    let listed = scene.cordon(["ls", "--json"]).json();
    listed["recordings"].as_array().and_then(|all| all.last()).expect("a recording")[field].clone()
}

pub fn log_bytes(scene: &Scene) -> f64 {
    latest(scene, "log_bytes").as_f64().expect("a size")
}

pub fn single(name: String, unit: &'static str, value: f64, limit: f64) -> Figure {
    Figure { name, unit, series: vec![Series { name: "record", samples: vec![value] }], limit: Some(limit) }
}

/// What recording costs, and what replay does. `sample` gives the cost of one run, and how many seconds that run took.
pub fn compare(
    scene: &Scene,
    name: &str,
    unit: &'static str,
    limit: f64,
    runs: usize,
    sample: &dyn Fn(Way) -> (f64, f64),
) -> Vec<Figure> {
    let pairs = RefCell::new(Vec::new());
    let recorded = || {
        let (cost, took) = sample(Way::Recorded);
        pairs.borrow_mut().push((seconds(scene.cordon(["replay", "b"])), took));
        cost
    };
    // These are slow, and only for comparison, so they run once. They come first, so that the latest recording is plain.
    let others = Way::others(scene).into_iter().map(|way| Series { name: way.name(), samples: vec![sample(way).0] });
    let others: Vec<_> = others.collect();
    let mut series =
        alternate(runs, &[(Way::Recorded.name(), &recorded), (Way::Boxed.name(), &|| sample(Way::Boxed).0)]);
    series.extend(others);
    let (replayed, took) = pairs.take().into_iter().skip(1).unzip();
    let replay = vec![Series { name: "replay", samples: replayed }, Series { name: "record", samples: took }];
    vec![
        Figure { name: name.into(), unit, series, limit: Some(limit) },
        Figure { name: format!("{name}: replay"), unit: "s", series: replay, limit: Some(1.2) },
    ]
}

/// For a command whose native changes `tidy` undoes.
fn timed(scene: &Scene, name: &str, limit: f64, runs: usize, argv: &[&str], tidy: &str) -> Vec<Figure> {
    compare(scene, name, "s", limit, runs, &|way| {
        let took = seconds(way.command(scene, &[], argv));
        if way.is_boxed() { scene.cordon(["rm", "b"]) } else { scene.host_sh(tidy) }.run();
        (took, took)
    })
}

/// How fast the latest recording's log grew, leaving out what a `brief` run of the same program logs too.
fn growth(scene: &Scene, figure: &Figure, brief: &[&str], limit: f64) -> Figure {
    let (bytes, took) = (log_bytes(scene), figure.series[0].samples.last().copied().expect("a sample"));
    let briefly = seconds(Way::Recorded.command(scene, &["--rm"], brief));
    let rate = (bytes - log_bytes(scene)).max(0.0) / (took - briefly);
    single(format!("{}: log", figure.name), "GB a day", rate * 86_400.0 / 1e9, limit)
}

fn compute(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    let argv =
        |rounds| ["python3", "-Sc", "import sys; print(sum(n * n % 7 for n in range(int(sys.argv[1]))))", rounds];
    let mut figures = timed(&scene, "one busy thread", 1.03, runs, &argv("50000000"), "");
    figures.push(growth(&scene, &figures[0], &argv("1"), 0.04));
    figures
}

const GLASS_BALLS: &str = "
camera { location <0, 4, -9> look_at <0, 1, 0> }
light_source { <9, 20, -9> rgb 1 area_light 4*x, 4*z, 4, 4 }
plane { y, 0 pigment { checker rgb 0.2, rgb 0.9 } }
#for (N, 0, 24)
  sphere { <mod(N, 5) * 2 - 4, 1, div(N, 5) * 2 - 3>, 0.9 pigment { rgbf <N / 24, 0.8, 1, 0.7> } finish { reflection 0.3 } interior { ior 1.4 } }
#end
";

fn povray(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.write("balls.pov", GLASS_BALLS);
    let argv = |width, height| ["povray", "-D", "-V", "+WT1", "+A0.3", width, height, "balls.pov"];
    let mut figures = timed(&scene, "POV-Ray", 1.08, runs, &argv("+W320", "+H240"), "rm balls.png");
    figures.push(growth(&scene, &figures[0], &argv("+W2", "+H2"), 1.0));
    figures
}

fn make(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    c_project::unpack(&scene);
    let mut figures =
        timed(&scene, "make -j2", 1.3, runs, &["make", "-j2"], "cat libzstd.a lib/*/*.o | wc -c >built; make clean");
    let exported =
        scene.cordon(["export", "--compact", "--json"]).arg(latest(&scene, "name").as_str().expect("a name"));
    let compact = exported.arg("./compact").json()["log_bytes"].as_f64().expect("a size");
    let built = scene.read("built").trim().parse().expect("a size");
    let sizes = [("compact log", compact), ("the build's output", built), ("log", log_bytes(&scene))];
    let series = sizes.map(|(name, bytes)| Series { name, samples: vec![bytes / 1e6] }).into();
    figures.push(Figure { name: "make -j2: log".into(), unit: "MB", series, limit: Some(1.0) });
    figures
}

fn python(runs: usize) -> Vec<Figure> {
    let imports = "import argparse, asyncio, decimal, http.client, json, logging, sqlite3, subprocess, unittest";
    timed(&Scene::user(), "Python start-up", 1.7, runs, &["python3", "-c", imports], "")
}

/// 100 folders of 100 text files, each different and of 1 to 8 KB.
fn many_files() -> Scene {
    let scene = Scene::user();
    for number in 0..10_000u64 {
        let line = |line: u64| {
            format!("let value_{line} = {:#x};\n", (number << 20 | line).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        };
        scene.write(format!("tree/{}/{number}.txt", number / 100), String::from_iter((0..30 + number % 200).map(line)));
    }
    scene
}

fn git(runs: usize) -> Vec<Figure> {
    let scene = many_files();
    scene
        .host_sh("cd tree; git init -q; git add .; git -c user.name=n -c user.email=e -c gc.auto=0 commit -qm all")
        .run();
    let git = |rest: &[&'static str]| [&["git", "-C", "tree", "-c", "core.preloadIndex=false"], rest].concat();
    let mut figures = timed(&scene, "git status", 1.7, runs, &git(&["status"]), "");
    figures.extend(timed(&scene, "git grep", 1.7, runs, &git(&["grep", "--threads=1", "0x1234"]), ""));
    figures
}

fn copy(runs: usize) -> Vec<Figure> {
    timed(&many_files(), "cp -a", 2.0, runs, &["cp", "-a", "tree", "copy"], "rm -r copy")
}

fn threads(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.host_sh("seq 3000000 >numbers").run();
    let xz = ["xz", "-T2", "-3", "--block-size=1MiB", "-c", "numbers"];
    let series = alternate(
        runs,
        &[
            ("record", &|| seconds(Way::Recorded.command(&scene, &["--rm"], &xz))),
            ("native on one core", &|| seconds(scene.host("taskset").args(["-c", "0"]).args(xz))),
            ("native on two", &|| seconds(scene.host("taskset").args(["-c", "0,1"]).args(xz))),
        ],
    );
    vec![Figure { name: "two threads".into(), unit: "s", series, limit: Some(1.15) }]
}

fn long(runs: usize) -> Vec<Figure> {
    const MEASURE: &str = "import os, sys, time; start = time.time(); os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]); \
        import resource as r; print(time.time() - start, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)";
    let scene = Scene::user();
    let sample = |count: &str| {
        let command =
            Way::Recorded.command(&scene, &["--rm"], &["dd", "if=/dev/urandom", "of=/dev/null", "bs=1", count]);
        let command = command.into_command();
        let measured =
            scene.host("python3").args(["-Sc", MEASURE]).arg(command.get_program()).args(command.get_args()).run();
        let mut values: Vec<f64> = measured.stdout.split_whitespace().map(|it| it.parse().expect("a number")).collect();
        values.push(log_bytes(&scene) / 1e6);
        values
    };
    let samples: Vec<_> = (0..runs).map(|_| [sample("count=3000000"), sample("count=300000")]).collect();
    let figure = |(index, (what, unit, limit)): (usize, (&str, &'static str, f64))| {
        let series =
            |side: usize, name| Series { name, samples: samples.iter().map(|pair| pair[side][index]).collect() };
        let series = vec![series(0, "6,000,000 calls"), series(1, "600,000")];
        Figure { name: format!("ten times as long: {what}"), unit, series, limit: Some(limit) }
    };
    [("time", "s", 11.0), ("peak memory", "MB", 1.5), ("log", "MB", 11.0)].into_iter().enumerate().map(figure).collect()
}
