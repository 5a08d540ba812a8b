//! Processes that are killed as they end.

use cordon_testkit::{OWN_ERROR, Scene, until};

use crate::{BOTH_TRACERS, assert_has, caught, guarded, with_program};

#[test]
fn a_process_that_another_kills_has_its_last_audit() {
    let scene = with_program(Scene::user(), "killer.c");
    for tracer in BOTH_TRACERS {
        let options = [tracer, &["--epoch", "1h"]].concat();
        let done = guarded(&scene, &options, &["./program"]).run();
        assert_eq!(done.stdout, ".".repeat(120));
        assert!(!done.stderr.contains("audit"), "{}", done.stderr);
        let script = "timeout -s KILL 0.05 sh -c 'while :; do /bin/true; done'; echo $?";
        assert_eq!(guarded(&scene, &options, &["sh", "-c", script]).run().stdout, "137\n");
        assert_has(&caught(&scene, guarded(&scene, &options, &["./program", "overflow"]))["summary"], "overflow");
    }
}

#[test]
fn output_that_waits_when_a_process_misses_its_last_audit_is_withheld() {
    let scene = with_program(Scene::user(), "last_moment.c");
    // Now and then no output is waiting at that moment.
    until("a run had output to withhold", || {
        let done = guarded(&scene, &[], &["./program"]).status(OWN_ERROR).run();
        done.says("missed its last audit").stderr.contains("on its way to standard output was withheld")
    });
}
