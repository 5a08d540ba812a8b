//! The injector strikes what it is told to, and nothing in the box.

use cordon_testkit::{Errno, FIRST_TASK, Fault, OWN_ERROR, Scene};

#[test]
fn it_follows_cordons_threads_and_lets_go_of_the_box() {
    let scene = Scene::user();
    for options in [&[][..], &["--guard"], &["--record"]] {
        let args = [&["run", "--rm"], options, &["--", "sh", "-c", "sync -f . && echo spared"]].concat();
        let trace = scene.cordon_with_faults(args, &[Fault::kill("syncfs")]);
        assert_eq!((trace.output.status, &*trace.output.stdout), (0, "spared\n"), "{}", trace.output.stderr);
        assert!(trace.count("output", "write") > 0 && !trace.has_struck());
    }
}

#[test]
fn a_syscall_that_is_struck_is_not_made() {
    let scene = Scene::user();
    scene.sh("b", "true").run();
    for (fault, status) in [(Fault::fail("write", Errno::NOSPC), OWN_ERROR), (Fault::kill("write"), 128 + 9)] {
        let trace = scene.cordon_with_faults(["ls", "--json"], &[fault.in_task(FIRST_TASK)]);
        assert_eq!((trace.output.status, &*trace.output.stdout), (status, ""));
    }
}
