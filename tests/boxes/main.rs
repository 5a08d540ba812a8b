//! Boxes, tried from outside with real programs, as an ordinary user and as root.

mod attach;
mod diagnostics;
mod isolation;
mod lifecycle;
mod mounts;
mod nested;
mod profiles;
mod quotas;
mod run;
mod secrets;
mod terminal;
mod tools;
mod watched;

use std::io::Write;
use std::path::PathBuf;

use cordon_testkit::{Scene, until};

/// Debian's, since the one on `PATH` may live where an ordinary user cannot go.
const PYTHON: &str = "/usr/bin/python3";
const GIT: &str = "git -c user.name=n -c user.email=e -c init.defaultBranch=main";

/// The state that `cordon ls` gives for the box `name`, if it lists one.
fn state(scene: &Scene, name: &str) -> Option<String> {
    let listed = scene.cordon(["ls", "--json"]).json();
    let entry = listed["boxes"].as_array().unwrap().iter().find(|entry| entry["name"] == name)?;
    Some(entry["state"].as_str().unwrap().to_owned())
}

fn until_state(scene: &Scene, name: &str, wanted: &str) {
    until(&format!("box {name} is {wanted}"), || state(scene, name).as_deref() == Some(wanted));
}

/// Whether the tests can make files and mounts that belong to someone else. If not, says so past the test harness.
fn can_act_as_root(test: &str) -> bool {
    let is_root = rustix::process::getuid().is_root();
    if !is_root {
        std::io::stderr().write_all(format!("NOT RUN, since it needs root: {test}\n").as_bytes()).unwrap();
    }
    is_root
}

/// Compiles `programs/NAME.c` into the scene's working directory.
fn compile(scene: &Scene, name: &str, flags: &[&str]) -> PathBuf {
    let source = std::fs::read(format!("{}/tests/boxes/programs/{name}.c", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let source = scene.write(format!("{name}.c"), source);
    scene.host("gcc").args(flags).arg(source).args(["-o", name]).run();
    scene.path(name)
}

/// A `sleep` command that no other test runs, and a way to see from the host whether it is running.
struct Sleeper(String);

impl Sleeper {
    fn new() -> Self {
        static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let unique = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Self(format!("sleep 600.{}0{unique}", std::process::id()))
    }

    fn pid(&self) -> Option<i32> {
        let wanted = format!("{}\0", self.0.replace(' ', "\0"));
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        let found = processes
            .find(|it| std::fs::read(it.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes()))?;
        found.file_name().to_str()?.parse().ok()
    }

    fn until_running(&self) {
        until("the sleeper runs", || self.pid().is_some());
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
