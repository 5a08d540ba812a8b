//! Seals and heads, and what is left when a run or its log is cut short.

use std::fs;

use cordon_testkit::{OWN_ERROR, Scene, Signal, UNFAITHFUL, until};

use crate::{CHANCE, forge, head, listed, record, recording, unlock};

const COUNTING: &str = "while :; do date +%N; sleep 0.05; done";
/// Logs much that does not compress, and says how far it has got.
const GUZZLING: &str = "while :; do head -c 30000 /dev/urandom | cksum; done";

/// One of the two may lack the other's last lines: output is shown before it is logged, and passed on after.
#[track_caller]
fn assert_same_start(replayed: &str, seen: &str) {
    assert!(!replayed.is_empty() && (seen.starts_with(replayed) || replayed.starts_with(seen)), "{replayed}\n{seen}");
}

#[test]
fn a_kept_head_shows_truncation_and_rewriting() {
    let scene = Scene::user();
    let run = record(&scene, "b", CHANCE).run();
    let verify = || scene.cordon(["verify", "b", "--head", head(&run)]);
    verify().run().shows(head(&run));

    let log = recording(&scene, "b").log;
    let whole = fs::read(&log).unwrap();
    fs::write(&log, &whole[..whole.len() - 1]).unwrap();
    verify().status(UNFAITHFUL).run().says("cut short or rewritten");
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("unsealed");

    fs::write(&log, &whole).unwrap();
    forge(&scene, "b", |header, _| header.command = vec![b"innocent".to_vec()]);
    scene.cordon(["verify", "b"]).run();
    verify().status(UNFAITHFUL).run().says("cut short or rewritten");
}

#[test]
fn damage_to_the_log_or_to_stored_content_shows() {
    let scene = Scene::user();
    record(&scene, "b", CHANCE).run();
    let recording = recording(&scene, "b");
    let content = recording.store.path(recording.inventory().unwrap().contents[0]);
    for path in [&recording.log, &content] {
        let whole = fs::read(path).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() - 9] ^= 1;
        fs::write(unlock(path), flipped).unwrap();
        for verb in ["verify", "replay"] {
            scene.cordon([verb, "b"]).status(UNFAITHFUL).run().says("does not match its hash");
        }
        fs::write(path, whole).unwrap();
    }
    fs::remove_file(content).unwrap();
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("is missing");
}

#[test]
fn a_running_recording_replays_and_exports_so_far_and_survives_kill_9() {
    let scene = Scene::user();
    let mut running = record(&scene, "b", COUNTING).any_status().spawn();
    let mut so_far = String::new();
    until("ten lines replay", || {
        so_far = scene.cordon(["replay", "b"]).any_status().run().stdout;
        so_far.lines().count() >= 10
    });
    for options in [&[][..], &["--compact"]] {
        scene.cordon(["export", "b", "run.cordon"]).args(options).run().says("unsealed");
        assert!(scene.cordon(["replay", "./run.cordon"]).run().says("unsealed").stdout.starts_with(&so_far));
    }

    running.signal(Signal::KILL);
    // This waits for the box too, which has the other end of the output.
    let seen = running.wait().stdout;
    assert_eq!(listed(&scene, "b.1")["sealed"], false);
    let replayed = scene.cordon(["replay", "b"]).run();
    assert!(replayed.says("unsealed").stdout.starts_with(&so_far));
    assert_same_start(&replayed.stdout, &seen);
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("replay faithfully");
}

#[test]
fn a_full_disk_stops_the_run_and_leaves_a_replayable_prefix() {
    let scene = Scene::caller();
    let script = format!(
        "mkdir -p \"$CORDON_HOME/recordings\"
         mount -t tmpfs -o size=3M small \"$CORDON_HOME/recordings\"
         \"$0\" run --box b --record -- sh -c '{GUZZLING}' >seen || echo $? >status
         \"$0\" replay b"
    );
    let namespaces = if scene.is_root() { "-m" } else { "-rm" };
    let replayed = scene.host("unshare").args([namespaces, "sh", "-ec", &script]).arg(&scene.binary).run();
    replayed.says("the run was stopped").says("No space left").says("unsealed");
    assert_eq!(scene.read("status"), "125\n");
    assert_same_start(&replayed.stdout, &scene.read("seen"));
}

#[test]
fn max_log_stops_the_run_cleanly() {
    let scene = Scene::user();
    let run = scene.sh_with("b", &["--record", "--max-log", "1M"], GUZZLING).status(OWN_ERROR).run();
    run.says("--max-log");
    assert!(listed(&scene, "b.1")["log_bytes"].as_u64().unwrap() >= 1 << 20);
    scene.cordon(["verify", "b", "--head", head(&run)]).run();
    assert_same_start(&scene.cordon(["replay", "b"]).run().says("size limit").stdout, &run.stdout);
}

#[test]
fn a_recording_from_a_later_release_is_refused() {
    let scene = Scene::user();
    record(&scene, "b", "true").run();
    scene.cordon(["export", "b", "run.cordon"]).run();
    for (path, word) in [(recording(&scene, "b").log, "b"), (scene.path("run.cordon"), "./run.cordon")] {
        let mut bytes = fs::read(&path).unwrap();
        bytes[12..16].copy_from_slice(&(cordon_log::FORMAT_VERSION + 1).to_le_bytes());
        fs::write(path, bytes).unwrap();
        scene.cordon(["replay", word]).status(OWN_ERROR).run().says("upgrade cordon");
    }
}

#[test]
fn verify_counts_what_was_sealed_and_shows_its_progress_on_a_terminal_only() {
    let scene = Scene::user();
    let busy = "echo audited; timeout 2 sh -c 'while seq 100000 >/dev/null; do :; done' || true";
    let run = scene.sh_with("b", &["--record", "--guard"], busy).run();
    let count_and_head = run.stderr.lines().find_map(|line| line.split_once("is sealed: ")).unwrap().1;
    assert_eq!(scene.cordon(["verify", "b"]).run().shows(count_and_head).stderr, "");
    let command = format!("{} verify b", scene.binary.display());
    scene.host("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm").run().shows("replaying");
}
