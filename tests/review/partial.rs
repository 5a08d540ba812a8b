//! Committing some changes and keeping the rest.

use cordon_testkit::{OWN_ERROR, Scene};

#[test]
fn a_path_brings_the_folders_above_it_and_no_more() {
    for scene in Scene::everyone() {
        scene.sh("b", "mkdir -m 750 new new/sub; echo 1 >new/sub/yes; echo 2 >new/no").run();
        scene.cordon(["commit", "b", "./new/../new/sub/yes"]).run().says("keeps 1 other");
        assert_eq!(scene.host_sh("find new; stat -c %a new").run().stdout, "new\nnew/sub\nnew/sub/yes\n750\n");
        assert_eq!(scene.changes("b"), [("new/no".into(), "added".into())].into());
        assert_eq!(scene.sh("b", "cat new/sub/yes new/no; echo 3 >>new/sub/yes").run().stdout, "1\n2\n");
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.read("new/sub/yes"), "1\n3\n");
    }
}

#[test]
fn the_box_follows_the_host_again_where_it_was_committed() {
    for scene in Scene::everyone() {
        scene.host_sh("echo old >f; echo old >gone").run();
        scene.sh("b", "echo box >f; rm gone; touch rest").run();
        scene.cordon(["commit", "b", "f", "gone"]).run();
        scene.host_sh("echo later >f; echo back >gone").run();
        assert_eq!(scene.sh("b", "cat f gone").run().stdout, "later\nback\n");
        assert_eq!(scene.changes("b").keys().collect::<Vec<_>>(), ["rest"]);
    }
}

#[test]
fn half_of_a_move_is_not_committed_unasked() {
    for scene in Scene::everyone() {
        scene.host_sh("mkdir old; echo kept | tee old/f a >c").run();
        scene.sh("b", "mv old new; mv a b; echo more >>b; mv c d").run();
        for half in ["old", "new", "a", "b"] {
            scene.cordon(["commit", "b", half]).status(OWN_ERROR).run();
        }
        scene.cordon(["commit", "b", "a", "b"]).run();
        scene.cordon(["commit", "b", "new", "c", "--force"]).run();
        assert_eq!(scene.host_sh("ls | xargs").run().stdout, "b new old\n");
        scene.cordon(["commit", "b", "--interactive"]).stdin("y\ny\n").run();
        assert_eq!(scene.host_sh("ls | xargs; cat new/f d").run().stdout, "b d new\nkept\nkept\n");
    }
}

#[test]
fn a_path_with_no_change_is_an_error_and_nothing_is_applied() {
    let scene = Scene::user();
    scene.sh("b", "touch f").run();
    scene.cordon(["commit", "b", "f", "typo"]).status(OWN_ERROR).run().says("no change at").says("typo");
    assert!(!scene.path("f").exists());
}

#[test]
fn a_path_may_lead_through_a_link_of_the_host() {
    let scene = Scene::user();
    scene.host_sh("mkdir real; ln -s real alias").run();
    scene.sh("b", "touch alias/f alias/g").run();
    scene.cordon(["commit", "b", "alias/f"]).run();
    assert_eq!(scene.changes("b").keys().collect::<Vec<_>>(), ["real/g"]);
}

#[test]
fn interactive_commit_asks_about_each_change() {
    let scene = Scene::user();
    scene.sh("b", "echo first >a; touch b; mkdir c d; touch c/1 c/2 d/1 d/2 e").run();
    let ask = || scene.cordon(["commit", "b", "--interactive"]);
    ask().stdin("y\n").status(OWN_ERROR).run().says("nothing was committed");
    assert!(!scene.path("a").exists());

    ask().stdin("what\nd\ny\nn\ny\ns\nn\ny\nq\n").run().says("leave it in the box").says("+first");
    assert_eq!(scene.host_sh("find * | sort | xargs").run().stdout, "a c c/1 c/2 d d/2\n");
    ask().stdin("a\n").run().says("is removed");
    assert!(scene.path("e").exists());
}
