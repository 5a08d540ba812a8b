//! Replay compares every call and every output with the log, so reaching the end shows that a checkpoint was whole.

use std::os::unix::fs::FileExt;

use cordon_log::{Catalog, Recording};
use cordon_testkit::{Scene, UNFAITHFUL, USAGE};

use crate::{compile, debug, record, tests};

const OFTEN: &[&str] = &["--checkpoint-every", "20ms"];

fn recording(scene: &Scene) -> Recording {
    let catalog = Catalog::in_state_directory(&scene.state);
    catalog.get(&catalog.find("b").unwrap())
}

/// The numbers of their events.
fn checkpoints(scene: &Scene) -> Vec<String> {
    recording(scene).checkpoints().unwrap().iter().map(|place| (place.events + 1).to_string()).collect()
}

fn replays_from(scene: &Scene, recording: &str, event: &str) {
    debug(scene, &[recording, "--at", event], "handle all nostop \n continue \n reverse-stepi")
        .says(&format!("history starts at the checkpoint at event {event};"));
}

fn tides(scene: &Scene) -> Vec<String> {
    compile(scene, "tides.c", &["-O1"]);
    let recorded = record(scene, OFTEN, &["./program"]);
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, recorded.stdout);
    let events = checkpoints(scene);
    assert!(events.len() >= 5, "{events:?}");
    events
}

#[test]
fn each_holds_all_of_memory_and_stores_only_what_changed() {
    let scene = Scene::user();
    let events = tides(&scene);
    events.iter().step_by(events.len() / 5).for_each(|event| replays_from(&scene, "b", event));
    let stored = recording(&scene).summary().unwrap().file_bytes;
    // The random bytes are there twice: as they were read, and in a checkpoint.
    assert!(stored < (40 << 20) + (1 << 20) * events.len() as u64, "{stored} bytes for {events:?}");
}

#[test]
fn nothing_before_one_is_read() {
    let scene = Scene::user();
    let events = tides(&scene);
    let log = std::fs::File::options().write(true).open(recording(&scene).log).unwrap();
    log.write_all_at(&[0xff; 1000], 6000).unwrap();
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run();
    replays_from(&scene, "b", &events[events.len() - 1]);
}

#[test]
fn they_survive_gc_and_travel_in_exports() {
    let scene = Scene::user();
    let events = tides(&scene);
    scene.cordon(["gc"]).run();
    scene.cordon(["verify", "b"]).run();
    for options in [&[][..], &["--compact"]] {
        scene.cordon(["export", "b", "./sent"]).args(options).run();
        let other = Scene::caller();
        other.write("sent", std::fs::read(scene.path("sent")).unwrap());
        other.cordon(["import", "sent"]).run();
        assert_eq!(checkpoints(&other), events);
        replays_from(&other, "b", &events[events.len() / 2]);
        std::fs::remove_file(scene.path("sent")).unwrap();
    }
    scene.cordon(["rm", "b.1"]).run();
    scene.cordon(["gc"]).run();
    assert_eq!(
        scene.host_sh("find $CORDON_HOME -size +20k ! -path '*/reserve/*' -o -name '*.checkpoints'").run().stdout,
        ""
    );
}

#[test]
fn they_take_in_threads_signals_and_shared_memory() {
    for case in ["racing_threads", "spinning_processes", "timer_in_float_loops", "sockets_in_threads"] {
        let scene = Scene::caller();
        let source = tests().join("replay/cases").join(case).with_extension("c");
        // Checkpoints go by CPU time, of which a few rounds get little on a busy machine.
        scene.host("gcc").args(["-pthread", "-DROUNDS=24", "-o", "program"]).arg(source).run();
        assert_eq!(record(&scene, &["--checkpoint-every", "10ms"], &["./program"]).status, 0);
        scene.cordon(["verify", "b"]).run();
        let events = checkpoints(&scene);
        replays_from(&scene, "b", events.get(events.len() / 2).expect(case));
    }
}

#[test]
fn a_program_that_makes_no_call_gets_them_and_an_idle_one_does_not() {
    let scene = Scene::user();
    compile(&scene, "orchard.c", &[]);
    record(&scene, OFTEN, &["./program", "150000000"]);
    let events = checkpoints(&scene);
    let shown = debug(&scene, &["b", "--at", &events[1]], "break rest \n continue \n print felled > 0");
    shown.shows("$1 = 1").says("history starts at the checkpoint");

    record(&scene, &["--checkpoint-every", "200ms"], &["sleep", "1"]);
    assert_eq!(checkpoints(&scene), [""; 0]);
}

#[test]
fn the_interval_must_be_a_time() {
    let scene = Scene::user();
    for (time, complaint) in [("often", "a time with its unit"), ("1ms", "at least 10ms")] {
        scene.cordon(["run", "--record", "--checkpoint-every", time, "--", "true"]).status(USAGE).run().says(complaint);
    }
}
