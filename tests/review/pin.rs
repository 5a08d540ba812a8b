//! Folders that a box keeps seeing as they were.

use cordon_testkit::{OWN_ERROR, Scene};

#[test]
fn a_pin_keeps_still_and_is_committed_against_the_real_host() {
    for scene in Scene::everyone() {
        scene.host_sh("mkdir -p d/e; seq 9 | tee both mine theirs gone >d/e/f; ln -s mine link").run();
        let look = "find . -printf '%p %m %T@ %l\\n' | sort; cat theirs gone";
        let before = scene.host_sh(look).run().stdout;
        scene.cordon(["create", "b", "--pin", "."]).run();
        scene.host_sh("sed -i 1s/.*/host/ both theirs; rm gone; touch new").run();
        assert_eq!(scene.sh("b", look).run().stdout, before);
        scene.cordon(["diff", "b"]).run().shows("no changes");

        scene.sh("b", "sed -i 9s/.*/box/ both mine; mv d moved; : >>theirs").run();
        scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("both changed on the host");
        scene.cordon(["commit", "b", "mine", "d", "moved"]).run();
        scene.cordon(["clone", "b", "c"]).run();
        assert_eq!(scene.sh("c", "tail -qn1 mine moved/e/f gone; ls -d d || :").run().stdout, "box\n9\n9\n");
        assert_eq!(Vec::from_iter(scene.changes("b").into_keys()), ["both"]);
        scene.cordon(["commit", "b", "--merge"]).run();
        let after = scene.host_sh("ls | xargs; sed -sn '1p;9p' both theirs moved/e/f | xargs").run().stdout;
        assert_eq!(after, "both link mine moved new theirs\nhost box host 9 1 9\n");
    }
}

#[test]
fn a_pin_neither_holds_nor_shows_what_is_hidden() {
    let scene = Scene::user();
    scene.host_sh("mkdir sub; echo sesame | tee .env >sub/.env; echo later >a.key").run();
    scene.sh_with("b", &["--pin", "."], "test ! -s .env").run();
    scene.host_sh("! grep -rq sesame $CORDON_HOME; rm -r sub a.key").run();
    assert_eq!(scene.sh_with("b", &["--hide", "*.key"], "cat .env sub/.env a.key").run().stdout, "");
    assert_eq!(scene.sh_with("b", &["--expose", ".env"], "cat .env sub/.env").run().stdout, "sesame\n");
}

#[test]
fn only_a_project_is_pinned_unasked() {
    let scene = Scene::user();
    let policy = scene.write("p.toml", "pin = '$PROJECT'");
    scene.host_sh("git init -q; git init -q ~; mkdir sub").run();
    for (name, directory) in [("in-home", scene.home.clone()), ("in-project", scene.path("sub"))] {
        scene.cordon(["create", name, "--policy"]).arg(&policy).current_dir(directory).run();
    }
    scene.host_sh("touch f ~/f").run();
    scene.sh("in-home", "test -e f -a -e ~/f").run();
    scene.sh("in-project", "test ! -e f -a -e ~/f").run();
    for unfit in ["/", "f", "typo", "/proc"] {
        scene.cordon(["create", "b", "--pin", unfit]).status(OWN_ERROR).run().says("cannot pin");
    }
}
