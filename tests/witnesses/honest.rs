//! Honest programs that do what could pass for a lie.

use cordon_testkit::{Scene, until};

use crate::{PYTHON, confirmed, record, timeline};

#[test]
fn every_way_to_change_a_file_is_confirmed() {
    for scene in Scene::everyone() {
        scene.write("changes.py", include_str!("changes.py"));
        scene.write("old", "the host's\n".repeat(20_000));
        let script = format!(
            "cp -a old copy; cp old /dev/shm/copy; cat old old >twice; echo more >>old; echo less >twice; rm copy
            for i in 1 2 3; do echo $i >again; done; head -c 7 >first; cat; {PYTHON} -IS changes.py
            sqlite3 db 'pragma journal_mode=wal; create table t(x); insert into t values(randomblob(99999)); vacuum'"
        );
        confirmed(&scene, &record(&scene, &[], &script).stdin("some input, in two parts").run());
    }
}

#[test]
fn processes_that_race_for_the_same_names_are_confirmed() {
    for scene in Scene::everyone() {
        scene.host("gcc").args(["-xc", "-", "-o", "churn"]).stdin(include_str!("churn.c")).run();
        let run = record(&scene, &[], "./churn; echo -$(ls here | wc -l)").run();
        assert_eq!(run.stdout.lines().map(|line| line.parse::<i32>().unwrap()).sum::<i32>(), 0);
        confirmed(&scene, &run);
    }
}

#[test]
fn variants_are_confirmed() {
    let scene = Scene::user();
    confirmed(&scene, &record(&scene, &["--variants", "2"], "seq 9999 >list; cp list copy; tac copy | tail -1").run());
}

#[test]
fn a_host_that_changes_files_meanwhile_is_no_contradiction() {
    let scene = Scene::user();
    scene.write("read", "old\n".repeat(9999));
    scene.write("written", "old\n");
    let script =
        "exec 3>>written; echo ready; until grep -q new read; do cp read copy; flock read true; echo box >&3; done";
    let run = record(&scene, &[], script).spawn();
    until("it has begun", || run.stdout().contains("ready"));
    for size in 1..200 {
        scene.write("read", "x".repeat(size * 7919 % 50_000));
        scene.write("written", size.to_string());
    }
    scene.write("read", "new\n");
    assert!(!run.wait().stderr.contains("witnesses"));
    scene.cordon(["verify", "b"]).run();
}

#[test]
fn writers_that_race_or_are_killed_are_at_most_doubted() {
    let scene = Scene::user();
    let script = "for word in a bb ccc; do (for i in $(seq 400); do echo $word; done) & done >shared; wait
        for i in 1 2; do dd if=/dev/zero of=cut$i bs=8k & until [ -s cut$i ]; do sleep 0.01; done; kill -9 $!; done";
    assert!(!record(&scene, &[], script).run().stderr.contains("witnesses"));
    scene.cordon(["verify", "b"]).run();
    assert!(timeline(&scene, "b", "witness").iter().all(|entry| entry["doubt"].is_string()));
}

#[test]
fn a_signal_that_ends_a_process_waits_for_its_last_write_to_be_logged() {
    let scene = Scene::user();
    let script = "for i in 1 2; do dd if=/dev/zero of=cut$i bs=8k & until [ -s cut$i ]; do sleep 0.01; done
        kill $!; wait; done";
    confirmed(&scene, &record(&scene, &[], script).run());
}

#[test]
fn many_files_under_a_small_limit_on_descriptors_are_confirmed() {
    let scene = Scene::user();
    let script = "ulimit -n 256; \"$0\" run --box b --record -- sh -c 'for i in $(seq 99); do echo $i >f$i; done'";
    confirmed(&scene, &scene.host_sh(script).arg(&scene.binary).run());
}
