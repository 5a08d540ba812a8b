//! cordon fails closed when any one of its own syscalls fails. The testkit's injector delivers the faults.
//!
//! Each test tries a seeded sample of the places that make a syscall. `CORDON_FAULT_TRIALS=all` tries every one.

mod commit;
mod guard;
mod injector;
mod recorder;

use cordon_testkit::{Scene, Trace};

/// Asserts that a run which failed has said why, unless it was the saying that failed.
#[track_caller]
fn assert_explained(trace: &Trace) {
    let is_muted = trace.struck.iter().any(|syscall| syscall.name == "write" && syscall.args[0] == 2);
    assert!(trace.output.stderr.contains("cordon: ") || is_muted, "it failed in silence: {:?}", trace.output);
}

/// Checks that no detached process of the box `b` panicked, and that the box can still be removed.
#[track_caller]
fn remove_box(scene: &Scene) {
    let directory = scene.state.join("boxes/b");
    let log = std::fs::read_to_string(directory.join("cordon.log")).unwrap_or_default();
    let removed = scene.cordon(["rm", "b"]).any_status().run();
    assert!(!log.contains("internal error"), "{log}");
    assert!(!directory.exists(), "the box cannot be removed: {}", removed.stderr);
}
