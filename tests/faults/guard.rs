//! A guarded box never releases the output of a program that has corrupted its heap, and never reports success.

use cordon_testkit::{ALARM, Errno, Fault, OWN_ERROR, Scene, Trace, sweep};

use crate::{assert_explained, remove_box};

const PROGRAM: &str = r#"
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    volatile char *object = malloc(40);
    object[40] = 'x';
    write(1, "escaped\n", 8);
}"#;

fn scene() -> Scene {
    let scene = Scene::user();
    scene.write("program.c", PROGRAM);
    scene.host("gcc").args(["-w", "-fno-builtin", "program.c", "-o", "program"]).run();
    scene
}

#[track_caller]
fn run(scene: &Scene, options: &[&str], faults: &[Fault]) -> Trace {
    let trace =
        scene.cordon_with_faults([&["run", "--box", "b", "--guard"], options, &["--", "./program"]].concat(), faults);
    remove_box(scene);
    assert!(trace.output.status != 0 && trace.output.stdout.is_empty(), "it escaped: {:?}", trace.output);
    assert_explained(&trace);
    trace
}

fn fails_closed(options: &[&str], trials: usize) {
    let scene = scene();
    // The first run also makes the state directory.
    run(&scene, options, &[]);
    let survey = run(&scene, options, &[]);
    assert_eq!(survey.output.status, ALARM);
    sweep(&survey, trials, |fault| run(&scene, options, std::slice::from_ref(fault)));
}

#[test]
fn whatever_fails_under_its_own_tracer() {
    fails_closed(&[], 40);
}

#[test]
fn whatever_fails_under_the_recorder() {
    fails_closed(&["--record"], 20);
}

#[test]
fn a_program_never_runs_unchecked_because_a_file_could_not_be_opened() {
    let scene = scene();
    let survey = run(&scene, &[], &[]);
    let opens = survey.count("tracer", "openat2");
    assert!(opens > 0);
    for nth in 1..=opens {
        assert!(run(&scene, &[], &[Fault::fail("openat2", Errno::IO).in_task("tracer").nth(nth)]).has_struck());
    }
}

#[test]
fn memory_that_cannot_be_read_is_not_taken_for_clean() {
    let scene = scene();
    for syscall in ["process_vm_readv", "ioctl"] {
        let trace =
            run(&scene, &[], &["output", "tracer", "guard"].map(|it| Fault::fail(syscall, Errno::NOMEM).in_task(it)));
        trace.output.says("the guard failed");
    }
}

#[test]
fn held_output_that_is_lost_fails_the_run() {
    let fault = Fault::fail("read", Errno::NOMEM).in_task("output");
    let trace = Scene::user().cordon_with_faults(["run", "--rm", "--guard", "--", "echo", "lost"], &[fault]);
    assert_eq!(trace.output.says("cannot pass on the command's output").status, OWN_ERROR);
}

#[test]
fn a_message_that_cannot_be_sent_leaves_nobody_waiting() {
    let scene = scene();
    let survey = run(&scene, &[], &[]);
    for nth in 1..=survey.syscalls.iter().filter(|syscall| syscall.name == "sendmsg").count() {
        run(&scene, &[], &[Fault::fail("sendmsg", Errno::NOMEM).nth(nth)]);
    }
}
