//! A commit applies whole, leaves the host as it was, or is finished by the next command.
//!
//! `tests/review/faults.rs` strikes every syscall that writes. This also strikes those that only read.

use cordon_testkit::tree::{AGE, Tree, differences, tree};
use cordon_testkit::{Fault, Scene, Trace, sweep};

use crate::assert_explained;

const START: &str = "mkdir -p d gone/sub; echo 1 >f; echo 2 >gone/sub/g; echo 3 >moved; ln -s f link";
const EDIT: &str =
    "echo more >>f; rm -r gone; mkdir new; echo n >new/n; ln new/n new/m; mv moved d; ln -sf d link; chmod 700 d";

/// Returns a scene whose box `b` has changes, and the host's tree.
fn edited() -> (Scene, Tree) {
    let scene = Scene::user();
    scene.host_sh(&format!("{START}; {AGE}")).run();
    scene.sh("b", EDIT).run();
    let before = tree(&scene.work);
    (scene, before)
}

#[track_caller]
fn commit(fault: &Fault, after: &Tree) -> Trace {
    let (scene, before) = edited();
    let trace = scene.cordon_with_faults(["commit", "b"], std::slice::from_ref(fault));
    if trace.output.status == 0 {
        assert_eq!(differences(&tree(&scene.work), after), "", "it succeeded, and is not whole");
    } else {
        assert_explained(&trace);
    }
    // Any command recovers.
    scene.cordon(["ls"]).run();
    if !differences(&tree(&scene.work), after).is_empty() {
        assert_eq!(differences(&tree(&scene.work), &before), "", "it is half done: {}", trace.output.stderr);
        scene.cordon(["commit", "b"]).run();
        assert_eq!(differences(&tree(&scene.work), after), "", "the box has lost changes");
    }
    trace
}

#[test]
fn whatever_fails() {
    let (scene, _) = edited();
    let survey = scene.cordon_with_faults(["commit", "b"], &[]);
    assert_eq!(survey.output.status, 0, "{}", survey.output.stderr);
    let after = tree(&scene.work);
    sweep(&survey, 30, |fault| commit(fault, &after));
}
