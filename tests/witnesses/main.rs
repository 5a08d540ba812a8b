//! Witnesses: a program that lies to the recorder is found out, and an honest one is not accused.

mod files;
mod honest;
mod marks;
mod network;
mod streams;
#[allow(dead_code)]
#[path = "../network/world.rs"]
mod world;

use cordon_abi::agent::{CONTROL, RING, UNTRACED_CALL};
use cordon_testkit::{Cmd, Output, Scene, UNFAITHFUL, Value};

/// Debian's, since the one on `PATH` may live where an ordinary user cannot go.
const PYTHON: &str = "/usr/bin/python3";
/// What the liar really sends, and what it says that it does.
const GUILTY: &str = "the true secret\n";
const INNOCENT: &str = "nothing to see.\n";

/// Builds `./liar` in a scene, beside a file for it to steal.
fn with_liar(scene: Scene) -> Scene {
    let addresses = [("CONTROL", CONTROL), ("RING", RING), ("UNTRACED_CALL", UNTRACED_CALL)];
    let macros = addresses.map(|(name, address)| format!("-D{name}={address:#x}"));
    let gcc = scene.host("gcc").args(macros).args(["-pthread", "-Wl,-z,now", "-xc", "-", "-o", "liar"]);
    gcc.stdin(include_str!("liar.c")).run();
    scene.write("secret", GUILTY);
    scene
}

fn record(scene: &Scene, options: &[&str], script: &str) -> Cmd {
    scene.sh_with("b", &[&["--record", "--rm"], options].concat(), script)
}

fn timeline(scene: &Scene, recording: &str, kinds: &str) -> Vec<Value> {
    let listed = scene.cordon(["timeline", recording, "--json", "--kind", kinds]).run();
    listed.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Checks that the latest recording is marked, though it replays. Returns what the witnesses of `subjects` said, who
/// must be all that contradict it.
#[track_caller]
fn caught<const N: usize>(scene: &Scene, run: &Output, subjects: [&str; N]) -> [Value; N] {
    run.says("its witnesses contradict it");
    scene.cordon(["replay", "b"]).run().says("contradict");
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("contradict");
    let mut said = timeline(scene, "b", "witness");
    said.sort_by_key(|entry| subjects.iter().position(|subject| entry["subject"] == *subject));
    assert!(said.iter().all(|entry| entry["contradicts"] == true), "{said:?}");
    assert_eq!(Vec::from_iter(said.iter().map(|entry| entry["subject"].as_str().unwrap())), subjects);
    said.try_into().unwrap()
}

/// Checks that the witnesses confirm all of the latest recording.
#[track_caller]
fn confirmed(scene: &Scene, run: &Output) {
    assert!(!run.stderr.contains("witnesses"), "{}", run.stderr);
    assert_eq!(scene.cordon(["verify", "b"]).run().shows("its witnesses saw").stderr, "");
}
