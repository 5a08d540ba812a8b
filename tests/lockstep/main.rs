//! Variants in lockstep, tried from outside.

mod catches;
mod entropy;
mod options;
mod signals;
mod sound;

use cordon_testkit::{ALARM, Cmd, Scene, Value};

fn source(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Builds `programs/NAME.c` in the scene, as `output`.
fn build(scene: &Scene, name: &str, output: &str, flags: &[&str]) {
    scene.write("case.h", source("replay/cases/case.h"));
    scene.write(format!("{name}.c"), source(&format!("lockstep/programs/{name}.c")));
    scene.host("gcc").args(["-g", "-w", "-pthread", &format!("{name}.c"), "-o", output]).args(flags).run();
}

/// A scene whose working directory has `programs/NAME.c` built as `./program`.
fn with_program(name: &str) -> Scene {
    let scene = Scene::user();
    build(&scene, name, "program", &[]);
    scene
}

/// `argv` in the box `b`.
fn run(scene: &Scene, options: &[&str], argv: &[&str]) -> Cmd {
    scene.cordon(["run", "--box", "b"]).args(options).arg("--").args(argv)
}

const TWO: &[&str] = &["--variants", "2"];
const THREE: &[&str] = &["--variants", "3"];

fn alarms(scene: &Scene) -> Vec<Value> {
    scene.cordon(["report", "b", "--json"]).json()["alarms"].as_array().unwrap().clone()
}

/// Runs a command that must print `before` and then raise an alarm, which is returned.
#[track_caller]
fn caught(scene: &Scene, command: Cmd, before: &str) -> Value {
    assert_eq!(command.status(ALARM).run().says("cordon report b").stdout, before);
    let alarm = alarms(scene).pop().unwrap();
    assert_eq!(alarm["scanner"], "lockstep");
    alarm
}

/// One field of each variant in an alarm.
fn each<'a>(alarm: &'a Value, field: &str) -> Vec<&'a Value> {
    alarm["variants"].as_array().unwrap().iter().map(|variant| &variant[field]).collect()
}
