//! The kind of workload and the architecture that a log's header gives.

use cordon_testkit::{OWN_ERROR, Scene};

use crate::{CHANCE, forge, listed, record, recording};

#[test]
fn a_header_names_both_and_one_that_names_neither_still_replays() {
    let scene = Scene::user();
    let run = record(&scene, "b", CHANCE).run();
    let header = recording(&scene, "b").read().unwrap().header().clone();
    assert_eq!((&*header.workload, &*header.architecture), ("process", "x86_64"));
    forge(&scene, "b", |header, _| (header.workload, header.architecture) = (String::new(), String::new()));
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, run.stdout);
}

#[test]
fn an_unknown_kind_or_a_foreign_architecture_is_refused_with_a_remedy_and_can_still_be_passed_on() {
    let scene = Scene::user();
    record(&scene, "b", CHANCE).run();
    let refusals = [
        ("wasm", "x86_64", "\"wasm\" workload", "upgrade cordon"),
        ("process", "riscv64", "\"riscv64\"", "on a host of"),
    ];
    for (workload, architecture, cause, remedy) in refusals {
        forge(&scene, "b", |header, _| (header.workload, header.architecture) = (workload.into(), architecture.into()));
        let commands =
            ["replay", "verify", "debug", "timeline", "report", "why --pid 1", "files --to out", "pcap -o out"];
        for command in commands {
            scene.cordon(command.split(' ').chain(["b.1"])).status(OWN_ERROR).run().says(cause).says(remedy);
        }
        assert_eq!(listed(&scene, "b.1")["sealed"], true);
        scene.cordon(["export", "b", "./sent"]).run();
    }
}
