//! `cordon debug`, with real gdb, and the checkpoints that it starts from.

mod checkpoints;
mod gdb;

use std::path::{Path, PathBuf};

use cordon_testkit::{Output, Scene};

fn tests() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// Builds `./program` from a file in `programs/`, which is copied so that any user's gdb can list it.
fn compile(scene: &Scene, name: &str, flags: &[&str]) {
    scene.write("program.c", std::fs::read(tests().join("debug/programs").join(name)).unwrap());
    scene.host("gcc").args(["-g", "-pthread", "program.c", "-o", "program"]).args(flags).run();
}

/// Records a command in the box `b`, which is then removed.
fn record(scene: &Scene, options: &[&str], argv: &[&str]) -> Output {
    scene.cordon(["run", "--rm", "--box", "b", "--record"]).args(options).arg("--").args(argv).any_status().run()
}

/// Runs a script in gdb. An error in any line fails it.
fn debug(scene: &Scene, options: &[&str], script: &str) -> Output {
    scene.write("script.gdb", script);
    scene.cordon(["debug"]).args(options).args(["--", "-nx", "-batch", "-x", "script.gdb"]).run()
}

/// What gdb's `print` commands printed.
fn printed(output: &Output) -> Vec<&str> {
    output.stdout.lines().filter_map(|line| Some(line.strip_prefix('$')?.split_once(" = ")?.1)).collect()
}

/// The number of the line of `./program` with a mark.
fn line(scene: &Scene, mark: &str) -> usize {
    scene.read("program.c").lines().position(|line| line.contains(&format!("/* {mark} */"))).unwrap() + 1
}
