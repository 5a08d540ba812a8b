//! A recorded run either fails with a message or gives a recording that verifies. No wrong recording is ever sealed.

use cordon_testkit::{Fault, Scene, Trace, sweep};

use crate::{assert_explained, remove_box};

/// It forks, executes, reads a file of the host's and writes one of its own.
const SCRIPT: &str = "cat input >copy; read line <copy; echo $line";
const INPUT: &str = "what was read\n";

#[track_caller]
fn run(scene: &Scene, faults: &[Fault]) -> Trace {
    let trace = scene.cordon_with_faults(["run", "--box", "b", "--record", "--", "sh", "-ec", SCRIPT], faults);
    let listed = scene.cordon(["ls", "--json"]).json();
    let recording = &listed["recordings"][0];
    let name = recording["name"].as_str();
    let verified =
        name.filter(|_| recording["sealed"] == true).map(|name| scene.cordon(["replay", name]).any_status().run());
    if let Some(name) = name {
        scene.cordon(["rm", name]).run();
    }
    remove_box(scene);

    if let Some(replayed) = &verified {
        // A run that cordon had to stop is sealed too, with the reason. Its replay must still be faithful.
        assert!(replayed.status != cordon_testkit::UNFAITHFUL, "a sealed recording is wrong: {}", replayed.stderr);
        assert!(INPUT.starts_with(&replayed.stdout), "{replayed:?}");
    }
    if trace.output.status == 0 {
        assert_eq!(trace.output.stdout, INPUT, "{}", trace.output.stderr);
        let replayed = verified.unwrap_or_else(|| panic!("it succeeded with no seal: {}", trace.output.stderr));
        assert_eq!((replayed.status, &*replayed.stdout), (0, INPUT), "{}", replayed.stderr);
    } else {
        assert_explained(&trace);
    }
    trace
}

#[test]
fn whatever_fails() {
    let scene = Scene::user();
    scene.write("input", INPUT);
    // The first run also fills the store.
    run(&scene, &[]);
    let survey = run(&scene, &[]);
    assert_eq!(survey.output.status, 0);
    sweep(&survey, 24, |fault| run(&scene, std::slice::from_ref(fault)));
}
