//! The ways past a refusal: `--merge`, `--accept-risks`, and asking first with `--dry-run`.

use cordon_testkit::{OWN_ERROR, Scene};

use cordon_testkit::tree::tree;

#[test]
fn edits_that_do_not_overlap_are_merged_however_the_box_saved_them() {
    let saves = [
        "sed -i 1s/1/box/ f",
        "sed 1s/1/box/ f >t; cat t >f; rm t",
        "sed 1s/1/box/ f >t; rm f; cp t f; rm t",
        "mv f f~; sed 1s/1/box/ f~ >f; rm f~",
    ];
    for save in saves {
        for scene in Scene::everyone() {
            scene.host_sh("seq 5 >f; echo 1 >mode").run();
            scene.sh("b", &format!("{save}; chmod 700 mode")).run();
            scene.host_sh("sed -i 5s/5/host/ f; chmod 600 f; printf '\\0' >mode").run();
            scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("--merge");
            scene.cordon(["commit", "b", "--merge"]).run().says("2 of them merged");
            assert_eq!(
                scene.host_sh("xargs <f; stat -c '%a %s' f mode").run().stdout,
                "box 2 3 4 host\n600 15\n700 1\n"
            );
        }
    }
}

#[test]
fn one_overlap_keeps_everything_back() {
    let scene = Scene::user();
    scene.host_sh("seq 5 | tee clean >clash").run();
    scene.sh("b", "sed -i 1s/1/box/ clean clash").run();
    scene.host_sh("echo host >>clean; sed -i 1s/1/host/ clash").run();
    let before = tree(&scene.work);
    assert!(!scene.cordon(["commit", "b"]).status(OWN_ERROR).run().stderr.contains("--merge"));
    let refusal = scene.cordon(["commit", "b", "--merge"]).status(OWN_ERROR).run();
    assert!(!refusal.says("clash").stderr.contains("clean"));
    assert_eq!(tree(&scene.work), before);
    scene.cordon(["commit", "b", "--merge", "--force"]).run();
    assert_eq!(scene.host_sh("cat clean clash | xargs").run().stdout, "box 2 3 4 5 host box 2 3 4 5\n");
}

#[test]
fn a_dry_run_ends_as_the_commit_would_and_accepting_risks_accepts_no_conflict() {
    let scene = Scene::user();
    scene.write("f", "1\n");
    scene.sh("b", "echo x >>~/.bashrc; echo box >f").run();
    scene.write("f", "host\n");
    let rc = scene.home.join(".bashrc");
    for dry in [&["--dry-run"][..], &[]] {
        assert!(!rc.exists());
        scene.cordon(["commit", "b"]).args(dry).arg(&rc).status(OWN_ERROR).run().says("--accept-risks");
        scene.cordon(["commit", "b", "--accept-risks"]).args(dry).status(OWN_ERROR).run();
        let done = scene.cordon(["commit", "b", "--accept-risks"]).args(dry).arg(&rc).run();
        assert_eq!(done.says("1 change").stdout.contains(".bashrc"), !dry.is_empty());
    }
    assert_eq!([scene.read(rc), scene.read("f")], ["x\n", "host\n"]);
}
