//! `snapshot` and `restore` of a box's files.

use cordon_testkit::{Disk, Errno, Fault, OWN_ERROR, Scene, until};

const START: &str = "mkdir -p d/e; echo host | tee edited gone d/e/f >kept";
const GOOD: &str =
    "echo good | tee -a edited >one; ln one two; rm gone; mv d moved; ln -s one link; mkdir -m 0 shut; mkfifo pipe";
const BAD: &str =
    "echo bad | tee -a edited kept gone >junk; mv two three; rm -r moved link pipe; mkdir link; chmod 700 shut .";
const LOOK: &str = r"find . -name shut -prune -printf '%p %m\n' -o -type d -printf '%p %m\n' -o -printf '%p %m %n %l\n' \
    -type f -exec cat {} \; | sort";

/// Returns how the box looked at the snapshot `good`.
fn prepare(scene: &Scene) -> String {
    scene.host_sh(START).run();
    let good = scene.sh("b", &format!("{GOOD}; {LOOK}")).run().stdout;
    scene.cordon(["snapshot", "b", "good"]).run();
    good
}

#[test]
fn a_running_box_goes_back_and_forth_and_its_service_starts_again() {
    for scene in Scene::everyone() {
        scene.cordon(["run", "--box", "b", "--detach", "--", "sh", "-c", "echo up; exec sleep 999"]).run();
        let good = prepare(&scene);
        let changes = scene.changes("b");
        let bad = scene.sh("b", &format!("{BAD}; {LOOK}")).run().stdout;
        scene.cordon(["snapshot", "b", "bad"]).run();
        scene.cordon(["restore", "b", "typo"]).status(OWN_ERROR).run().says("no snapshot");
        for (tag, wanted) in [("good", &good), ("bad", &bad), ("good", &good)] {
            scene.cordon(["restore", "b", tag]).run();
            assert_eq!(&scene.sh("b", LOOK).run().stdout, wanted);
        }
        until("the service has started four times", || scene.service_output("b") == "up\n".repeat(4));
        scene.cordon(["snapshot", "b", "bad", "--remove"]).run();
        assert_eq!(scene.cordon(["snapshot", "b"]).run().stdout, "good\n");
        scene.cordon(["stop", "b"]).run();
        assert_eq!(scene.changes("b"), changes);
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.host_sh(LOOK).run().stdout, good);
    }
}

#[test]
fn a_file_that_has_not_changed_costs_no_room_and_a_full_disk_loses_nothing() {
    let Some(disk) = Disk::new(Scene::user(), 48 << 20) else { return };
    disk.sh("b", "head -c 9M /dev/urandom >large; echo 1 >small").run();
    for tag in ["1", "2", "3", "4", "5"] {
        disk.cordon(["snapshot", "b", tag]).run();
    }
    disk.sh("b", "echo more >>large; echo 2 >small").run();
    disk.host_sh("rm -r $CORDON_HOME/reserve").run();
    disk.fill();
    disk.cordon(["snapshot", "b", "6"]).status(OWN_ERROR).run().says("No space");
    disk.cordon(["restore", "b", "1"]).status(OWN_ERROR).run().says("No space");
    disk.make_room();
    assert_eq!(disk.sh("b", "cat small").run().stdout, "2\n");
    disk.cordon(["restore", "b", "5"]).run();
    disk.cut();
    disk.boot();
    assert_eq!(disk.sh("b", "cat small; wc -c <large").run().stdout, format!("1\n{}\n", 9 << 20));
}

#[test]
fn a_restore_that_is_struck_is_whole_or_not_at_all() {
    let scene = Scene::user();
    let good = prepare(&scene);
    let bad = scene.sh("b", &format!("{BAD}; {LOOK}")).run().stdout;
    let faults = [
        (Fault::kill("syncfs"), &bad),
        (Fault::fail("mknodat", Errno::NOSPC), &bad),
        (Fault::kill("renameat").nth(4), &good),
    ];
    for (fault, wanted) in faults {
        assert_eq!(scene.cordon_with_faults(["restore", "b", "good"], &[fault]).output.status, OWN_ERROR);
        assert_eq!(&scene.sh("b", LOOK).run().stdout, wanted);
    }
}
