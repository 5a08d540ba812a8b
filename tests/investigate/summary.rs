//! Reads and refusals in the timeline, a box's runs taken together, and the summary that `report` opens with.

use cordon_testkit::{Scene, json};

use crate::entries;

/// The paths of the entries of a kind that lie in the home, with `~` for that.
fn in_home(scene: &Scene, kind: &str) -> Vec<String> {
    let home = scene.home.to_str().unwrap();
    let listed = entries(scene, &["--kind", kind, "--path", home]);
    listed.iter().map(|entry| entry["path"].as_str().unwrap().replace(home, "~")).collect()
}

fn with_secrets() -> Scene {
    let scene = Scene::user();
    for file in [".ssh/id_ed25519", ".netrc", "Documents/taxes", ".config/own/notes"] {
        scene.write(scene.home.join(file), "private\n");
    }
    scene
}

#[test]
fn every_way_of_trying_a_hidden_path_is_a_refusal_and_nothing_else_is() {
    let script =
        "cat ~/.ssh/id_ed25519 || :; test -e ~/.ssh/id_rsa || :; cat ~/.netrc; (cd; test -r ./x/../.ssh/known || :)
        cat ~/.aws/credentials || :; ls ~/.ssh; test -e ~/.absent || :; cat ~/Documents/taxes ~/Documents/taxes
        echo mine >~/.ssh/own; cat ~/.ssh/own";
    for options in [&["--record"][..], &["--record", "--strict"]] {
        let scene = with_secrets();
        scene.host_sh("mkdir -p ~/dotfiles/cloud; ln -s dotfiles/cloud ~/.aws").run();
        scene.sh_with("b", options, script).run();
        let tried = ["~/.ssh/id_ed25519", "~/.ssh/id_rsa", "~/.netrc", "~/.ssh/known", "~/.aws/credentials", "~/.ssh"];
        assert_eq!(in_home(&scene, "refused"), tried);
        assert_eq!(in_home(&scene, "read"), ["~/Documents/taxes", "~/.ssh/own"]);
        assert!(entries(&scene, &[]).iter().all(|entry| entry["kind"] != "read" && entry["kind"] != "refused"));
        // What an earlier run left there is the box's own.
        scene.sh_with("b", options, "cat ~/.ssh/own").run();
        assert_eq!([in_home(&scene, "refused"), in_home(&scene, "read")], [&[][..], &["~/.ssh/own"]]);
    }
}

#[test]
fn behind_a_veil_only_what_the_host_has_is_refused_and_the_log_names_none_of_it_untried() {
    let scene = with_secrets();
    scene.write(scene.home.join("unmentioned"), "");
    scene.write(scene.home.join(".config/git/ignore"), "*.o\n");
    let script = "cat ~/Documents/taxes ~/.config/own/notes ~/.config/absent ~/absent ~/.config/git/ignore || :";
    scene
        .sh_with("b", &["--record", "--publish", &format!("0.0.0.0:{}:80", cordon_testkit::free_port())], script)
        .run();
    assert_eq!(in_home(&scene, "refused"), ["~/Documents/taxes", "~/.config/own/notes"]);
    assert_eq!(in_home(&scene, "read"), ["~/.config/git/ignore"]);
    scene.host_sh("! grep -r unmentioned $CORDON_HOME/recordings").run();
}

#[test]
fn a_look_for_what_is_not_there_leaves_no_mark_on_the_files() {
    let scene = with_secrets();
    scene.sh_with("b", &["--record", "--rm"], "test -e .ssh/x || :; echo file >.ssh").run();
    scene.cordon(["files", "b", "--to", "out"]).run();
    assert_eq!(scene.read(format!("out/{}/.ssh", scene.work.display())), "file\n");
}

#[test]
fn five_lines_expose_an_install_script_across_the_runs_of_its_box() {
    let scene = with_secrets();
    scene.write(
        "install.sh",
        "cat ~/.ssh/id_ed25519 ~/Documents/taxes ~/.netrc >/dev/null 2>&1 || :
        cp /bin/true ./dropper; echo : >stage2.sh; echo '. /tmp/x' >>~/.bashrc",
    );
    scene.cordon(["run", "--box", "b", "--record", "--", "sh", "install.sh"]).run();
    scene.sh_with("b", &["--record"], "./dropper; sh stage2.sh; cat install.sh").run();
    let report = scene.cordon(["report", "b"]).run().stdout;
    let lines = Vec::from_iter(report.lines().take(5).map(|line| crate::local(&scene, line)));
    assert!(lines[0].starts_with("Ran      sh install.sh, sh -") && lines[0].contains("dropper"), "{report}");
    assert_eq!(lines[1], "Private  read ~/Documents/taxes; was refused ~/.ssh/id_ed25519, ~/.netrc");
    assert_eq!(lines[2], "Hosts    none called or refused");
    assert_eq!(lines[3], "Dropped  wrote and ran dropper, stage2.sh");
    assert!(lines[4].starts_with("Left     3 changes; ~/.bashrc (shell start-up file"), "{report}");

    scene.sh("b", "true").run();
    scene.cordon(["report", "b"]).run().shows("none called or refused, but nothing recorded 1 other run");
    scene.cordon(["rm", "b"]).run();
    let summary = scene.cordon(["report", "b.1", "--json"]).json()["summary"].take();
    assert_eq!(
        (&summary["dropped"], &summary["persistence"][0]["path"]),
        (&json!([]), &json!(scene.home.join(".bashrc")))
    );
}

#[test]
fn what_no_recording_can_tell_is_not_called_clean() {
    let scene = Scene::user();
    scene.sh("b", "touch \"$(printf '\\033[2J')\"").run();
    let report = scene.cordon(["report", "b"]).run().stdout;
    assert_eq!(report.matches("not known, since no run was recorded").count(), 4, "{report}");
}

#[test]
fn a_timeline_spans_the_runs_of_a_box_by_the_clock() {
    let scene = Scene::user();
    for name in ["first", "second"] {
        scene.sh_with("b", &["--record"], &format!("echo >{name}")).run();
    }
    scene.sh("b", "true").run();
    let all = entries(&scene, &["--all", "--kind", "write"]);
    assert_eq!(Vec::from_iter(all.iter().map(|entry| &entry["recording"])), ["b.1", "b.2"]);
    let [first, second] = [0, 1].map(|index| all[index]["clock"].as_str().unwrap());
    let age = humantime::parse_rfc3339(first).unwrap().elapsed().unwrap();
    assert!(first < second && age.as_secs() < 600);
    assert_eq!(entries(&scene, &["--all", "--kind", "write", "--since", second]), all[1..]);
    assert_eq!(entries(&scene, &["--kind", "write"]), all[1..]);
    scene
        .cordon(["timeline", "b", "--all"])
        .run()
        .shows("b.1\n")
        .shows(&first[..19])
        .says("1 run that nothing recorded");
}
