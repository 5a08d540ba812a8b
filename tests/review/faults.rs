//! A commit is all or nothing, whatever strikes it. strace delivers the faults to the real program.

use std::collections::BTreeMap;

use cordon_testkit::{OWN_ERROR, Scene};

use crate::tree::{AGE, Tree, differences, tree};

/// Root's `linked` is rewritten in place, and everyone's `d` has its mode changed last.
const START: &str = "mkdir -p d gone/sub; echo 1 >f; echo 2 >gone/sub/g; echo 3 >linked; ln linked d/twin";
const EDIT: &str =
    "echo more >>f; rm -r gone; mkdir new; echo n >new/n; ln new/n new/m; echo more >>linked; chmod 700 d";

/// Every call by which a commit changes something. A crash between two others leaves the same state as one of these.
const WRITES: &str = "mkdir,mkdirat,rename,renameat,renameat2,unlink,unlinkat,linkat,copy_file_range,lsetxattr,fchmodat,utimensat,syncfs,fsync";

struct Trial {
    scene: Scene,
    before: Tree,
}

impl Trial {
    fn new(scene: Scene) -> Self {
        scene.host_sh(&format!("{START}; {AGE}")).run();
        scene.sh("b", EDIT).run();
        Self { before: tree(&scene.work), scene }
    }

    fn again(&self) -> Self {
        Self::new(if self.scene.is_root() { Scene::caller() } else { Scene::user() })
    }

    /// Commits under strace, and returns the exit status and how often each call was made.
    fn commit(&self, faults: &[&str]) -> (i32, BTreeMap<String, usize>) {
        let log = self.scene.top.join("trace");
        let strace = self.scene.host("strace").args(["-qq", "-e", &format!("trace={WRITES}"), "-o"]).arg(&log);
        let strace = strace.args(faults.iter().map(|fault| format!("--inject={fault}")));
        let status = strace.arg(&self.scene.binary).args(["commit", "b"]).any_status().run().status;
        let mut counts = BTreeMap::new();
        for (call, _) in self.scene.read(log).lines().filter_map(|line| line.split_once('(')) {
            *counts.entry(call.to_owned()).or_default() += 1;
        }
        (status, counts)
    }

    /// After the next command, either all is committed or none is and a second commit succeeds. Says which.
    #[track_caller]
    fn ends_well(&self, after: &Tree, fault: &str) -> bool {
        let listed = self.scene.cordon(["ls", "--json"]).json();
        let finished = listed["boxes"].as_array().unwrap().is_empty();
        if !finished {
            assert_eq!(differences(&tree(&self.scene.work), &self.before), "", "not undone after {fault}");
            self.scene.cordon(["commit", "b"]).run();
        }
        assert_eq!(differences(&tree(&self.scene.work), after), "", "not finished after {fault}");
        assert_eq!(self.scene.state.join("commits").read_dir().unwrap().count(), 0, "a journal is left after {fault}");
        finished
    }
}

/// Trials mostly wait for the disk, so each kind of call has a thread.
fn for_each_call(counts: &BTreeMap<String, usize>, trial: impl Fn(&str, usize) -> bool + Sync) -> Vec<bool> {
    std::thread::scope(|scope| {
        let all = |call, count| (1..=count).map(|nth| trial(call, nth)).collect::<Vec<_>>();
        let threads: Vec<_> = counts.iter().map(|(call, &count)| scope.spawn(move || all(call, count))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn at_every_step(fault: &str) {
    for scene in Scene::everyone() {
        let reference = Trial::new(scene);
        let (status, counts) = reference.commit(&[]);
        assert_eq!(status, 0);
        let after = tree(&reference.scene.work);
        let endings = for_each_call(&counts, |call, nth| {
            let (trial, fault) = (reference.again(), format!("{call}:{fault}:when={nth}"));
            trial.commit(&[&fault]);
            trial.ends_well(&after, &fault)
        });
        assert!(endings.contains(&true) && endings.contains(&false), "{endings:?}");
    }
}

#[test]
fn killed_at_every_step() {
    at_every_step("signal=KILL");
}

#[test]
fn out_of_space_at_every_step() {
    at_every_step("error=ENOSPC");
}

#[test]
fn killed_at_every_step_of_undoing() {
    for scene in Scene::everyone() {
        let reference = Trial::new(scene);
        let (_, forward) = reference.commit(&[]);
        let after = tree(&reference.scene.work);
        let last_step_fails = format!("fchmodat:error=EIO:when={}", forward["fchmodat"]);
        let (status, mut undoing) = reference.again().commit(&[&last_step_fails]);
        assert_eq!(status, OWN_ERROR);
        undoing.retain(|call, _| ["renameat2", "copy_file_range", "unlinkat"].contains(&call.as_str()));
        for_each_call(&undoing, |call, nth| {
            let (trial, kill) = (reference.again(), format!("{call}:signal=KILL:when={nth}"));
            assert_ne!(trial.commit(&[&last_step_fails, &kill]).0, 0);
            trial.ends_well(&after, &kill)
        });
    }
}

#[test]
fn a_file_system_that_cannot_exchange_names() {
    let reference = Trial::new(Scene::user());
    reference.commit(&[]);
    let trial = reference.again();
    assert_eq!(trial.commit(&["renameat2:error=EINVAL"]).0, 0);
    assert!(trial.ends_well(&tree(&reference.scene.work), "EINVAL"));
}

#[test]
fn edits_made_between_a_crash_and_its_recovery_survive() {
    for scene in Scene::everyone() {
        let trial = Trial::new(scene);
        // `f` is swapped in by then, and `gone` not yet removed.
        trial.commit(&["renameat2:signal=KILL:when=2"]);
        let scene = &trial.scene;
        scene.host_sh("echo precious >>f; echo precious >gone/sub/late").run();
        scene.cordon(["ls"]).run().says("undid the interrupted commit").says("f.cordon-kept-1");
        assert_eq!([scene.read("f"), scene.read("f.cordon-kept-1")], ["1\n", "1\nmore\nprecious\n"]);
        assert_eq!(scene.read("gone/sub/late"), "precious\n");
        assert_eq!(scene.changes("b")["f"], "modified");
    }
}

#[test]
fn a_disk_that_really_is_full() {
    let scene = Scene::user();
    let script = r#"mkdir small; mount -t tmpfs -o size=3m small small; head -c 2M /dev/zero >small/.ballast; echo old >small/a
        "$0" run --box b -- sh -ec 'echo new >small/a; head -c 2M /dev/urandom >small/big'
        ! "$0" commit b; ls -A small; cat small/a
        rm small/.ballast; "$0" commit b; ls -A small; cat small/a"#;
    let done = scene.host("unshare").args(["-Urm", "sh", "-ec", script]).arg(&scene.binary).run();
    assert_eq!(done.says("No space left on device").says("undone").stdout, ".ballast\na\nold\na\nbig\nnew\n");
}

#[test]
fn recovery_leaves_the_mode_that_a_folder_has_since_been_given() {
    for scene in Scene::everyone() {
        scene.host_sh("mkdir d").run();
        scene.sh("b", "touch d/new").run();
        let killed = scene.host("strace").args(["-qq", "-o", "/dev/null", "--inject=renameat2:signal=KILL:when=1"]);
        killed.arg(&scene.binary).args(["commit", "b"]).status(137).run();
        scene.host_sh("chmod 700 d").run();
        scene.cordon(["ls"]).run().says("finished the interrupted commit");
        assert_eq!(scene.host_sh("stat -c %a d; ls d").run().stdout, "700\nnew\n");
    }
}
