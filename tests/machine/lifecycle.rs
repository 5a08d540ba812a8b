//! A machine answers to the same words as a box.

use std::time::Duration;

use cordon_testkit::{OWN_ERROR, Scene, until};

use crate::{boxes, with_machine};

#[track_caller]
fn assert_state(scene: &Scene, state: &str) {
    assert_eq!(boxes(scene), [("m".into(), state.into())]);
}

#[test]
fn a_service_is_joined_suspended_stopped_and_started_again() {
    let scene = Scene::user();
    scene.machine("m").run();
    let service = "echo start >>/starts; trap 'echo bye; exit' TERM; while :; do echo tick; sleep 0.1 || :; done";
    scene.sh_with("m", &["--detach"], service).run();
    let logs = || scene.cordon(["logs", "m"]).run().stdout;
    until("it ticks", || logs().contains("tick"));
    assert_eq!(scene.sh("m", "cat /starts").run().stdout, "start\n");
    scene.cordon(["rm", "m"]).status(OWN_ERROR).run().says("is running");

    scene.cordon(["suspend", "m"]).run();
    assert_state(&scene, "suspended");
    // What it had already sent is still on its way.
    std::thread::sleep(Duration::from_millis(500));
    let before = logs();
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(logs(), before);
    scene.cordon(["resume", "m"]).run();
    until("it ticks again", || logs() != before);

    scene.cordon(["stop", "m"]).run();
    assert_state(&scene, "stopped");
    assert!(logs().contains("bye"));
    scene.cordon(["start", "m"]).run();
    assert_state(&scene, "running");
    until("it has started twice", || scene.sh("m", "cat /starts").run().stdout == "start\nstart\n");
    scene.cordon(["rm", "--force", "m"]).run();
    assert_eq!(boxes(&scene), []);
}

#[test]
fn a_clone_has_the_disk_and_shares_no_change() {
    let scene = with_machine();
    scene.sh("m", "echo first >/note").run();
    scene.cordon(["clone", "m", "twin"]).run();
    assert_eq!(scene.sh("twin", "cat /note; uname -n; echo second >/note").run().stdout, "first\ntwin\n");
    scene.cordon(["rm", "twin"]).run();
    assert_eq!(scene.sh("m", "cat /note").run().stdout, "first\n");
    let disk = scene.state.join("boxes/m/machine/disk.qcow2").metadata().unwrap();
    assert!(disk.len() < 16 << 20, "{} bytes for one small file", disk.len());
    for word in ["diff", "commit"] {
        scene.cordon([word, "m"]).status(OWN_ERROR).run().says("is a machine");
    }
}

#[test]
fn a_guest_that_crashes_ends_its_run_and_can_be_run_again() {
    let scene = with_machine();
    let crash = scene.sh("m", "echo kept >/note; sync; echo c >/proc/sysrq-trigger; sleep 999");
    crash.status(OWN_ERROR).run().says("switched itself off").says("Kernel");
    assert_eq!(scene.sh("m", "cat /note").run().stdout, "kept\n");
}

#[test]
fn qemu_has_no_privilege_and_ends_with_its_machine() {
    let scene = with_machine();
    scene.sh_with("m", &["--detach"], "sleep 999").run();
    let holders =
        format!("find /proc/[0-9]*/fd -lname '{}/*/disk.qcow2' 2>/dev/null | cut -d/ -f3", scene.state.display());
    let statuses = || scene.host_sh(&format!("for pid in $({holders}); do cat /proc/$pid/status; done")).run().stdout;
    let all = statuses();
    let qemu = all.split("Name:").find(|status| status.trim_start().starts_with("qemu")).expect("a QEMU");
    for line in ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(qemu.contains(line), "{qemu}");
    }
    scene.cordon(["stop", "m"]).run();
    assert_eq!(statuses(), "");
}
