//! What a power cut leaves of recordings, exports and alarms. The testkit's injector stops cordon at each step.

use std::fs;

use cordon_testkit::{ALARM, Disk, Errno, FIRST_TASK, Fault, Scene, UNFAITHFUL};

use crate::{compile, files_in, head, listed, record};

/// Every call by which a file gets a name, loses one or reaches the disk.
const STEPS: [&str; 6] = ["fsync", "linkat", "rename", "renameat2", "chmod", "unlink"];

fn new_disk() -> Option<Disk> {
    Disk::new(Scene::user(), 48 << 20)
}

/// Writes a file that the store does not have.
fn input(scene: &Scene, name: &str) {
    scene.write(name, format!("{name}\n").repeat(5000));
}

/// Tries `trial` with a fault at each use of each call, until it says that the fault never came.
fn at_every_step(calls: &[&str], mut trial: impl FnMut(Fault) -> bool) {
    let stops = |call: &&str| (1..).take_while(|nth| trial(Fault::kill(call).nth(*nth))).count();
    assert!(calls.iter().map(stops).sum::<usize>() > 2, "it was hardly ever stopped");
}

/// Says whether cordon was stopped.
fn is_stopped(scene: &Scene, fault: &Fault, args: &[&str]) -> bool {
    let done = scene.cordon_with_faults(args, &[fault.clone().in_task(FIRST_TASK)]).output;
    assert!([0, 128 + 9].contains(&done.status), "{fault}: {}", done.stderr);
    done.status != 0
}

#[test]
fn a_sealed_recording_is_on_disk_with_its_content() {
    for cut in [Disk::cut, Disk::cut_uncommitted] {
        let Some(disk) = new_disk() else { return };
        // The first makes the state directory, and the last stores too many files to sync each by itself.
        disk.host_sh("mkdir many; for n in $(seq 300); do seq $n 1000 >many/$n; done").run();
        for (name, script) in [("first", "date"), ("again", "date"), ("many", "cksum many/*")] {
            let run = record(&disk, name, script).run();
            cut(&disk);
            disk.boot();
            disk.cordon(["verify", name, "--head", head(&run)]).run();
        }
    }
}

#[test]
fn content_that_a_killed_recorder_stored_is_synced_by_the_next_to_use_it() {
    let Some(disk) = new_disk() else { return };
    record(&disk, "old", "cksum /dev/null").run();
    input(&disk, "input");
    // As a recorder leaves it: named, and only in the page cache.
    let content = fs::read(disk.path("input")).unwrap();
    disk.write(
        cordon_log::Catalog::in_state_directory(&disk.state).store().path(cordon_log::Hash::of(&content)),
        content,
    );
    record(&disk, "new", "cksum input").run();
    disk.cut();
    disk.boot();
    disk.cordon(["verify", "new"]).run();
}

#[test]
fn a_cut_at_any_step_of_sealing_leaves_no_seal_without_its_content() {
    let Some(disk) = new_disk() else { return };
    record(&disk, "old", "cksum /dev/null").run();
    let mut seals = Vec::new();
    at_every_step(&["fsync", "linkat", "sync_file_range"], |fault| {
        let name = format!("b{}", seals.len());
        input(&disk, &name);
        let run = ["run", "--rm", "--box", &name, "--record", "--", "cksum", &name];
        let is_told = disk.cordon_with_faults(run, &[fault.clone().in_task("log")]).output.stderr.contains("is sealed");
        disk.cut();
        disk.boot();

        let is_sealed = listed(&disk, &format!("{name}.1"))["sealed"] == true;
        assert!(is_sealed || !is_told, "{fault}");
        disk.cordon(["verify", &name]).status(if is_sealed { 0 } else { UNFAITHFUL }).run();
        disk.sh_with("next", &["--rm", "--record"], &format!("cksum {name}")).run();
        disk.cordon(["gc"]).run();
        disk.cordon(["verify", "next"]).run();
        seals.push(is_sealed);
        !is_told
    });
    assert!(seals.contains(&false));
    disk.cordon(["verify", "old"]).run();
}

#[test]
fn a_failed_sync_is_not_called_a_seal() {
    let Some(disk) = new_disk() else { return };
    let fault = Fault::fail("fsync", Errno::IO).in_task("log").nth(1);
    let done = disk.cordon_with_faults(["run", "--box", "b", "--record", "--", "true"], &[fault]).output;
    assert_eq!(done.status, cordon_testkit::OWN_ERROR);
    assert!(!done.says("Input/output error").stderr.contains("is sealed"));
    assert_eq!(listed(&disk, "b.1")["sealed"], false);
}

#[test]
fn a_cut_at_any_step_of_an_import_leaves_it_whole_or_absent_and_harms_no_other() {
    let Some(disk) = new_disk() else { return };
    input(&disk, "input");
    record(&disk, "b", "cksum input").run();
    disk.cordon(["export", "b", "run.cordon"]).run();
    disk.cordon(["rm", "b.1"]).run();
    record(&disk, "old", "cksum /dev/null").run();
    disk.cordon(["gc"]).run();
    let contents = || files_in(&disk, "").into_iter().filter(|it| !it.is_symlink()).count();
    let before = contents();
    at_every_step(&STEPS, |fault| {
        let is_stopped = is_stopped(&disk, &fault, &["import", "run.cordon"]);
        (if is_stopped { Disk::cut } else { Disk::cut_uncommitted })(&disk);
        disk.boot();
        disk.cordon(["verify", "old"]).run();
        let all = disk.cordon(["ls", "--json"]).json();
        let imported = all["recordings"].as_array().unwrap().iter().find(|it| it["box"] == "b");
        assert!(imported.is_some() || is_stopped, "{fault}");
        if let Some(name) = imported.map(|it| it["name"].as_str().unwrap()) {
            disk.cordon(["verify", name]).run();
            disk.cordon(["rm", name]).run();
        }
        disk.cordon(["gc"]).run();
        assert_eq!(contents(), before, "{fault}");
        is_stopped
    });
}

#[test]
fn a_cut_at_any_step_of_writing_a_file_leaves_the_old_or_the_new() {
    let Some(disk) = new_disk().map(Disk::with_work) else { return };
    record(&disk, "b", "date").run();
    for command in [&["export", "b"][..], &["report", "b", "-o"]] {
        disk.cordon(command).arg("whole").run();
        let whole = fs::read(disk.path("whole")).unwrap();
        let args = [command, &["out/file"]].concat();
        at_every_step(&STEPS, |fault| {
            disk.write("out/file", "old");
            disk.settle();
            let is_stopped = is_stopped(&disk, &fault, &args);
            (if is_stopped { Disk::cut } else { Disk::cut_uncommitted })(&disk);
            disk.boot();
            let left = fs::read(disk.path("out/file")).unwrap();
            assert!(left == whole || is_stopped && left == b"old", "{command:?} {fault}");
            disk.cordon(["gc"]).run();
            assert_eq!(disk.host_sh("ls -A out").run().stdout, "file\n", "{command:?} {fault}");
            is_stopped
        });
    }
}

#[test]
fn the_number_of_a_removed_recording_is_not_used_again() {
    let Some(disk) = new_disk() else { return };
    record(&disk, "b", "true").run();
    disk.cordon(["rm", "b", "b.1"]).run();
    disk.cut();
    disk.boot();
    record(&disk, "b", "true").run().says("recording b.2");
}

#[test]
fn an_alarm_is_on_disk_with_its_evidence() {
    let Some(disk) = new_disk() else { return };
    compile(
        &disk,
        "overflow",
        "#include <stdlib.h>\nint main(int n) { volatile char *p = malloc(24); p[23 + n] = 0; }",
    );
    disk.cordon(["create", "b"]).run();
    disk.settle();
    disk.cordon(["run", "--box", "b", "--guard", "--", "./overflow"]).status(ALARM).run();
    let evidence = || disk.host_sh("cksum $CORDON_HOME/boxes/b/alarms/1/*").run().stdout;
    let before = evidence();
    assert!(before.contains("alarm.json") && before.contains("core"), "{before}");
    disk.cut();
    disk.boot();
    assert_eq!(evidence(), before);
}
