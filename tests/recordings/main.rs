//! Looking after recordings: their integrity, their exports, and what becomes of hostile ones.

mod compact;
mod divergence;
mod export;
mod gc;
mod hostile;
mod integrity;
mod one_process;
mod power;
mod store;
mod workload;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_log::schema::{Event, Header, Seal};
use cordon_log::{Catalog, Recording, Writer};
use cordon_testkit::{Cmd, Output, Scene, Value};

/// Debian's, since the one on `PATH` may live where an ordinary user cannot go.
const PYTHON: &str = "/usr/bin/python3";
/// A script whose output no two runs share.
const CHANCE: &str = "date +%N; head -c 9 /dev/urandom | od -x";

fn record(scene: &Scene, name: &str, script: &str) -> Cmd {
    scene.sh_with(name, &["--record"], script)
}

/// The head that a run printed.
fn head(run: &Output) -> &str {
    &run.stderr.split_once("head ").expect("a sealed recording").1[..64]
}

/// A recording's row in `cordon ls`, or null.
fn listed(scene: &Scene, name: &str) -> Value {
    let all = scene.cordon(["ls", "--json"]).json();
    all["recordings"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

fn recording(scene: &Scene, name: &str) -> Recording {
    let catalog = Catalog::in_state_directory(&scene.state);
    catalog.get(&catalog.find(name).unwrap())
}

fn events(scene: &Scene, name: &str) -> Vec<Event> {
    recording(scene, name).read().unwrap().map(Result::unwrap).collect()
}

/// Changes a recording as a forger would, with every hash in order. Returns what `change` does.
fn forge<T>(scene: &Scene, name: &str, change: impl FnOnce(&mut Header, &mut Vec<Event>) -> T) -> T {
    let old = recording(scene, name);
    // An earlier forgery may not read to its end.
    let mut events = old.read().unwrap().map_while(Result::ok).collect();
    let mut header = old.read().unwrap().header().clone();
    let outcome = change(&mut header, &mut events);
    let writer = Writer::new(File::create(&old.log).unwrap(), old.log, old.store, header, None).unwrap();
    assert!(writer.append(events, u64::MAX));
    writer.finish(Some(Seal::default())).unwrap();
    outcome
}

/// Compiles a C program in the scene's working directory.
fn compile(scene: &Scene, name: &str, source: &str) {
    scene.host("gcc").args(["-O1", "-pthread", "-xc", "-", "-o", name]).stdin(source).run();
}

/// The files beneath a folder of the state directory.
fn files_in(scene: &Scene, folder: &str) -> Vec<PathBuf> {
    let found = scene.host("find").arg(scene.state.join(folder)).args(["!", "-type", "d"]).any_status().run();
    found.stdout.lines().map(PathBuf::from).collect()
}

/// Lets a test damage a stored file, which is read-only.
fn unlock(path: &Path) -> &Path {
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    path
}

/// Gives a file of one scene's to a new scene, of another user if the tests can be one.
fn send_elsewhere(scene: &Scene, file: &str) -> Scene {
    let other = if scene.is_root() { Scene::user() } else { Scene::caller() };
    other.write(file, fs::read(scene.path(file)).unwrap());
    other
}
