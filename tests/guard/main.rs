//! The guard, tried from outside on small programs that do themselves harm.

mod heap;
mod kills;
mod report;
mod response;
mod scanners;
mod shortage;

use cordon_testkit::{ALARM, Cmd, Scene, Value};

/// With its own tracer, and with the recorder as its tracer.
const BOTH_TRACERS: [&[&str]; 2] = [&[], &["--record"]];

fn source(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/guard/programs/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// A scene whose working directory has `programs/FILE` built as `./program`.
fn with_program(scene: Scene, file: &str) -> Scene {
    scene.write(file, source(file));
    let compiler = if file.ends_with(".cc") { "g++" } else { "gcc" };
    scene.host(compiler).args(["-g", "-w", "-pthread", "-fno-builtin", file, "-o", "program"]).run();
    scene
}

/// `argv` in the guarded box `b`.
fn guarded(scene: &Scene, options: &[&str], argv: &[&str]) -> Cmd {
    scene.cordon(["run", "--box", "b", "--guard"]).args(options).arg("--").args(argv)
}

fn alarms(scene: &Scene) -> Vec<Value> {
    scene.cordon(["report", "b", "--json"]).json()["alarms"].as_array().unwrap().clone()
}

/// Runs a command that must raise an alarm before it prints anything, and returns the alarm. The box is then removed.
#[track_caller]
fn caught(scene: &Scene, command: Cmd) -> Value {
    let output = command.status(ALARM).run();
    assert_eq!(output.says("cordon report b").stdout, "");
    let [alarm] = &alarms(scene)[..] else { panic!("there is not one alarm") };
    scene.cordon(["rm", "b"]).run();
    alarm.clone()
}

#[track_caller]
fn assert_has(text: &Value, wanted: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(wanted)), "{wanted:?} is not in {text}");
}
