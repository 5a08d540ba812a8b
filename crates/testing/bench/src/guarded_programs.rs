//! What the guard costs programs that compute and allocate, beside what AddressSanitizer does.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use cordon_testkit::{Scene, Value};

use crate::figure::{Figure, Series, alternate};
use crate::row::Row;

pub const ROWS: &[Row] = &[Row {
    name: "guard",
    about: "guarding programs that compute and allocate, with AddressSanitizer beside",
    runs: 5,
    measure,
}];

/// Crates that hold the sources of C programs.
const SOURCES: &str = r#"
[package]
name = "sources"
edition = "2024"
[lib]
path = "Cargo.toml"
[dependencies]
bzip2-sys = "=0.1.13"
libsqlite3-sys = "=0.30.1"
lua-src = "=547.0.0"
[workspace]
"#;

struct Program {
    name: &'static str,
    /// A crate, a folder in it, and the arguments that build the program there. Without, it is the system's, and
    /// AddressSanitizer can only be preloaded, which leaves out most of its cost.
    source: Option<[&'static str; 3]>,
    argv: &'static [&'static str],
}

const TREES: &str = "local function tree(n) return n == 0 and {} or {tree(n - 1), tree(n - 1)} end
    local kept = tree(17) for i = 1, 150 do tree(14) end";
const ROWS_AND_INDEX: &str =
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 500000)
    select i, printf('%x-%d', i * 2654435761 % 4294967296, i % 997) s from n; create index by_s on t(s);
    select count(*) from t a join t b using (s) where upper(a.s) like '%A%'";
const JSON: &str = "import json
for _ in range(4): json.loads(json.dumps([{'n': i, 'text': str(i) * 3} for i in range(200000)]))";
const HASHES: &str = "for (1..4) { my %h; $h{$_} = 'x' x ($_ % 100) for 1..300000; my @k = sort keys %h }";

const PROGRAMS: &[Program] = &[
    Program {
        name: "bzip2",
        source: Some(["bzip2-sys", "bzip2-1.0.8", "bzip2.c bzlib.c blocksort.c *compress.c *table.c huffman.c"]),
        argv: &["./bzip2", "-kf", "text"],
    },
    Program { name: "lua", source: Some(["lua-src", "lua-5.4.7", "*.c $PROGRAMS/lua.c -lm"]), argv: &["./lua", TREES] },
    Program {
        name: "sqlite",
        source: Some(["libsqlite3-sys", "sqlite3", "sqlite3.c $PROGRAMS/sqlite.c"]),
        argv: &["./sqlite", ROWS_AND_INDEX],
    },
    Program { name: "python", source: None, argv: &["/usr/bin/python3", "-c", JSON] },
    Program { name: "perl", source: None, argv: &["perl", "-e", HASHES] },
    Program { name: "g++", source: None, argv: &["g++", "-O1", "-c", "pattern.cc"] },
];

fn measure(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    scene.host_sh("seq 2000000 | sed 's/.*/& is not &0/' >text").run();
    scene.write(
        "pattern.cc",
        "#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(\"a+\")); }",
    );
    let (mut times, mut sizes): (Vec<_>, Vec<_>) = PROGRAMS.iter().map(|it| compare(&scene, it, runs)).unzip();
    times.push(geometric_mean("guard: geometric mean", &times, 1.08));
    sizes.push(geometric_mean("guard: memory, geometric mean", &sizes, 1.6));
    times.into_iter().chain(sizes).collect()
}

fn geometric_mean(name: &str, figures: &[Figure], limit: f64) -> Figure {
    let mean = figures.iter().filter_map(Figure::ratio).map(f64::ln).sum::<f64>() / figures.len() as f64;
    Figure {
        name: name.into(),
        unit: "times",
        series: vec![Series { name: "guard", samples: vec![mean.exp()] }],
        limit: Some(limit),
    }
}

/// The time that it takes, and its peak memory.
fn compare(scene: &Scene, program: &Program, runs: usize) -> (Figure, Figure) {
    let mut sanitized = Vec::from_iter(program.argv.iter().map(ToString::to_string));
    if let Some(source) = program.source {
        install(scene, program.name, source, "");
        install(scene, &format!("{}-asan", program.name), source, "-fsanitize=address");
        sanitized[0] += "-asan";
    } else {
        let library = scene.host("gcc").arg("-print-file-name=libasan.so").run().stdout;
        sanitized.splice(..0, ["env".into(), format!("LD_PRELOAD={}", library.trim())]);
    }
    let sizes = [(); 3].map(|()| RefCell::new(Vec::new()));
    let sample = |index: usize, options: &[&str], argv: &[&str]| {
        let run = scene.cordon(["run", "--rm"]).args(options).args(["--", "/usr/bin/time", "-f", "%M"]).args(argv);
        let run = run.env("PYTHONMALLOC", "malloc").env("ASAN_OPTIONS", "detect_leaks=0");
        let (start, told) = (Instant::now(), run.run().stderr);
        sizes[index].borrow_mut().push(told.trim().parse::<f64>().expect("a size, and no note") / 1024.0);
        start.elapsed().as_secs_f64()
    };
    let sanitized = Vec::from_iter(sanitized.iter().map(String::as_str));
    let beside = if program.source.is_some() { "ASan" } else { "ASan preloaded" };
    let guarded = || sample(0, &["--guard"], program.argv);
    let times = alternate(
        runs,
        &[("guard", &guarded), ("box", &|| sample(1, &[], program.argv)), (beside, &|| sample(2, &[], &sanitized))],
    );
    let sizes = times.iter().zip(sizes).map(|(it, sizes)| Series { name: it.name, samples: sizes.take() }).collect();
    (
        Figure { name: format!("guard: {}", program.name), unit: "s", series: times, limit: None },
        Figure { name: format!("guard: {}, memory", program.name), unit: "MB", series: sizes, limit: None },
    )
}

/// Builds take minutes, so they are kept beside the benchmark's own program.
fn install(scene: &Scene, name: &str, [package, folder, arguments]: [&str; 3], flags: &str) {
    let kept = std::env::current_exe().expect("this program").with_file_name("bench-programs");
    if !kept.join(name).exists() {
        let mut build = Command::new("sh");
        build.args(["-c", &format!("gcc -O2 -w -I. {flags} {arguments} -o \"$0\"")]).arg(kept.join(name));
        build.env("PROGRAMS", concat!(env!("CARGO_MANIFEST_DIR"), "/programs"));
        assert!(build.current_dir(fetch(&kept, package).join(folder)).status().is_ok_and(|it| it.success()));
    }
    std::fs::copy(kept.join(name), scene.path(name)).expect("a copy of the program");
}

fn fetch(workspace: &Path, package: &str) -> PathBuf {
    std::fs::create_dir_all(workspace)
        .and_then(|()| std::fs::write(workspace.join("Cargo.toml"), SOURCES))
        .expect("a manifest");
    let listed = Command::new("cargo").args(["metadata", "--format-version=1"]).current_dir(workspace).output();
    let listed: Value = serde_json::from_slice(&listed.expect("cargo").stdout).expect("cargo's list of packages");
    let found = listed["packages"].as_array().into_iter().flatten().find(|it| it["name"] == package);
    PathBuf::from(found.and_then(|it| it["manifest_path"].as_str()).expect("the crate")).with_file_name("")
}
