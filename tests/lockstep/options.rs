//! Lockstep beside the other options of a run.

use cordon_testkit::{ALARM, OWN_ERROR, Scene, USAGE, until};

use crate::{TWO, alarms, build, caught, run, source, with_program};

#[test]
fn a_recording_holds_the_alarm_and_replays_up_to_it() {
    let scene = with_program("harm");
    caught(&scene, run(&scene, &["--variants", "2", "--record"], &["./program", "leak"]), "before\n");
    assert_eq!(scene.cordon(["replay", "b"]).any_status().run().stdout, "before\n");
    scene.cordon(["report", "b", "-o", "page.html"]).run();
    assert!(scene.read("page.html").contains("Variant 2 called write"));
    scene.cordon(["export", "b", "run.cordon"]).run();
    scene.cordon(["report", "./run.cordon"]).run().shows("Variant 2 called write");
}

#[test]
fn the_guard_and_the_variants_each_catch_their_own() {
    let scene = with_program("harm");
    let both = ["--variants", "2", "--guard", "--record"];
    caught(&scene, run(&scene, &both, &["./program", "leak"]), "before\n");
    scene.write("heap.c", "int main() { char *volatile p = malloc(8); p[8] = 1; write(1, \"after\", 5); }");
    scene.host("gcc").args(["-w", "heap.c", "-o", "heap"]).run();
    assert_eq!(run(&scene, &both, &["./heap"]).status(ALARM).run().stdout, "");
    assert_eq!(alarms(&scene)[1]["scanner"], "heap");
}

#[test]
fn a_service_comes_back_after_an_alarm() {
    let scene = with_program("harm");
    let script = "echo up; read order; [ $order = stay ] || ./program leak";
    scene.write("order", "leak\n");
    let options = ["--variants", "2", "--on-alarm", "restart"];
    // The box's files go back to what they were, and the host's are seen as they are now.
    let running = scene.sh_with("b", &options, &format!("sleep 0.2; exec <order; {script}")).any_status().spawn();
    until("it has come back", || running.stdout().starts_with("up\nbefore\nup\n"));
    std::fs::write(scene.path("order"), "stay\n").unwrap();
    let output = running.wait().stdout;
    assert!(output.ends_with("before\nup\n") && !output.contains("0x"), "{output}");
    assert_eq!(alarms(&scene).len(), output.matches("before").count());
}

#[test]
fn a_frozen_box_stays_until_it_is_stopped() {
    let scene = with_program("harm");
    let command = run(&scene, &["--variants", "2", "--on-alarm", "freeze"], &["./program", "leak"]);
    command.status(ALARM).run().says("is frozen");
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"][0]["state"], "suspended");
    scene.cordon(["stop", "b"]).run();
}

#[test]
fn a_service_is_started_again_with_its_builds() {
    let scene = Scene::user();
    build(&scene, "waiting", "one", &[]);
    build(&scene, "waiting", "other", &["-O2"]);
    run(&scene, &["--detach", "--variant", "one", "--variant", "other"], &["name", "outside"]).run();
    for round in 1..=2 {
        until("it waits", || scene.cordon(["logs", "b"]).run().stdout.matches("waiting").count() == round);
        run(&scene, TWO, &["true"]).status(OWN_ERROR).run();
        scene.cordon(["stop", "b"]).run();
        (round == 1).then(|| scene.cordon(["start", "b"]).current_dir("/").run());
    }
    // A service that replaces it inherits the builds, of which the first is run in place of `name`.
    run(&scene, &["--detach"], &["name", "outside"]).run().says("keeps the old one's --variants");
    until("it waits", || scene.cordon(["logs", "b"]).run().stdout.matches("waiting").count() == 3);
    scene.cordon(["stop", "b"]).run();
}

#[test]
fn what_stays_alike_is_warned_of() {
    let scene = Scene::user();
    build(&scene, "harm", "fixed", &["-no-pie"]);
    run(&scene, TWO, &["./fixed", "leak"]).run().shows("main is at 0x40").says("fixed is not position-independent");
    assert!(!run(&scene, TWO, &["true"]).run().stderr.contains("position-independent"));
}

#[test]
fn a_follower_is_held_to_the_boxs_memory() {
    let scene = Scene::user();
    scene.write("case.h", source("replay/cases/case.h"));
    scene.write("hog.c", "#include \"case.h\"\nint main() { memset(malloc(SIZE), 1, SIZE); sleep(20); }");
    scene.host_sh("gcc -fno-builtin hog.c -DSIZE=1 -o small; gcc -fno-builtin hog.c -DSIZE=200000000 -o large").run();
    let options = ["--variant", "small", "--variant", "large", "--memory", "64M"];
    run(&scene, &options, &["hog"]).status(OWN_ERROR).run().says("variant 2 used more memory");
}

#[test]
fn bad_options_are_explained() {
    let scene = Scene::user();
    scene.write("text", "#!/bin/sh\n");
    for (options, status, message) in [
        (&["--variants", "1"][..], USAGE, "2..=6"),
        (&["--variant", "/bin/true"], USAGE, "once for each build"),
        (&["--variants", "2", "--variant", "/bin/true"], USAGE, "cannot be used with"),
        (&["--window", "1s"], USAGE, "--variants"),
        (&["--variant", "missing", "--variant", "/bin/true"], 127, "missing\": no such file"),
        (&["--variant", "/bin/true", "--variant", "missing"], OWN_ERROR, "has no program"),
        (&["--variant", "/bin/true", "--variant", "text"], OWN_ERROR, "not a script"),
        (&["--variant", "/bin/true", "--variant", "/bin/true", "--display"], OWN_ERROR, "has a display"),
    ] {
        run(&scene, options, &["true"]).status(status).run().says(message);
    }
}
