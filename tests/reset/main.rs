//! The reset library and the OpenSSL provider, as `make install` leaves them, and the generations of machines.

mod generations;
mod library;
mod provider;
mod snapshots;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use cordon_testkit::Scene;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// A scene with the library installed under `prefix/`, and a generation page at `page`.
fn installed() -> Scene {
    let scene = Scene::caller();
    let build_lock = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/reset.lock")).unwrap();
    build_lock.lock().unwrap();
    let mut make = Command::new("make");
    make.args(["-s", "-C", &format!("{PROJECT}/crates/reset"), "install"]).env("CARGO", env!("CARGO"));
    make.env("PREFIX", scene.path("prefix")).env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/reset"));
    succeed(&mut make);
    write_page(&scene);
    scene
}

fn write_page(scene: &Scene) -> PathBuf {
    let mut page = [0; 4096];
    page[..4].copy_from_slice(b"VCLK");
    page[25] = 1;
    scene.write("page", page)
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

/// Builds a C file with the flags that pkg-config gives.
fn compile(scene: &Scene, source: impl AsRef<Path>, flags: &str) -> PathBuf {
    let source = Path::new(PROJECT).join("tests/reset/programs").join(source);
    let program = scene.path(source.file_stem().unwrap());
    let library = "$(pkg-config --cflags --libs cordon-reset) -Wl,-rpath,$PWD/prefix/lib";
    let script = format!("gcc -O2 -Wall -Werror -pthread \"$0\" -o \"$1\" {library} {flags}");
    scene.host_sh(&script).arg(source).arg(&program).env("PKG_CONFIG_PATH", scene.path("prefix/lib/pkgconfig")).run();
    program
}

/// How many different words each column of `lines` has.
fn distinct(lines: &str) -> Vec<usize> {
    let rows: Vec<Vec<&str>> = lines.lines().map(|line| line.split_whitespace().collect()).collect();
    (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column]).collect::<HashSet<_>>().len()).collect()
}
