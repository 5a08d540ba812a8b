//! What the host changed meanwhile is never overwritten without a word.

use cordon_testkit::{OWN_ERROR, Scene, until};

use cordon_testkit::tree::tree;

const START: &str = "mkdir -p d/sub; echo old >f; echo old >d/sub/g";

pub fn conflicts(scene: &Scene) -> Vec<String> {
    let listed = scene.cordon(["diff", "b", "--json"]).json();
    let conflicting = listed.as_array().unwrap().iter().filter(|change| change["conflict"] == true);
    conflicting
        .map(|change| change["path"].as_str().unwrap().replace(&format!("{}/", scene.work.display()), ""))
        .collect()
}

#[test]
fn each_kind_of_host_change_stops_the_commit() {
    let cases = [
        ("echo box >>f", "echo host >f", "f"),
        ("echo box >>f", "cp -p f t; echo OLD >f; touch -r t f; rm t", "f"),
        ("echo box >>f", "chmod 600 f", "f"),
        ("echo box >>f", "rm f", "f"),
        ("rm f", "echo host >>f", "f"),
        ("echo box >new", "echo host >new", "new"),
        ("rm -r d", "echo host >d/sub/new", "d/sub/new"),
        ("rm -r d", "echo host >>d/sub/g", "d/sub/g"),
        ("rm -r d; mkdir d", "mkdir d/new", "d/new"),
        ("mv d e", "echo host >>d/sub/g", "d/sub/g"),
        ("chmod 700 d", "chmod 750 d", "d"),
        ("touch d/sub/new", "rm -r d/sub", "d/sub"),
    ];
    for (in_box, on_host, path) in cases {
        for scene in Scene::everyone() {
            scene.host_sh(START).run();
            scene.sh("b", &format!("{in_box}; touch other")).run();
            scene.host_sh(on_host).run();
            // A later run must not make the box forget.
            scene.sh("b", "true").run();
            let before = tree(&scene.work);
            assert_eq!(conflicts(&scene), [path], "{in_box} | {on_host}");
            scene
                .cordon(["commit", "b"])
                .status(OWN_ERROR)
                .run()
                .says(scene.path(path).to_str().unwrap())
                .says("--force");
            assert_eq!(tree(&scene.work), before);
            scene.cordon(["commit", "b", "--force"]).run();
            assert!(scene.path("other").exists());
        }
    }
}

#[test]
fn a_host_change_while_the_box_runs_is_found() {
    for on_host in ["echo host >f", "rm f"] {
        for scene in Scene::everyone() {
            scene.host_sh(START).run();
            let running = scene.sh("b", "echo box >>f; echo ready; exec sleep 1000").any_status().spawn();
            until("the box has written", || running.stdout().contains("ready"));
            scene.host_sh(on_host).run();
            assert_eq!(conflicts(&scene), ["f"]);
            scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("cordon stop b");
            drop(running);
            assert_eq!(conflicts(&scene), ["f"]);
        }
    }
}

#[test]
fn a_host_deletion_while_the_box_runs_is_told_from_the_boxs_own_deletions_renames_and_links() {
    let cases: [(_, &[_]); 5] = [
        ("rm other", &["f"]),
        ("mv other renamed", &["f"]),
        ("mv other d", &["f"]),
        ("ln other twin", &["f"]),
        ("ln f twin", &["f"]),
    ];
    for (besides, expected) in cases {
        for scene in Scene::everyone() {
            scene.host_sh(&format!("{START}; echo another >other")).run();
            let script = format!("echo box >>f; {besides}; echo ready; exec sleep 1000");
            let running = scene.sh("b", &script).any_status().spawn();
            until("the box has written", || running.stdout().contains("ready"));
            scene.host_sh("rm f").run();
            drop(running);
            assert_eq!(conflicts(&scene), expected, "{besides}");
        }
    }
}

#[test]
fn host_changes_that_the_box_saw_or_left_alone_are_no_conflict() {
    for scene in Scene::everyone() {
        scene.host_sh(&format!("{START}; echo old >opened")).run();
        scene.sh("b", "touch d/new; : >>opened; mkdir both; touch both/box").run();
        scene.host_sh("echo host >f; echo host >opened; chmod 700 d; touch d/host; mkdir both; touch both/host").run();
        scene.sh("b", "echo box >>f").run();
        assert_eq!(scene.changes("b").keys().collect::<Vec<_>>(), ["both/box", "d/new", "f"]);
        scene.cordon(["commit", "b"]).run();
        let shown = scene.host_sh("cat f opened; stat -c %a d; echo d/* both/*").run().stdout;
        assert_eq!(shown, "host\nbox\nhost\n700\nd/host d/new d/sub both/box both/host\n");
    }
}

#[test]
fn a_clone_knows_the_conflicts_of_its_parent() {
    let scene = Scene::user();
    scene.host_sh(START).run();
    scene.sh("parent", "echo box >>f; echo box >>d/sub/g").run();
    scene.cordon(["clone", "parent", "b"]).run();
    scene.host_sh("rm f").run();
    assert_eq!(conflicts(&scene), ["f"]);
}

#[test]
fn a_host_change_while_the_user_decides_is_found() {
    for scene in Scene::everyone() {
        for path in ["f", "linked", "d/sub/g"] {
            scene.host_sh(&format!("{START}; echo old >linked; ln -f linked twin")).run();
            scene.sh("b", "echo box >>f; echo box >>linked; rm -r d").run();
            let script = format!(
                r#": >../asked; (until grep -q Commit ../asked; do sleep 0.05; done; echo host >{path}; echo a) |
                "$0" commit b -i 2>../asked"#
            );
            scene.host_sh(&script).arg(&scene.binary).status(OWN_ERROR).run();
            assert!(scene.read("../asked").contains("changed on the host during the commit"));
            let contents =
                ["f", "linked", "d/sub/g"].map(|it| (scene.read(it), if it == path { "host\n" } else { "old\n" }));
            assert!(contents.iter().all(|(found, expected)| found == expected), "{contents:?}");
            scene.cordon(["rm", "b"]).run();
        }
    }
}
