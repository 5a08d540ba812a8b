//! The culprit, and the evidence.

use cordon_testkit::{ALARM, OWN_ERROR, Scene, Value};

use crate::{alarms, assert_has, caught, guarded, source, with_program};

fn line_of(mark: &str) -> Value {
    (source("misuse.c").lines().position(|line| line.contains(mark)).unwrap() + 1).into()
}

#[test]
fn a_recording_names_the_guilty_line() {
    let scene = with_program(Scene::user(), "misuse.c");
    for (harm, size, mark) in [
        ("overflow", "24", "SPOILT"),
        ("overflow-then-free", "100000", "SPOILT"),
        ("overflow", "1000000", "SPOILT"),
        ("underflow", "40", "SPOILT"),
        ("after-free-and-reuse", "40", "SPOILT"),
        ("after-free", "1000000", "SPOILT"),
        ("double-free", "40", "DISCARDED"),
        ("in-thread", "40", "SPOILT"),
        ("in-child", "40", "SPOILT"),
        ("in-a-spin", "40", "SPOILT"),
        ("code", "40", "SPOILT"),
        ("relocation", "40", "SPOILT"),
    ] {
        for options in [&["--record"][..], &["--record", "--strict"]] {
            let alarm = caught(&scene, guarded(&scene, options, &["./program", harm, size]));
            assert_eq!(alarm["culprit"]["stack"][0]["line"], line_of(mark), "{harm}: {alarm:#}");
            assert!(alarm["culprit"]["event"].as_u64() > Some(0));
            scene.cordon(["verify", "b"]).run();
        }
    }
}

#[test]
fn the_culprit_is_found_from_a_checkpoint() {
    let scene = with_program(Scene::user(), "misuse.c");
    for harm in ["overflow", "code", "relocation"] {
        let run = guarded(&scene, &["--record", "--checkpoint-every", "10ms"], &["./program", harm]);
        let alarm = caught(&scene, run.env("WARM", "1").env("BUSY", "1"));
        assert_eq!(alarm["culprit"]["stack"][0]["line"], line_of("SPOILT"), "{harm}: {}", alarm["missing"]);
        let at = alarm["culprit"]["event"].to_string();
        scene.cordon(["debug", "b", "--at", &at, "--", "-batch"]).run().says("starts at the checkpoint");
    }
}

#[test]
fn a_write_by_the_kernel_is_laid_to_its_call() {
    let scene = with_program(Scene::user(), "misuse.c");
    let alarm =
        caught(&scene, guarded(&scene, &["--record"], &["./program", "overflow-by-kernel", "4"]).stdin("12345"));
    assert_has(&alarm["culprit"]["instruction"], "read");
    assert_eq!(alarm["culprit"]["stack"][1]["function"], "main");
}

#[test]
fn gdb_opens_the_cores_from_before_at_and_after_the_damage() {
    let scene = with_program(Scene::user(), "misuse.c");
    guarded(&scene, &["--record"], &["./program", "in-silence"]).env("WARM", "1").status(ALARM).run();
    let alarm = alarms(&scene).remove(0);
    let evidence = |name| {
        alarm["evidence"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap())
            .find(|it| it.ends_with(name))
            .unwrap()
    };
    assert_eq!(std::fs::read(evidence("/program")).unwrap(), std::fs::read(scene.path("program")).unwrap());
    let byte = format!("print/u *(unsigned char *){}", alarm["damage"]["address"]);
    let right = &alarm["damage"]["expected"][0];
    for (core, function, value) in
        [("clean.core", "main", right), ("culprit.core", "spoil", right), ("alarm.core", "pause", &b'x'.into())]
    {
        let shown =
            scene.host("gdb").args(["-batch", "-ex", "bt", "-ex", &byte, evidence("/program"), evidence(core)]).run();
        shown.shows(function).shows(&format!("$1 = {value}\n"));
    }
}

#[test]
fn the_report_shows_what_changed_and_lets_no_text_drive_the_terminal() {
    let scene = with_program(Scene::user(), "misuse.c");
    let script = "sleep 600 & exec 5<program; sleep 0.5; kill $!; wait; exec 5<&- 6>\"$(printf 'new\\033[2J')\"; ./program overflow; true";
    guarded(&scene, &["--epoch", "20ms"], &["sh", "-c", script]).status(ALARM).run();
    let shown = scene.cordon(["report", "b"]).run();
    let made = format!("make at {}/misuse.c:{}", scene.work.display(), line_of("MADE"));
    for text in [
        "overflow of an object of 40 bytes",
        &made,
        "should be",
        "\"escaped\\n\"",
        "+ 6 ",
        "alarm.core",
        "with --record",
    ] {
        shown.shows(text);
    }
    assert!(!shown.stdout.contains('\x1b'));
}

#[test]
fn a_recording_alone_has_its_alarm_and_culprit() {
    let scene = with_program(Scene::user(), "misuse.c");
    guarded(&scene, &["--record"], &["./program", "overflow"]).status(ALARM).run();
    scene.cordon(["rm", "b"]).run();
    scene.cordon(["export", "b.1", "sent"]).run();
    for subject in ["b", "b.1", "./sent"] {
        let alarm = &scene.cordon(["report", subject, "--json"]).json()["alarms"][0];
        assert_eq!((&alarm["object"]["size"], &alarm["culprit"]["stack"][0]["line"]), (&40.into(), &line_of("SPOILT")));
    }
    scene.cordon(["report", "other"]).status(OWN_ERROR).run().says("other");
}
