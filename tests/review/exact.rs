//! A commit gives the tree that a native run gives.

use std::os::unix::fs::MetadataExt;

use cordon_testkit::{OWN_ERROR, Scene};

use cordon_testkit::tree::{tree, twins, twins_differ};

const START: &str =
    "mkdir -p d/sub e; echo 1 >f; echo 2 >d/g; echo 3 >d/sub/h; ln -s f l; mkfifo p; setfattr -n user.old -v 1 f d";

#[track_caller]
fn commits_exactly(scene: &Scene, start: &str, edit: &str) {
    twins(scene, start);
    let before = tree(&scene.path("boxed"));
    scene.host_sh(&format!("cd native; {edit}")).run();
    scene.sh("b", &format!("cd boxed; {edit}")).run();
    assert_eq!(tree(&scene.path("boxed")), before);
    scene.cordon(["commit", "b", "--force"]).run().says("is removed");
    let differences = twins_differ(scene);
    assert!(differences.is_empty(), "after {edit}\n{differences}");
}

macro_rules! edits {
    ($($name:ident: $edit:expr,)*) => {$(
        #[test]
        fn $name() {
            Scene::everyone().for_each(|scene| commits_exactly(&scene, START, $edit));
        }
    )*};
}

edits! {
    every_change_of_type: "rm -r d; echo hi >d; rm f; ln -s d f; rm l; mkdir l; touch l/x; rmdir e; mkfifo e; rm p; mkdir p",
    a_folder_made_anew: "rm -r d; mkdir -p d/sub; echo new >d/only",
    renamed_folders: "mv d moved; echo more >>moved/g; mv moved/sub e/; mkdir d",
    folders_that_trade_places: "mv d t; mv e d; mv t e",
    modes: "chmod 4750 f; chmod 3770 e; chmod 600 p; mkdir -m 711 new; chmod 500 d",
    closed_folders: "mkdir -p locked/in; echo x >locked/in/f; chmod 444 locked/in/f; chmod 555 locked/in locked",
    times: "touch -d 1999-01-01T00:00:00.123456789 f e new; touch -h -d 1960-01-01 l; echo more >>d/g",
    attributes: "setfattr -n user.a -v 0x00ff d/g e; setfattr -x user.old f d; touch n; setfattr -n user.empty n",
    access_lists: "setfacl -m u:$(id -u):r f; setfacl -d -m u:$(id -u):rx e; touch e/inherits",
    new_hard_links: "ln f hard; echo more >>hard; ln d/g e/g; echo n >n; ln n d/n; ln -P l l2",
    a_link_in_place_of_an_equal_file: "echo 1 >f; cp -p f d/g; ln -f f d/g",
    any_name: r#"touch 'a b' ./-dash "$(printf 'new\nline')" "$(printf '\377\376')" é .wh.f $(printf 'x%.0s' $(seq 255))"#,
}

#[test]
fn a_read_only_folder_of_the_host_is_changed_and_removed() {
    let start = "mkdir -p a b/c; touch a/f b/c/f; chmod 555 a b/c b";
    for scene in Scene::everyone() {
        commits_exactly(&scene, start, "chmod -R u+w a b; rm -r b; touch a/g; chmod 555 a");
    }
}

#[test]
fn what_even_its_owner_cannot_read() {
    for scene in Scene::everyone() {
        scene.sh("b", "mkdir d; echo secret >d/f; chmod 0 d/f d").run().says("2 changes");
        scene.cordon(["commit", "b"]).run();
        let shown = scene.host_sh("stat -c %a d; chmod 700 d; stat -c %a d/f; chmod 600 d/f; cat d/f").run();
        assert_eq!(shown.stdout, "0\n0\nsecret\n");
    }
}

#[test]
fn holes_stay_holes() {
    for scene in Scene::everyone() {
        scene.sh("b", "echo start >f; truncate -s 20G f; echo end >>f").run();
        scene.cordon(["commit", "b"]).run();
        let meta = scene.path("f").metadata().unwrap();
        assert_eq!(meta.len(), (20 << 30) + 4);
        assert!(meta.blocks() < 1 << 14, "{} blocks", meta.blocks());
        assert_eq!(scene.host_sh("head -c 6 f; tail -c 4 f").run().stdout, "start\nend\n");
    }
}

#[test]
fn paths_longer_than_the_kernel_takes_at_once() {
    let descend = |step: &str| format!("n=$(printf 'x%.0s' $(seq 200)); for i in $(seq 30); do {step} cd -P $n; done");
    let scene = Scene::user();
    scene.sh("b", &format!("{}; echo deep >f", descend("mkdir $n;"))).run();
    scene.cordon(["commit", "b"]).run();
    assert_eq!(scene.host_sh(&format!("{}; cat f", descend(""))).run().stdout, "deep\n");
}

#[test]
fn endless_nesting_is_refused_and_the_box_can_be_removed() {
    let scene = Scene::user();
    scene.sh("b", "mkdir -p $(printf 'd/%.0s' $(seq 450))").run();
    scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("nested too deeply");
    assert!(!scene.path("d").exists());
    scene.cordon(["rm", "b"]).run();
}

/// Root's box keeps the host's links together. An ordinary user's cannot, and commits the split that it saw.
#[test]
fn the_hard_links_of_the_host() {
    let start = "mkdir d; echo 1 >f; ln f d/g; echo 2 >h; ln h i; echo 3 >j; ln j k; echo 4 >d/m; ln d/m n";
    for scene in Scene::everyone() {
        if scene.is_root() {
            commits_exactly(&scene, start, "echo more >>f; ln f new; mv h renamed; chmod 600 renamed; mv j j2; mv d e");
        } else {
            scene.host_sh(start).run();
            scene.sh("b", "echo more >>f").run();
            scene.cordon(["commit", "b"]).run();
            assert_eq!([scene.read("f"), scene.read("d/g")], ["1\nmore\n", "1\n"]);
        }
    }
}

#[test]
fn owners() {
    for scene in Scene::everyone() {
        let owner = if scene.is_root() { "12:34".into() } else { format!("{}:{}", scene.uid, scene.gid) };
        commits_exactly(&scene, START, &format!("touch n; chown -h {owner} f e l n; chmod 6755 n"));
    }
}

#[test]
fn an_edited_file_keeps_the_attributes_that_a_box_cannot_see() {
    let scene = Scene::caller();
    let name = if scene.is_root() { "trusted.note" } else { "user.note" };
    commits_exactly(&scene, &format!("touch f; setfattr -n {name} -v kept f"), "echo more >>f");
}

#[test]
fn a_planted_link_is_never_followed() {
    for scene in Scene::everyone() {
        scene.write("victim/f", "safe\n");
        scene.write("d/f", "old\n");
        let victim = tree(&scene.path("victim"));
        scene.sh("one", "rm -r d; ln -s victim d; ln -s victim/f file").run();
        scene.sh("two", "echo two >d/f; echo two >d/new; chmod 700 d; echo two >file").run();
        scene.cordon(["commit", "one"]).run();
        scene.cordon(["commit", "two"]).status(OWN_ERROR).run();
        scene.cordon(["commit", "two", "--force"]).run();
        assert_eq!([scene.read("d/f"), scene.read("file")], ["two\n", "two\n"]);
        assert_eq!(tree(&scene.path("victim")), victim);
    }
}

#[test]
fn what_was_hidden_is_never_removed() {
    for scene in Scene::everyone() {
        scene.write("top/secret/key", "sesame");
        scene.write("top/plain", "x");
        scene
            .sh_with("b", &["--hide", "top/secret"], "rm -r top; mkdir -p top/secret; echo mine >top/secret/key")
            .run();
        scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("hidden from the box");
        scene.cordon(["commit", "b", "--force"]).run().says("key.cordon-kept-1");
        assert_eq!([scene.read("top/secret/key"), scene.read("top/secret/key.cordon-kept-1")], ["mine\n", "sesame"]);

        scene.sh_with("b", &["--hide", "top/secret"], "rm -r top").run();
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.read("top/secret/key"), "mine\n");
        assert!(!scene.path("top/plain").exists());
    }
}

#[test]
fn a_box_cannot_commit_into_the_state_directory() {
    for scene in Scene::everyone() {
        scene
            .sh("b", "mkdir -p $CORDON_HOME/commits/x; echo 1 >$CORDON_HOME/commits/x/swapping || true; touch f")
            .run();
        assert_eq!(scene.cordon(["diff", "b", "--json"]).json().as_array().unwrap().len(), 1);
        scene.cordon(["commit", "b", "--force"]).run();
        assert!(!scene.state.join("commits/x").exists());
    }
}

/// The scene's folders stand for the system's: they belong to whoever runs the tests, which is root if it can be.
#[test]
fn a_commit_that_needs_root_prints_the_command_for_it() {
    let (user, caller) = (Scene::user(), Scene::caller());
    let system = if caller.is_root() { caller.work.clone() } else { "/usr/local".into() };
    let target = system.join("cordon-test-tool");
    user.sh_with("b", &["--root"], &format!("echo x >{}; echo mine >own", target.display())).run();
    let refusal = user.cordon(["commit", "b"]).status(OWN_ERROR).run();
    let command =
        refusal.says("only root may change").stderr.lines().find_map(|line| line.trim().strip_prefix("sudo ")).unwrap();
    assert!(!user.path("own").exists());
    if caller.is_root() {
        caller.host_sh(command).run();
        assert_eq!([target, user.path("own")].map(|path| path.metadata().unwrap().uid()), [0, user.uid]);
        assert_eq!(user.cordon(["ls", "--json"]).json()["boxes"].as_array().unwrap().len(), 0);
    }
}

#[test]
fn a_file_that_may_be_written_keeps_its_owner() {
    let (user, caller) = (Scene::user(), Scene::caller());
    caller.host_sh("echo old >shared; chmod 666 shared").run();
    let shared = caller.path("shared");
    user.sh("b", "echo new >>$0").arg(&shared).run();
    user.cordon(["commit", "b"]).run();
    assert_eq!(caller.read("shared"), "old\nnew\n");
    assert_eq!(shared.metadata().unwrap().uid(), caller.uid);
}
