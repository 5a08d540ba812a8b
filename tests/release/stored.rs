//! What earlier releases stored. `stored/make` wrote each numbered folder in `stored/`, and `stored/make-services` those in
//! `stored/services/`.

use cordon_testkit::{OWN_ERROR, Scene, json, until};

use crate::{bring, project};

/// For each format, a scene with its state directory and its exports, and what the recorded program printed.
fn formats() -> Vec<(Scene, String)> {
    let folders = project("tests/release/stored").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let unpack = |folder: std::path::PathBuf| {
        let scene = Scene::user();
        for name in ["state.tar.gz", "whole.cordon", "compact.cordon", "output"] {
            bring(&scene, folder.join(name), name);
        }
        // A box is its maker's, and that was some other user.
        let script = r#"mkdir -m 700 "$CORDON_HOME"; tar -xpf state.tar.gz --xattrs -C "$CORDON_HOME"
            sed -Ei "s/\"uid\":[0-9]+,\"gid\":[0-9]+/\"uid\":$(id -u),\"gid\":$(id -g)/" "$CORDON_HOME"/boxes/*/box.json"#;
        scene.host_sh(script).run();
        let output = scene.read("output");
        (scene, output)
    };
    let formats = Vec::from_iter(folders.filter(|path| path.join("state.tar.gz").exists()).map(unpack));
    assert!(!formats.is_empty());
    formats
}

#[test]
fn a_box_keeps_its_changes_and_its_options() {
    for (scene, output) in formats() {
        let changes = scene.cordon(["diff", "plain", "--json"]).json();
        let changes = changes.as_array().unwrap().iter().map(|it| json!([it["change"], it["kind"], it["path"]]));
        let expected = json!([
            ["deleted", "file", "/etc/group"],
            ["added", "dir", "/var/tmp/cordon-stored"],
            ["added", "file", "/var/tmp/cordon-stored/chance"],
            ["added", "symlink", "/var/tmp/cordon-stored/link"],
        ]);
        assert_eq!(json!(Vec::from_iter(changes)), expected);
        let seen = scene.sh("plain", "test ! -e /etc/group; id -u; cat /var/tmp/cordon-stored/link").run();
        assert_eq!(seen.says("--memory 1G").stdout, format!("0\n{}", &output[..17]));
    }
}

#[test]
fn recordings_and_exports_replay_and_can_be_investigated() {
    for (scene, output) in formats() {
        for (index, recording) in ["plain.1", "./whole.cordon", "./compact.cordon"].into_iter().enumerate() {
            scene.cordon(["verify", recording]).run();
            assert_eq!(scene.cordon(["replay", recording]).run().stdout, output);
            scene.cordon(["timeline", recording, "--kind", "delete"]).run().shows("/etc/group");
            scene.cordon(["files", recording, "--to", &index.to_string()]).run();
            assert_eq!(scene.read(format!("{index}/var/tmp/cordon-stored/chance")), output[..17]);
        }
    }
}

#[test]
fn an_alarm_is_still_reported() {
    for (scene, _) in formats() {
        scene.cordon(["report", "alarmed"]).run().shows("Variant 2 called write");
        scene.sh("alarmed", "touch new").any_status().run();
        scene.cordon(["commit", "alarmed"]).status(OWN_ERROR).run().says("alarm");
        scene.cordon(["rm", "alarmed"]).run();
        scene.cordon(["report", "alarmed.1"]).run().shows("Variant 2 called write");
    }
}

#[test]
fn a_service_starts_again_with_its_protection() {
    let scene = Scene::user();
    for version in project("tests/release/stored/services").read_dir().unwrap().map(|entry| entry.unwrap()) {
        for (name, protection) in
            [("plain", None), ("guarded", Some("recorded and guarded")), ("lockstep", Some("lockstep"))]
        {
            bring(&scene, version.path().join(format!("{name}.json")), "service.json");
            scene.cordon(["create", name]).run();
            scene.host_sh(&format!(r#"cp service.json "$CORDON_HOME/boxes/{name}/""#)).run();
            scene.cordon(["start", name]).run();
            until("the service greets", || scene.service_output(name).contains("hello from /\n"));
            let joined = scene.sh(name, "true").status(if protection.is_some() { OWN_ERROR } else { 0 }).run();
            joined.says(protection.unwrap_or_default());
            scene.cordon(["rm", "--force", name]).run();
        }
    }
}
