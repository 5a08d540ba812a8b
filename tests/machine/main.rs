//! Machines, with the real QEMU and the default guest.

mod create;
mod investigate;
mod lifecycle;
mod network;
mod power;
mod recording;
mod run;
mod snapshots;
#[path = "../network/world.rs"]
#[allow(dead_code)]
mod world;

use cordon_testkit::{Scene, Value};

/// A scene with a machine named `m`.
fn with_machine() -> Scene {
    let scene = Scene::caller();
    scene.machine("m").run();
    scene
}

/// Each box's name and state.
fn boxes(scene: &Scene) -> Vec<(String, String)> {
    let listed = scene.cordon(["ls", "--json"]).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    listed["boxes"].as_array().unwrap().iter().map(|it| (text(&it["name"]), text(&it["state"]))).collect()
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let states =
        std::iter::successors(Some(1u64), |it| Some(it.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    states.map(|state| (state >> 56) as u8).take(length).collect()
}

/// The entries of one kind in the timeline of `m`'s latest recording.
fn entries(scene: &Scene, kind: &str) -> Vec<Value> {
    let listed = scene.cordon(["timeline", "m", "--json", "--kind", kind]).run().stdout;
    listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The number of the event at which the command printed `text`.
fn event_of(scene: &Scene, text: &str) -> String {
    let printed = entries(scene, "output").into_iter().find(|entry| entry["text"].as_str().unwrap().contains(text));
    printed.expect("it was printed")["event"].to_string()
}
