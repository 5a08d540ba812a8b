//! `snapshot` and `restore`.

use cordon_testkit::{OWN_ERROR, until};

use crate::with_machine;

#[test]
fn memory_and_disk_come_back_together_any_number_of_times() {
    let scene = with_machine();
    scene.cordon(["snapshot", "m", "early"]).status(OWN_ERROR).run().says("not running");
    scene.sh_with("m", &["--detach"], "sleep 999").run();
    for tag in ["one", "two"] {
        scene.sh("m", &format!("echo {tag} | tee /dev/shm/note >/note")).run();
        scene.cordon(["snapshot", "m", tag]).run();
    }
    let restore = |name, tag| {
        scene.cordon(["restore", name, tag]).run();
        // The cache is dropped so that the disk itself is read.
        let script = "sync; echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/note /note; pgrep -c sleep
            echo later | tee /dev/shm/note >/note; sync";
        assert_eq!(scene.sh(name, script).run().stdout, format!("{tag}\n{tag}\n1\n"));
    };
    ["one", "two", "one"].into_iter().for_each(|tag| restore("m", tag));
    scene.cordon(["restore", "m", "three"]).status(OWN_ERROR).run().says("it has one, two");
    assert_eq!(scene.sh("m", "cat /dev/shm/note").run().stdout, "later\n");

    scene.cordon(["stop", "m"]).run();
    scene.cordon(["clone", "m", "twin"]).run();
    scene.cordon(["snapshot", "m", "two", "--remove"]).run();
    assert_eq!(scene.cordon(["snapshot", "m"]).run().stdout, "one\n");
    restore("twin", "two");
}

#[test]
fn a_recorded_service_replays_across_a_snapshot_and_after_a_restore() {
    let scene = with_machine();
    scene.sh_with("m", &["--detach", "--record"], "while :; do date +%N; sleep 0.1; done").run();
    let logs = || scene.service_output("m");
    let run_on = || {
        let before = logs();
        until("it prints", || logs() != before);
    };
    for word in ["snapshot", "restore"] {
        run_on();
        scene.cordon([word, "m", "s"]).run();
    }
    run_on();
    scene.cordon(["stop", "m"]).run();
    let [first, second] = ["m.1", "m.2"].map(|name| scene.cordon(["replay", name]).run().stdout);
    assert!(!first.is_empty() && !second.is_empty());
    assert_eq!(first + &second, logs());
}
