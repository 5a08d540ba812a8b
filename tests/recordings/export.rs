//! `export`, `import`, and files as recordings.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use cordon_testkit::{OWN_ERROR, Scene, UNFAITHFUL, USAGE};

use crate::{CHANCE, compile, files_in, forge, head, listed, record, recording, send_elsewhere, unlock};

#[test]
fn an_export_replays_for_another_user_with_the_originals_gone() {
    for scene in Scene::everyone() {
        compile(&scene, "own", "#include <stdio.h>\nint main(int n) { printf(\"%p\\n\", &n); }");
        scene.write("input", "a line of the host's\n".repeat(1000));
        let run = record(&scene, "b", &format!("./own; sha256sum input; {CHANCE}")).run();
        scene.cordon(["export", "b", "run.cordon"]).run().says("secrets");
        assert_eq!(fs::metadata(scene.path("run.cordon")).unwrap().permissions().mode() & 0o777, 0o600);

        let other = send_elsewhere(&scene, "run.cordon");
        drop(scene);
        assert_eq!(other.cordon(["replay", "./run.cordon"]).run().stdout, run.stdout);
        other.cordon(["verify", "./run.cordon", "--head", head(&run)]).run();
        assert_eq!(files_in(&other, ""), [""; 0].map(std::path::PathBuf::from), "replay leaves nothing behind");
        other.cordon(["replay", "run.cordon"]).status(OWN_ERROR).run().says("./run.cordon");
    }
}

#[test]
fn an_import_takes_the_next_number_and_keeps_its_head() {
    let scene = Scene::user();
    let run = record(&scene, "b", CHANCE).run();
    let before = listed(&scene, "b.1");
    scene.cordon(["export", "b.1", "run.cordon"]).run();
    scene.cordon(["rm", "b.1"]).run();
    scene.cordon(["gc"]).run();
    scene.cordon(["replay", "b.1"]).status(OWN_ERROR).run().says("there is no recording");

    assert_eq!(scene.cordon(["import", "run.cordon"]).run().stdout, "b.2\n");
    fs::remove_file(scene.path("run.cordon")).unwrap();
    scene.cordon(["gc"]).run();
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, run.stdout);
    scene.cordon(["verify", "b.2", "--head", head(&run)]).run();
    assert_eq!(listed(&scene, "b.2")["file_bytes"], before["file_bytes"]);
}

#[test]
fn several_recordings_share_a_file_and_their_content() {
    let scene = Scene::user();
    let runs = ["a", "b"].map(|name| record(&scene, name, CHANCE).run());
    let one = scene.cordon(["export", "--json", "a", "one"]).json();
    let both = scene.cordon(["export", "--json", "a", "b", "both"]).json();
    assert_eq!(one["file_bytes"], both["file_bytes"]);
    assert_eq!(both["bytes"], fs::metadata(scene.path("both")).unwrap().len());

    scene.cordon(["verify", "./both"]).run().shows("./both:a.1 is whole").shows("./both:b.1 is whole");
    scene.cordon(["replay", "./both"]).status(OWN_ERROR).run().says("./both:a.1, ./both:b.1");
    scene.cordon(["replay", "./both:c"]).status(OWN_ERROR).run().says("it has a.1, b.1");
    assert_eq!(scene.cordon(["replay", "./both:b"]).run().stdout, runs[1].stdout);
    assert_eq!(scene.cordon(["import", "both"]).run().stdout, "a.2\nb.2\n");
}

#[test]
fn a_flipped_cut_or_added_byte_shows_and_nothing_is_imported() {
    let scene = Scene::user();
    record(&scene, "b", "echo one").run();
    scene.cordon(["export", "b", "whole"]).run();
    let whole = fs::read(scene.path("whole")).unwrap();
    let flipped = [0, 9, 16, whole.len() / 2, whole.len() - 1].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    let resized = [0, 20, whole.len() / 2, whole.len() - 1].map(|length| whole[..length].to_vec());
    for damaged in flipped.into_iter().chain(resized).chain([[&whole[..], &[0]].concat()]) {
        scene.write("damaged", damaged);
        for verb in ["replay", "verify", "import"] {
            assert_eq!(scene.cordon([verb, "./damaged"]).status(UNFAITHFUL).run().says("damaged:").stdout, "");
        }
    }
    assert!(listed(&scene, "b.2").is_null());
}

#[test]
fn a_failed_export_leaves_the_old_file_and_nothing_else() {
    let scene = Scene::user();
    record(&scene, "b", "echo one").run();
    scene.write("out/run.cordon", "old");
    let limited = "trap '' XFSZ; ulimit -f 20; exec \"$0\" export b out/run.cordon";
    scene.host_sh(limited).arg(&scene.binary).status(OWN_ERROR).run().says("File too large");

    let log = recording(&scene, "b");
    fs::write(unlock(&log.store.path(log.inventory().unwrap().contents[0])), "rotten").unwrap();
    scene.cordon(["export", "b", "out/run.cordon"]).status(UNFAITHFUL).run().says("does not match its hash");
    assert_eq!(scene.read("out/run.cordon"), "old");
    assert_eq!(fs::read_dir(scene.path("out")).unwrap().count(), 1);
}

#[test]
fn only_a_regular_file_is_read_or_replaced() {
    let scene = Scene::user();
    record(&scene, "b", "true").run();
    scene.host_sh("mkfifo pipe; mkdir folder").run();
    for name in ["./pipe", "./folder"] {
        scene.cordon(["export", "b", name]).status(OWN_ERROR).run().says("not a regular file");
        scene.cordon(["verify", name]).status(OWN_ERROR).run().says("not a regular file");
    }
    assert!(fs::metadata(scene.path("pipe")).unwrap().file_type().is_fifo());
}

#[test]
fn an_incompatible_processor_is_refused_up_front_by_feature() {
    let scene = Scene::user();
    record(&scene, "b", "echo one").run();
    forge(&scene, "b", |header, _| header.features.push("avx4096".into()));
    scene.cordon(["export", "b", "run.cordon"]).run();
    let refused = scene.cordon(["replay", "./run.cordon"]).status(OWN_ERROR).run();
    assert_eq!(refused.says("avx4096").says("--cpu baseline").stdout, "");

    scene.sh_with("plain", &["--record", "--cpu", "baseline"], "echo one").run();
    assert!(recording(&scene, "plain").read().unwrap().header().features.is_empty());
    scene.cordon(["verify", "plain"]).run();
}

#[test]
fn a_dash_means_standard_output_or_input() {
    let scene = Scene::user();
    let run = record(&scene, "b", &format!("({CHANCE}) | cat")).run();
    for options in [&[][..], &["--compact"]] {
        let exported = scene.cordon(["export", "b", "-"]).args(options).run();
        exported.says("to standard output");
        let other = Scene::user();
        assert_eq!(other.cordon(["replay", "-"]).stdin(&*exported.bytes).run().stdout, run.stdout);
        other.cordon(["verify", "-", "--head", head(&run)]).stdin(&*exported.bytes).run();
        other.cordon(["timeline", "-"]).status(OWN_ERROR).run().says("cordon import -");
        for cut in [0, exported.bytes.len() - 1] {
            other.cordon(["import", "-"]).stdin(&exported.bytes[..cut]).status(UNFAITHFUL).run();
        }
        assert_eq!(other.cordon(["import", "-"]).stdin(exported.bytes).run().stdout, "b.1\n");
        other.cordon(["verify", "b", "--head", head(&run)]).run();
    }
    scene.cordon(["export", "--json", "b", "-"]).status(USAGE).run().says("standard output");
    scene.cordon(["files", "b", "--to", "-"]).status(USAGE).run().says("./-");
    for words in ["export b -", "import -"] {
        let command = format!("{} {words}", scene.binary.display());
        scene.host("script").args(["-qec", &command, "/dev/null"]).status(OWN_ERROR).run().shows("terminal");
    }
    assert_eq!(fs::read_dir(&scene.work).unwrap().count(), 0);
    scene.cordon(["export", "b", "./-"]).run();
    scene.cordon(["verify", "./-"]).run();
}
