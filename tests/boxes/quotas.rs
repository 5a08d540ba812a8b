//! Quotas bind, say how, and name a breach.

use std::fs;
use std::path::{Path, PathBuf};

use cordon_testkit::{OWN_ERROR, Scene, USAGE, until};

use crate::{PYTHON, state};

#[test]
fn memory() {
    for scene in Scene::everyone() {
        let take = |megabytes: u32| {
            format!(
                "{PYTHON} -c 'import time; kept = b\"x\" * ({megabytes} << 20); time.sleep({})'",
                if megabytes > 128 { 600 } else { 0 }
            )
        };
        scene.sh_with("b", &["--memory", "128M"], &take(20)).run().says("enforcing --memory 128M by");
        scene.sh("b", &take(400)).status(137).run().says("memory quota (--memory 128M)");
        scene.sh("b", "head -c 400M /dev/zero >/dev/shm/f; sleep 600").status(137).run().says("memory quota");
    }
}

#[test]
fn memory_that_is_shared_or_merely_reserved_counts_once_or_not_at_all() {
    let script = "import mmap, os, time
reserved, shared = mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE | 0x4000), b'x' * (40 << 20)
for _ in range(3): os.fork()
time.sleep(0.3)";
    for scene in Scene::everyone() {
        scene.cordon(["run", "--memory", "128M", "--", PYTHON, "-c", script]).run();
    }
}

fn has_pids_controller() -> bool {
    let unified = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").unwrap_or_default();
    unified.contains("pids") || Path::new("/sys/fs/cgroup/pids/tasks").exists()
}

#[test]
fn processes() {
    for scene in Scene::everyone() {
        let start = |count: u32| format!("for n in $(seq {count}); do sleep 600 & done");
        if scene.uid == 0 && !has_pids_controller() {
            scene.sh_with("b", &["--pids", "10"], "true").status(OWN_ERROR).run().says("needs a cgroup");
            continue;
        }
        scene.sh_with("b", &["--pids", "10"], &start(9)).run().says("enforcing --pids 10 by");
        scene.sh("b", &start(10)).status(2).run().says("process quota (--pids 10)");
    }
}

#[test]
fn disk() {
    for scene in Scene::everyone() {
        scene
            .sh_with("b", &["--disk", "8M"], "head -c 2M /dev/zero >small; truncate -s 1G sparse")
            .run()
            .says("--disk 8M by polling");
        scene.sh("b", "head -c 12M /dev/zero >large; sleep 600").status(137).run().says("disk quota (--disk 8M)");
        scene.sh("b", "rm large").run();
        let unlisted = "exec 3>open; rm open; head -c 12M /dev/zero >&3; sleep 600";
        let closed = "mkdir closed; exec 3>closed/f; chmod 0 closed; head -c 12M /dev/zero >&3; sleep 600";
        for script in [unlisted, closed] {
            scene.sh("b", script).status(137).run().says("disk quota");
        }
    }
}

#[test]
fn a_process_that_is_not_dumpable_is_measured_too() {
    let scene = Scene::user();
    let script = |megabytes: u32, seconds: f32| {
        format!(
            "import ctypes, tempfile, time
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
unlisted = tempfile.TemporaryFile(dir='.'); unlisted.write(bytes({megabytes} << 20)); time.sleep({seconds})"
        )
    };
    let run = |script: String| scene.cordon(["run", "--disk", "8M", "--", PYTHON, "-c", &script]);
    run(script(1, 0.5)).run();
    run(script(12, 600.0)).status(137).run().says("disk quota (--disk 8M)");
}

#[test]
fn a_polled_quota_that_cannot_be_measured_stops_the_box() {
    for quota in ["--memory", "--disk"] {
        let scene = Scene::user();
        let run = scene.sh_with("b", &[quota, "1G"], "echo ready; sleep 600").any_status().spawn();
        until("the command runs", || run.stdout() == "ready\n");
        if run.stderr().contains("by cgroup") {
            continue;
        }
        let supervisor = scene.host("pgrep").args(["-P", &run.id().to_string()]).run().stdout;
        // It polls fewer than this, and has more open.
        scene.host("prlimit").args(["--nofile=8:", "--pid", supervisor.trim()]).run();
        assert_ne!(run.wait().says("cannot be enforced: Too many open files").status, 0);
    }
}

#[test]
fn a_breach_between_two_polls_is_still_a_failure() {
    let output = Scene::user().sh_with("b", &["--disk", "2M"], "fallocate -l 4M f").any_status().run();
    assert!([OWN_ERROR, 137].contains(&output.says("disk quota").status));
}

#[test]
fn a_services_breach_is_in_its_log() {
    let scene = Scene::user();
    scene.sh_with("b", &["--detach", "--disk", "2M"], "fallocate -l 4M f; sleep 600").run();
    until("the breach is logged", || scene.cordon(["logs", "b"]).run().stdout.contains("disk quota"));
}

#[test]
fn processors() {
    for scene in Scene::everyone() {
        let script = "nproc; taskset -c 0-1023 true 2>/dev/null || echo fixed; cat /proc/self/cgroup";
        let output = scene.sh_with("b", &["--cpus", "1"], script).run();
        if output.stderr.contains("--cpus 1 by processor affinity") {
            assert!(output.stdout.starts_with("1\nfixed\n"), "{}", output.stdout);
            scene.sh_with("b", &["--cpus", "0.5"], "true").status(OWN_ERROR).run().says("cannot enforce --cpus 0.5");
            continue;
        }
        output.says("--cpus 1 by cgroup");
        // A busy machine only lowers the share.
        let spin = "import time\nend = time.time() + 1\nwhile time.time() < end: pass\nprint(time.process_time())";
        let used = scene.cordon(["run", "--cpus", "0.2", "--", PYTHON, "-c", spin]).run().stdout;
        assert!(used.trim().parse::<f64>().unwrap() < 0.4, "{used}");
    }
}

#[test]
fn priority_cannot_be_raised_again() {
    for scene in Scene::everyone() {
        assert_eq!(scene.sh_with("b", &["--nice", "19"], "nice -n -5 nice").run().stdout, "19\n");
    }
}

#[test]
fn a_quota_that_is_senseless_or_cannot_be_enforced_is_refused_and_not_remembered() {
    let scene = Scene::user();
    for flags in [["--memory", "lots"], ["--cpus", "0"], ["--cpus", "NaN"], ["--pids", "0"], ["--nice", "40"]] {
        scene.sh_with("b", &flags, "true").status(USAGE).run().says(flags[0]);
    }
    scene.sh_with("b", &["--nice", "-20"], "true").status(OWN_ERROR).run().says("only root");
    scene.sh_with("b", &["--memory", "512"], "true").status(OWN_ERROR).run().says("without a unit");
    assert_eq!(state(&scene, "b"), None);
}

/// This process's group in each hierarchy that a box may use, and how that hierarchy's line in `/proc/PID/cgroup` begins.
fn own_groups() -> Vec<(String, PathBuf)> {
    let group = |line: &str| {
        let (start, own) = line.split_once(":/")?;
        let mounts = match start.split_once(':')?.1 {
            "" => vec!["unified", ""],
            name @ ("memory" | "pids") => vec![name],
            _ => return None,
        };
        let mut groups = mounts.into_iter().map(|mount| Path::new("/sys/fs/cgroup").join(mount).join(own));
        Some((format!("{start}:"), groups.find(|group| group.join("cgroup.procs").exists())?))
    };
    fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(group).collect()
}

#[test]
fn neither_a_quota_nor_suspending_takes_a_box_out_of_its_callers_group() {
    // Only root can make the groups.
    for scene in Scene::everyone().filter(|_| Scene::caller().is_root()) {
        let (groups, name) = (own_groups(), format!("cordon-test-{}", std::process::id()));
        let mut script = String::new();
        for (_, own) in &groups {
            // The user may make a group beside the caller's, and none beneath it.
            let parent = own.join(&name);
            fs::create_dir_all(parent.join("caller")).unwrap();
            [&parent, &parent.join("cgroup.procs"), &parent.join("caller/cgroup.procs")]
                .iter()
                .for_each(|it| scene.own(it));
            script += &format!("echo $PID >{}/caller/cgroup.procs; ", parent.display());
        }
        let seconds = format!("600.{}", std::process::id());
        let start = format!(
            "until [ -e go ]; do sleep 0.01; done; exec ../cordon run --box b --detach --memory 1G -- sleep {seconds}"
        );
        let caller = scene.host_sh(&start).spawn();
        Scene::caller().host_sh(&script).env("PID", caller.id().to_string()).run();
        scene.write("go", "");
        caller.wait();
        scene.cordon(["suspend", "b"]).run();
        let pid = scene.host("pgrep").args(["-xf", &format!("sleep {seconds}")]).run().stdout;
        let memberships = fs::read_to_string(format!("/proc/{}/cgroup", pid.trim())).unwrap();
        scene.cordon(["stop", "b"]).run();
        for (start, own) in &groups {
            until("the groups are empty", || fs::remove_dir(own.join(&name).join("caller")).is_ok());
            fs::remove_dir(own.join(&name)).unwrap();
            let line = memberships.lines().find(|line| line.starts_with(start)).unwrap();
            assert!(line.contains(&format!("{name}/caller")), "{line}");
        }
    }
}
