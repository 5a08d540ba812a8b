//! A commit is all or nothing, whatever strikes it. The testkit's injector delivers the faults.

use std::collections::BTreeMap;

use cordon_testkit::{Errno, FIRST_TASK, Fault, OWN_ERROR, Scene, is_thorough};

use cordon_testkit::tree::{AGE, Tree, differences, tree};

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

    /// Commits with `faults`, and returns the exit status and how often each syscall that writes was made.
    fn commit(&self, faults: &[Fault]) -> (i32, BTreeMap<&'static str, usize>) {
        let faults = Vec::from_iter(faults.iter().map(|fault| fault.clone().in_task(FIRST_TASK)));
        let trace = self.scene.cordon_with_faults(["commit", "b"], &faults);
        (trace.output.status, WRITES.split(',').map(|call| (call, trace.count(FIRST_TASK, call))).collect())
    }

    /// After the next command, either all is committed or none is and a second commit succeeds. Says which.
    #[track_caller]
    fn ends_well(&self, after: &Tree, fault: &Fault) -> bool {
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

/// Trials mostly wait for the disk, so each kind of call has a thread. Outside the thorough tier, only every third
/// call of a kind is tried, from the `first` on.
fn for_each_call(
    counts: &BTreeMap<&str, usize>,
    first: usize,
    trial: impl Fn(&str, usize) -> bool + Sync,
) -> Vec<bool> {
    let (first, step) = if is_thorough() { (1, 1) } else { (first, 3) };
    std::thread::scope(|scope| {
        let all = |call, count| (first..=count).step_by(step).map(|nth| trial(call, nth)).collect::<Vec<_>>();
        let threads: Vec<_> = counts.iter().map(|(call, &count)| scope.spawn(move || all(call, count))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// The two users take different steps, and `firsts` says at which each begins.
fn at_every_step(firsts: [usize; 2], fault: impl Fn(&str) -> Fault + Sync) {
    for (scene, first) in Scene::everyone().zip(firsts) {
        let reference = Trial::new(scene);
        let (status, counts) = reference.commit(&[]);
        assert_eq!(status, 0);
        let after = tree(&reference.scene.work);
        let endings = for_each_call(&counts, first, |call, nth| {
            let (trial, fault) = (reference.again(), fault(call).nth(nth));
            trial.commit(std::slice::from_ref(&fault));
            trial.ends_well(&after, &fault)
        });
        assert!(endings.contains(&true) && endings.contains(&false), "{endings:?}");
    }
}

#[test]
fn killed_at_every_step() {
    at_every_step([1, 2], Fault::kill);
}

#[test]
fn out_of_space_at_every_step() {
    at_every_step([3, 1], |call| Fault::fail(call, Errno::NOSPC));
}

#[test]
fn killed_at_every_step_of_undoing() {
    for (scene, first) in Scene::everyone().zip([1, 2]) {
        let reference = Trial::new(scene);
        let (_, forward) = reference.commit(&[]);
        let after = tree(&reference.scene.work);
        let last_step_fails = Fault::fail("fchmodat", Errno::IO).nth(forward["fchmodat"]);
        let (status, mut undoing) = reference.again().commit(std::slice::from_ref(&last_step_fails));
        assert_eq!(status, OWN_ERROR);
        undoing.retain(|call, _| ["renameat2", "copy_file_range", "unlinkat"].contains(call));
        for_each_call(&undoing, first, |call, nth| {
            let (trial, kill) = (reference.again(), Fault::kill(call).nth(nth));
            assert_ne!(trial.commit(&[last_step_fails.clone(), kill.clone()]).0, 0);
            trial.ends_well(&after, &kill)
        });
    }
}

#[test]
fn a_file_system_that_cannot_exchange_names() {
    let reference = Trial::new(Scene::user());
    reference.commit(&[]);
    let trial = reference.again();
    let fault = Fault::fail("renameat2", Errno::INVAL);
    assert_eq!(trial.commit(std::slice::from_ref(&fault)).0, 0);
    assert!(trial.ends_well(&tree(&reference.scene.work), &fault));
}

#[test]
fn edits_made_between_a_crash_and_its_recovery_survive() {
    for scene in Scene::everyone() {
        let trial = Trial::new(scene);
        // `f` is swapped in by then, and `gone` not yet removed.
        trial.commit(&[Fault::kill("renameat2").nth(2)]);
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
        assert_eq!(scene.cordon_with_faults(["commit", "b"], &[Fault::kill("renameat2")]).output.status, 137);
        scene.host_sh("chmod 700 d").run();
        scene.cordon(["ls"]).run().says("finished the interrupted commit");
        assert_eq!(scene.host_sh("stat -c %a d; ls d").run().stdout, "700\nnew\n");
    }
}
