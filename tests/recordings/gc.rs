//! `gc` and `rm`.

use std::fs;

use cordon_log::Hash;
use cordon_testkit::{Disk, OWN_ERROR, Scene, Signal, until, until_some};

use crate::{CHANCE, files_in, record, recording};

/// Writes a file that is large enough to be stored, and returns a way to see whether it is.
fn input<'a>(scene: &'a Scene, name: &str) -> impl Fn() -> bool + use<'a> {
    let content = format!("{name}\n").repeat(5000);
    scene.write(name, &content);
    move || cordon_log::Catalog::in_state_directory(&scene.state).store().path(Hash::of(content.as_bytes())).exists()
}

#[test]
fn it_frees_exactly_what_no_recording_uses() {
    let scene = Scene::user();
    scene.cordon(["gc"]).run().shows("freed 0B");
    let [shared, own] = ["shared", "own"].map(|name| input(&scene, name));
    record(&scene, "a", "cksum shared own").run();
    record(&scene, "b", "cksum shared").run();
    scene.cordon(["gc"]).run();
    assert!(shared() && own());

    scene.cordon(["rm", "a.1"]).run();
    scene.cordon(["gc"]).run();
    assert!(shared() && !own());
    scene.cordon(["verify", "b"]).run();

    scene.cordon(["rm", "b.1"]).run();
    scene.cordon(["rm", "b.1"]).status(OWN_ERROR).run().says("there is no recording");
    scene.cordon(["gc"]).run();
    assert_eq!(files_in(&scene, "content").first(), None);
    record(&scene, "b", "cksum shared").run().says("recording b.2");
    scene.cordon(["verify", "b"]).run();
}

#[test]
fn it_works_beside_a_recorder_and_spares_what_that_has_yet_to_log() {
    let scene = Scene::user();
    let [garbage, reused] = ["garbage", "reused"].map(|name| input(&scene, name));
    record(&scene, "old", "cksum garbage reused").run();
    scene.cordon(["rm", "old.1"]).run();

    // One byte is logged as it is, but makes the recorder count on the stored file for the rest.
    scene.host_sh("mkfifo gate").run();
    let open = fs::File::options().read(true).write(true).open(scene.path("gate")).unwrap();
    let script =
        "exec \"$0\" run --box new --record -- sh -c 'exec 3<reused; dd bs=1 count=1 <&3; read go; cksum <&3' <gate";
    let running = scene.host_sh(script).arg(&scene.binary).spawn();
    until("the first byte is read", || running.stdout() == "r");
    scene.cordon(["rm", "new.1"]).status(OWN_ERROR).run().says("still being made");
    scene.cordon(["gc"]).run();
    assert!(reused() && !garbage());

    std::io::Write::write_all(&mut &open, b"\n").unwrap();
    let run = running.wait();
    assert_eq!(scene.cordon(["replay", "new"]).run().stdout, run.stdout);
}

#[test]
fn recorders_and_imports_survive_constant_collection() {
    let scene = Scene::user();
    record(&scene, "first", CHANCE).run();
    scene.cordon(["export", "first", "run.cordon"]).run();
    scene.cordon(["rm", "first.1"]).run();
    let collecting = scene.host_sh("until [ -e stop ]; do \"$0\" gc; done").arg(&scene.binary).spawn();
    for round in 1..=4 {
        record(&scene, "b", CHANCE).run();
        scene.cordon(["verify", "b"]).run();
        scene.cordon(["rm", &format!("b.{round}")]).run();
        let name = scene.cordon(["import", "run.cordon"]).run().stdout;
        scene.cordon(["verify", name.trim()]).run();
        scene.cordon(["rm", name.trim()]).run();
    }
    scene.write("stop", "");
    collecting.wait();
}

#[test]
fn it_clears_up_after_a_killed_replay_but_not_under_a_running_one() {
    let scene = Scene::user();
    record(&scene, "b", "head -c 200000 /dev/zero").run();
    scene.cordon(["export", "b", "run.cordon"]).run();
    // Nothing reads the pipe, so the replay waits.
    scene.host_sh("mkfifo full").run();
    let _open = fs::File::options().read(true).write(true).open(scene.path("full")).unwrap();
    let mut replay = scene.host_sh("exec \"$0\" replay ./run.cordon >full").arg(&scene.binary).any_status().spawn();
    let log =
        until_some("it is unpacked", || files_in(&scene, "unpacked").into_iter().find(|it| it.ends_with("0.log")));
    scene.cordon(["gc"]).run();
    assert!(log.exists());

    replay.signal(Signal::KILL);
    replay.wait();
    until("it is cleared up", || {
        scene.cordon(["gc"]).run();
        files_in(&scene, "unpacked").is_empty()
    });
}

#[test]
fn it_frees_no_content_while_a_log_cannot_be_read() {
    let scene = Scene::user();
    let stored = input(&scene, "input");
    record(&scene, "b", "cksum input").run();
    let log = recording(&scene, "b").log;
    let mut bytes = fs::read(&log).unwrap();
    bytes[80] ^= 1;
    fs::write(log, bytes).unwrap();
    scene.cordon(["gc"]).status(OWN_ERROR).run().says("cordon rm b.1");
    assert!(stored());
}

#[test]
fn a_killed_export_leaves_nothing_that_it_misses() {
    let scene = Scene::user();
    record(&scene, "b", "true").run();
    scene.mkdir("out");
    let export = |options: &[&str]| {
        let strace = scene.host("strace").args(["-o", "trace"]).args(options).arg(&scene.binary);
        strace.args(["export", "b", "out/run.cordon"])
    };
    let left = || scene.host_sh("ls -A out; find $CORDON_HOME/unpacked -mindepth 1").run().stdout;
    let killed = "--inject=fsync:signal=KILL";
    export(&["--trace=open,fsync", killed]).status(128 + 9).run();
    assert_eq!(fs::read_dir(scene.path("out")).unwrap().count(), 0);

    // As on a file system that has no files without names.
    let nth = scene.read("trace").lines().position(|line| line.contains("O_TMPFILE")).unwrap() + 1;
    let no_tmpfile = format!("--inject=open:error=EOPNOTSUPP:when={nth}");
    export(&[&no_tmpfile, killed]).status(128 + 9).run();
    assert!(left().starts_with(".draft-"));
    scene.cordon(["gc"]).run();
    assert_eq!(left(), "");
    export(&[&no_tmpfile]).run();
    assert_eq!(left(), "run.cordon\n");
    scene.cordon(["verify", "out/run.cordon"]).run();
}

#[test]
fn it_frees_unfinished_indexes_and_those_of_logs_that_have_gone() {
    let scene = Scene::user();
    for name in ["kept", "gone"] {
        record(&scene, name, "true").run();
        scene.cordon(["timeline", name]).run();
    }
    scene.host_sh("cd $CORDON_HOME/recordings; rm gone.1; touch kept.1.index.mine; cp kept.1.index .draft-0").run();
    scene.cordon(["gc"]).run();
    let left = scene.host_sh("ls -A $CORDON_HOME/recordings").run().stdout;
    assert_eq!(left, "gone.last\nkept.1\nkept.1.index\nkept.1.index.mine\nkept.last\n");
}

#[test]
fn it_works_though_a_recording_has_lost_some_content() {
    let scene = Scene::user();
    let [kept, garbage] = ["kept", "garbage"].map(|name| input(&scene, name));
    record(&scene, "a", "cksum garbage").run();
    record(&scene, "b", "cksum kept").run();
    let damaged = recording(&scene, "b");
    fs::remove_file(damaged.store.path(damaged.inventory().unwrap().contents[0])).unwrap();
    scene.cordon(["rm", "a.1"]).run();
    scene.cordon(["gc"]).run();
    assert!(kept() && !garbage());
}

#[test]
fn export_rm_and_gc_work_on_a_full_disk() {
    let Some(disk) = Disk::new(Scene::user(), 48 << 20) else { return };
    disk.cordon(["ls"]).run();
    disk.fill();
    disk.cordon(["gc"]).run().shows("freed 0B");
    disk.make_room();

    let stored = input(&disk, "input");
    record(&disk, "b", "cksum input").run();
    for words in [&["export", "b", "saved"][..], &["gc"], &["rm", "b.1"], &["gc"]] {
        disk.fill();
        disk.cordon(words).run();
    }
    assert!(!stored());
    disk.make_room();
    disk.cordon(["verify", "./saved"]).run();
}
