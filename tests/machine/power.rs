//! What a power cut of the host leaves of a machine.

use cordon_testkit::{Disk, Scene, until};

/// A disk with a machine named `m`, which has been through one cut.
fn with_machine() -> Option<Disk> {
    let disk = Disk::new(Scene::caller(), 2 << 30)?;
    disk.machine("m").run();
    cut_and_boot(&disk);
    Some(disk)
}

fn cut_and_boot(disk: &Disk) {
    disk.cut();
    disk.boot();
}

#[test]
fn what_a_guest_synced_or_left_when_it_stopped_is_on_disk() {
    let Some(disk) = with_machine() else { return };
    for (options, word) in [(&["--detach"][..], "plain"), (&["--detach", "--record"], "recorded")] {
        disk.sh_with("m", options, &format!("echo {word} >note; sync note .; echo {word}; exec sleep 999")).run();
        until("it has synced", || disk.service_output("m").contains(word));
        cut_and_boot(&disk);
        assert_eq!(disk.sh("m", "cat note").run().stdout, format!("{word}\n"));
    }
    disk.sh_with("m", &["--record"], "echo unsynced >note").run().says("is sealed");
    cut_and_boot(&disk);
    disk.cordon(["verify", "m"]).run();
    assert_eq!(disk.sh("m", "cat note").run().stdout, "unsynced\n");
}

#[test]
fn a_snapshot_is_on_disk_and_is_replaced_or_removed_in_one_step() {
    let Some(disk) = with_machine() else { return };
    disk.sh_with("m", &["--detach"], "sleep 999").run();
    for word in ["old", "new"] {
        disk.sh("m", &format!("echo {word} >/dev/shm/note")).run();
        disk.cordon(["snapshot", "m", "s"]).run();
    }
    disk.cut_uncommitted();
    disk.boot();
    disk.cordon(["restore", "m", "s"]).run();
    assert_eq!(disk.sh("m", "cat /dev/shm/note").run().stdout, "new\n");
    disk.cordon(["stop", "m"]).run();

    let killed = disk.host("strace").args(["-o", "/dev/null", "--inject=unlink,unlinkat:signal=KILL:when=2"]);
    killed.arg(&disk.binary).args(["snapshot", "m", "s", "--remove"]).status(128 + 9).run();
    cut_and_boot(&disk);
    assert_eq!(disk.cordon(["snapshot", "m"]).run().stdout, "");
    let left = || disk.state.join("boxes/m/machine/snapshots").read_dir().unwrap().count();
    assert_eq!(left(), 1);
    disk.cordon(["gc"]).run();
    assert_eq!(left(), 0);
}
