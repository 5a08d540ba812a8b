//! `cordon undo`.

use cordon_testkit::{Fault, OWN_ERROR, Scene};

use crate::conflicts::conflicts;
use cordon_testkit::tree::{AGE, differences, tree};

const START: &str =
    "mkdir -p d/sub e gone; echo 1 >f; echo 2 >d/g; echo 3 >gone/h; ln -s f l; mkfifo p; setfattr -n user.a -v 1 f
    echo 4 >linked; ln linked e/twin; echo 5 >one; ln one other; echo 6 >d/sub/i";
const EDIT: &str =
    "echo box >>f; chmod 700 e; rm -r gone l p one; mkdir l; echo box | tee -a linked >l/new; ln l/new new; mv d moved";
const LOOK: &str = "find . -printf '%p %y %m\\n' | sort; cat f linked new moved/g moved/sub/i";

#[test]
fn the_host_is_as_before_and_the_box_has_its_changes_again() {
    for paths in [&[][..], &["f", "e", "gone", "l", "p", "one", "linked", "new", "d", "moved"]] {
        for scene in Scene::everyone() {
            scene.host_sh(&format!("{START}; {AGE}")).run();
            let seen = scene.sh_with("b", &["--nice", "19"], &format!("{EDIT}; {LOOK}")).run().stdout;
            let (before, changes) = (tree(&scene.work), scene.changes("b"));
            scene.cordon(["commit", "b"]).args(paths).run().says("cordon undo");
            scene.cordon(["undo"]).run();
            let but_the_top = |tree: cordon_testkit::tree::Tree| tree.into_iter().skip(1).collect();
            assert_eq!(differences(&but_the_top(tree(&scene.work)), &but_the_top(before)), "");
            assert_eq!(scene.changes("b"), changes);
            assert_eq!(scene.sh("b", &format!("{LOOK}; nice")).run().stdout, format!("{seen}19\n"));
            scene.cordon(["undo"]).status(OWN_ERROR).run().says("no commit");
            scene.cordon(["commit", "b"]).run();
            assert_eq!(scene.host_sh(LOOK).run().stdout, seen);
        }
    }
}

#[test]
fn what_force_overwrote_comes_back_and_is_a_conflict_again() {
    let scene = Scene::user();
    scene.write("f", "old\n");
    scene.sh("b", "echo box >f; touch rest").run();
    scene.write("f", "host\n");
    scene.cordon(["commit", "b", "f", "--force"]).run();
    scene.cordon(["rm", "b"]).run();
    scene.cordon(["undo", "b"]).run();
    assert_eq!(scene.read("f"), "host\n");
    assert_eq!(conflicts(&scene), ["f"]);
}

#[test]
fn later_work_is_never_lost() {
    for later in ["echo later >>f", "chmod 600 f", "rm f", "touch new/later", "echo later >gone"] {
        let scene = Scene::user();
        scene.host_sh("echo old | tee f >gone").run();
        scene.sh("b", "echo box >f; mkdir new; rm gone").run();
        scene.cordon(["commit", "b"]).run();
        scene.host_sh(later).run();
        let before = tree(&scene.work);
        scene.cordon(["undo"]).status(OWN_ERROR).run().says("has changed since");
        assert_eq!(tree(&scene.work), before);
    }
}

#[test]
fn commits_are_undone_latest_first_and_spare_a_new_box_of_the_same_name() {
    let scene = Scene::user();
    for text in ["1", "2"] {
        scene.sh("b", &format!("echo {text} >>f")).run();
        scene.cordon(["commit", "b"]).run();
    }
    scene.cordon(["undo"]).run();
    assert_eq!(scene.read("f"), "1\n");
    scene.cordon(["undo"]).run().says("b-undone-1");
    assert!(!scene.path("f").exists());
    assert_eq!(["b", "b-undone-1"].map(|name| scene.sh(name, "cat f").run().stdout), ["1\n2\n", "1\n"]);
}

#[test]
fn a_confined_program_goes_back_as_the_box_made_it() {
    let scene = Scene::user();
    scene.sh("b", "echo '#!/bin/true' >tool; chmod +x tool").run();
    scene.cordon(["commit", "b", "--confined"]).run();
    scene.cordon(["undo"]).run();
    assert_eq!(scene.host_sh("ls -A").run().stdout, "");
    assert_eq!(scene.sh("b", "ls -A; cat tool").run().stdout, "tool\n#!/bin/true\n");
}

#[test]
fn gc_frees_what_is_kept_and_a_commit_too_large_to_keep_says_so() {
    let scene = Scene::user();
    scene.host_sh("fallocate -l 2049M large; echo old >small").run();
    scene.sh("b", "rm large small").run();
    scene.cordon(["commit", "b", "small"]).run();
    scene.cordon(["gc"]).run().says("1 commit can no longer be undone");
    scene.cordon(["commit", "b", "--dry-run"]).run().says("could not be undone");
    scene.cordon(["commit", "b"]).run().says("cannot be undone");
    scene.cordon(["undo"]).status(OWN_ERROR).run().says("no commit");
}

#[test]
fn an_undo_that_is_killed_at_any_step_loses_nothing() {
    for call in ["rename", "renameat", "renameat2", "unlinkat", "mknodat"] {
        for nth in 1.. {
            let scene = Scene::user();
            scene.host_sh("echo old | tee f >gone").run();
            scene.sh("b", "echo box | tee f >new; rm gone").run();
            scene.cordon(["commit", "b"]).run();
            let trace = scene.cordon_with_faults(["undo"], &[Fault::kill(call).nth(nth)]);
            scene.cordon(["undo"]).any_status().run();
            assert_eq!(scene.host_sh("ls -A | xargs; cat *").run().stdout, "f gone\nold\nold\n", "{call} {nth}");
            assert_eq!(scene.sh("b", "ls -A | xargs; cat *").run().stdout, "f new\nbox\nbox\n", "{call} {nth}");
            if !trace.has_struck() {
                break;
            }
        }
    }
}
