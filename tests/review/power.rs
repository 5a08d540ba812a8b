//! Boxes and commits on a disk that loses its power, or is full.

use cordon_testkit::{Disk, Fault, OWN_ERROR, Scene};
use rustix::mount::UnmountFlags;

use crate::beside::Paused;

const SIZE: u64 = 64 << 20;

#[test]
fn what_a_box_synced_survives_and_the_box_needs_force_from_then_on() {
    for scene in Scene::everyone() {
        let Some(disk) = Disk::new(scene, SIZE) else { return };
        disk.write("doc", "precious\n");
        let script = "echo synced >a; sync a .; echo synced | dd of=b oflag=dsync status=none; sync .; echo unsynced >t; mv t doc";
        let run = Paused::new(&disk, &[], script, "true");
        disk.cut();
        drop(run);
        disk.boot();
        disk.cordon(["diff", "b"]).run().says("uncleanly");
        assert_eq!(disk.sh("b", "cat a b").run().stdout, "synced\nsynced\n");
        disk.cordon(["clone", "b", "c"]).run();
        for name in ["b", "c"] {
            disk.cordon(["commit", name, "--accept-risks"]).status(OWN_ERROR).run().says("uncleanly");
        }
        assert_eq!(disk.read("doc"), "precious\n");
        disk.cordon(["commit", "b", "a", "--force"]).run();
    }
}

#[test]
fn a_box_that_has_stopped_is_whole_and_clean() {
    let Some(disk) = Disk::new(Scene::user(), SIZE) else { return };
    disk.write("f", "old\n");
    disk.sh("b", "sed -i s/old/new/ f").run();
    disk.cordon(["create", "c", "--nice", "19"]).run();
    disk.cut_uncommitted();
    disk.boot();
    disk.cordon(["commit", "b"]).run();
    assert_eq!([disk.read("f"), disk.sh("c", "nice").run().stdout], ["new\n", "19\n"]);
}

/// Kills `arguments` at each of its calls that order what reaches the disk, cuts the power, and has `check` look.
fn at_every_step(prepare: impl Fn(&Scene), arguments: &[&str], check: impl Fn(&Scene, &str)) {
    for call in ["fsync", "fdatasync", "syncfs", "rename", "renameat", "renameat2"] {
        for nth in 1.. {
            let Some(disk) = Disk::new(Scene::user(), SIZE).map(Disk::with_work) else { return };
            prepare(&disk);
            disk.settle();
            let trace = disk.cordon_with_faults(arguments, &[Fault::kill(call).nth(nth)]);
            disk.cut();
            disk.boot();
            assert!(!disk.cordon(["ls"]).run().stderr.contains("damaged"), "{call} {nth}");
            check(&disk, &format!("{call} {nth}"));
            if !trace.has_struck() {
                break;
            }
        }
    }
}

#[test]
fn a_run_that_loses_power_at_any_step_commits_no_torn_file() {
    let prepare = |scene: &Scene| drop(scene.write("f", "old\n"));
    at_every_step(prepare, &["run", "--box", "b", "--", "sh", "-c", "echo new >f"], |scene, step| {
        scene.cordon(["commit", "b"]).any_status().run();
        assert!(["old\n", "new\n"].contains(&&*scene.read("f")), "{step}");
    });
}

#[test]
fn a_commit_that_loses_power_at_any_step_can_be_finished_and_undone() {
    let prepare = |scene: &Scene| {
        scene.host_sh("echo old | tee f >gone").run();
        scene.sh("b", "echo box | tee f >new; rm gone").run();
    };
    at_every_step(prepare, &["commit", "b"], |scene, step| {
        let look = || scene.host_sh("ls -A | xargs; cat *").run().stdout;
        scene.cordon(["commit", "b"]).any_status().run();
        assert_eq!(look(), "f new\nbox\nbox\n", "{step}");
        scene.cordon(["undo"]).run();
        assert_eq!(look(), "f gone\nold\nold\n", "{step}");
    });
}

#[test]
fn a_box_that_has_filled_the_disk_can_be_committed_from_cleaned_and_removed() {
    for fill in ["cat /dev/zero >big", "mkdir big; seq 20000 | (cd big; xargs touch 2>/dev/null)"] {
        for scene in Scene::everyone() {
            let Some(disk) = Disk::new(scene, 32 << 20) else { return };
            disk.sh("b", &format!("echo work >f; {fill} && exit 1 || true")).run();
            disk.cordon(["commit", "b", "f"]).run();
            assert_eq!(disk.read("f"), "work\n");
            // Each new mount makes the next start need more room than the last. Only this thread sees them.
            for number in 0..30 {
                let at = disk.mkdir(disk.home.join(number.to_string()));
                rustix::mount::mount_bind(&at, &at).unwrap();
            }
            disk.sh("b", "rm -r big").run();
            disk.sh("b", &format!("{fill} || true")).run();
            disk.cordon(["rm", "b"]).run();
            for number in 0..30 {
                rustix::mount::unmount(disk.home.join(number.to_string()), UnmountFlags::DETACH).unwrap();
            }
        }
    }
}

#[test]
fn gc_removes_what_a_killed_clone_left() {
    let scene = Scene::user();
    scene.sh("b", "echo 1 >f").run();
    assert_eq!(scene.cordon_with_faults(["clone", "b", "c"], &[Fault::kill("renameat2")]).output.status, 137);
    let count = || scene.state.join("boxes").read_dir().unwrap().count();
    assert!(count() > 1);
    cordon_testkit::until("gc has removed it", || {
        scene.cordon(["gc"]).run();
        count() == 1
    });
}
