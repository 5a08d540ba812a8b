//! A host that goes on working while a box runs, and afterwards.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};

use cordon_testkit::{Cmd, OWN_ERROR, Scene, json, until};

use crate::conflicts::conflicts;

const PYTHON: &str = "/usr/bin/python3";

/// A script that has done its first part, and waits.
pub struct Paused(Child, BufReader<ChildStdout>);

impl Paused {
    /// In the box "b".
    pub fn new(scene: &Scene, options: &[&str], first: &str, second: &str) -> Self {
        Self::start(scene.sh_with("b", options, &Self::script(first, second)))
    }

    fn script(first: &str, second: &str) -> String {
        format!("{first}\necho ready; read _ || true\n{second}")
    }

    /// A command that prints "ready", and goes on when its input ends.
    pub fn start(command: Cmd) -> Self {
        let mut command = command.into_command();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!(output.by_ref().lines().any(|line| line.unwrap() == "ready"), "{command:?}");
        Self(child, output)
    }

    /// Returns what the second part printed.
    pub fn finish(mut self) -> String {
        drop(self.0.stdin.take());
        let printed = std::io::read_to_string(&mut self.1).unwrap();
        assert!(self.0.wait().unwrap().success());
        printed
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

const START: &str =
    "mkdir -p d/sub next/sub; echo old | tee f d/g >d/sub/h; echo mine | tee next/g next/new >next/sub/only";

#[test]
fn what_the_host_does_during_a_run_is_never_overwritten() {
    let cases: [(_, _, &[_]); 8] = [
        ("echo box >>d/g; rm -r d/sub", "mv d old; mv next d", &["d/g", "d/sub/only"]),
        ("echo box >d/new", "mv d old; mv next d", &["d/new"]),
        ("echo box >>d/g", "rm -r d", &["d", "d/g"]),
        ("mkdir d/made", "rm -r d", &["d"]),
        ("sed -i s/old/box/ f", "rm f", &["f"]),
        ("rm f; echo box >f", "rm f", &["f"]),
        ("mv f moved", "rm f", &["moved"]),
        ("mv d/sub moved", "rm -r d/sub", &["moved"]),
    ];
    for (in_box, on_host, expected) in cases {
        for (scene, options) in
            Scene::everyone().map(|scene| (scene, &[][..])).chain([(Scene::user(), &["--record"][..])])
        {
            scene.host_sh(START).run();
            let run = Paused::new(&scene, options, in_box, "true");
            scene.host_sh(on_host).run();
            run.finish();
            let found = conflicts(&scene);
            assert_eq!(found[..expected.len().min(found.len())], *expected, "{in_box} | {on_host} {options:?}");
            scene.cordon(["commit", "b"]).status(OWN_ERROR).run();
        }
    }
}

#[test]
fn a_copy_of_a_file_that_the_host_has_already_replaced_is_a_conflict() {
    for scene in Scene::everyone() {
        scene.write("f", "old\n");
        // An open name stays with its old file.
        let run = Paused::new(&scene, &[], "exec 3<f", "echo box >>f");
        scene.host_sh("sed -i s/old/host/ f").run();
        run.finish();
        assert_eq!(conflicts(&scene), ["f"]);
    }
}

#[test]
fn what_cannot_clash_is_no_conflict() {
    let others = [&["--record"][..], &["--nice", "19"]].map(|options| (Scene::user(), options));
    for (scene, options) in Scene::everyone().map(|scene| (scene, &[][..])).chain(others) {
        scene.host_sh("mkdir d e; echo old | tee early removed touched rewritten opened >same").run();
        let second =
            "echo box | tee -a early touched >>same; rm removed rewritten; echo twin >twin; install -d -m 700 e";
        let run = Paused::new(&scene, options, ": >>opened; mkdir d/made", second);
        scene.host_sh("echo host | tee -a early removed >>opened; chmod 750 d; touch e/new").run();
        assert_eq!(scene.changes("b").keys().collect::<Vec<_>>(), ["d/made"]);
        run.finish();
        scene.host_sh("touch touched; sed -i s/x/x/ rewritten; echo box >>same; echo twin >twin").run();
        scene.cordon(["commit", "b"]).run();
        let shown = scene.host_sh("cat early touched opened same | xargs; ls | xargs; stat -c %a d e").run().stdout;
        assert_eq!(shown, "old host box old box old host old box\nd e early opened same touched twin\n750\n700\n");
    }
}

#[test]
fn a_deletion_that_both_made_does_not_take_what_the_host_makes_next() {
    let scene = Scene::user();
    scene.write("f", "old\n");
    let run = Paused::new(&scene, &[], "rm f", "true");
    scene.host_sh("rm f").run();
    run.finish();
    scene.write("f", "new\n");
    scene.sh("b", "true").run();
    assert_eq!(conflicts(&scene), ["f"]);
}

#[test]
fn a_write_through_a_shared_mapping_is_found() {
    for (size, in_box) in [("4K", "echo box >>f"), ("2M", "rm f")] {
        let scene = Scene::user();
        scene.host_sh(&format!("truncate -s {size} f")).run();
        let mapper = "import mmap, sys; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = 1
print('ready', flush=True); sys.stdin.read(); m[1] = 2";
        let mapper = Paused::start(scene.host(PYTHON).args(["-c", mapper]));
        scene.sh("b", in_box).run();
        mapper.finish();
        assert_eq!(conflicts(&scene), ["f"]);
    }
}

#[test]
fn a_database_that_the_host_has_open_keeps_its_later_rows() {
    for scene in Scene::everyone() {
        let host = "import sqlite3, sys; db = sqlite3.connect('db', isolation_level=None)
db.executescript('pragma journal_mode=wal; create table t(n); insert into t values(1)')
print('ready', flush=True); sys.stdin.read(); db.execute('insert into t values(2)')";
        let host = Paused::start(scene.host(PYTHON).args(["-c", host]));
        scene.sh("b", "sqlite3 db 'select * from t'; touch other").run();
        scene.cordon(["commit", "b", "--force"]).status(OWN_ERROR).run().says("open for writing by python3");
        scene.cordon(["commit", "b", "other"]).run();
        host.finish();
        assert_eq!(scene.host("sqlite3").args(["db", "select * from t"]).run().stdout, "1\n2\n");
    }
}

#[test]
fn a_commit_waits_for_a_file_to_be_closed() {
    let scene = Scene::user();
    let writer = Paused::start(scene.host_sh(&Paused::script("exec 3>>log", "true")));
    scene.sh("b", "echo box >>log").run();
    let commit = scene.cordon(["commit", "b"]).spawn();
    until("it waits", || commit.stderr().contains("waiting for"));
    writer.finish();
    commit.wait();
    assert_eq!(scene.read("log"), "box\n");
}

#[test]
fn a_running_box_follows_the_host() {
    for scene in Scene::everyone() {
        scene.host_sh("mkdir d; echo 1 | tee conf page >d/f").run();
        let look = "cat conf page new d/f 2>/dev/null | xargs; stat -c %i d";
        scene.cordon(["create", "b"]).run();
        scene.cordon(["start", "b"]).run();
        let before = scene.sh("b", look).run().stdout;
        scene.host_sh("sed -i s/1/2/ conf; rm page; echo 3 >new").run();
        // A folder keeps its inode number, or `find` would take it for another.
        until("the box sees that", || scene.sh("b", look).run().stdout == before.replace("1 1 1", "2 3 1"));
        assert_eq!(scene.cordon(["diff", "b", "--json"]).json(), json!([]));
    }
}

#[test]
fn a_32_bit_program_has_its_bases_kept() {
    let scene = Scene::user();
    let source = r#"static void call(int n, const char *a, const char *b) { __asm__ volatile("int $0x80" : "+a"(n) : "b"(a), "c"(b)); }
        void _start(void) { call(38, "new", "f"); call(10, "gone", 0); call(1, 0, 0); }"#;
    scene.host_sh("gcc -m32 -static -nostdlib -fno-pie -xc - -o ../old; echo old | tee f >gone").stdin(source).run();
    // Some kernels run none.
    if scene.host_sh("cd ..; ./old").any_status().run().status == 0 {
        scene.sh("b", "echo box >new; ../old").run();
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.host_sh("ls; cat f").run().stdout, "f\nbox\n");
    }
}
