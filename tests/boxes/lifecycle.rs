//! Creating, cloning, starting, joining, suspending, stopping and removing boxes.

use cordon_testkit::{OWN_ERROR, Scene, Signal, until};
use rustix::process::{Pid, kill_process};

use crate::{PYTHON, Sleeper, state, until_state};

fn logs(scene: &Scene) -> String {
    scene.cordon(["logs", "b"]).run().stdout
}

fn stat_field(pid: i32, number: usize) -> String {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit(')').next().unwrap().split_whitespace().nth(number - 3).unwrap().to_owned()
}

#[test]
fn a_box_remembers_its_options() {
    let scene = Scene::user();
    scene.write("one/key", "");
    scene.write("two/key", "");
    scene.cordon(["create", "b", "--hide", "one", "--nice", "19"]).run();
    scene.cordon(["create", "b"]).status(OWN_ERROR).run().says("already exists");
    assert_eq!(scene.sh("b", "nice; find . -type f").run().stdout, "19\n./two/key\n");
    scene.sh_with("b", &["--hide", "two"], "true").run();
    assert_eq!(scene.sh("b", "find . -type f").run().stdout, "");
    assert_eq!(scene.sh_with("b", &["--expose", "one"], "find . -type f").run().stdout, "./one/key\n");
}

#[test]
fn a_box_of_the_first_format_opens_and_one_of_a_later_format_is_refused() {
    let scene = Scene::user();
    let manifest = |format: u32| {
        let owner = format!(r#"{{"uid":{},"gid":{},"groups":[],"privileged":false}}"#, scene.uid, scene.gid);
        scene.write(
            scene.state.join("boxes/b/box.json"),
            format!(r#"{{"format":{format},"owner":{owner},"options":{{}}}}"#),
        );
    };
    manifest(1);
    scene.write(scene.state.join("boxes/b/upper").join(scene.path("f").strip_prefix("/").unwrap()), "stored\n");
    assert_eq!(scene.sh("b", "cat f").run().stdout, "stored\n");
    manifest(999);
    scene.sh("b", "true").status(OWN_ERROR).run().says("newer cordon");
}

#[test]
fn a_damaged_box_is_named_and_can_be_removed() {
    let scene = Scene::user();
    scene.sh("b", "true").run();
    scene.write(scene.state.join("boxes/b/box.json"), "{");
    scene.sh("b", "true").status(OWN_ERROR).run().says("damaged");
    scene.cordon(["ls"]).run().says("damaged");
    scene.cordon(["rm", "b"]).run();
    assert_eq!(state(&scene, "b"), None);
}

#[test]
fn a_clone_is_exact_and_then_goes_its_own_way() {
    let listing = "find . -printf '%p %y %m %n %s %b %T@ %l\\n' 2>&1 | sort";
    for scene in Scene::everyone() {
        scene.host_sh("mkdir replaced moved; touch deleted replaced/old moved/f; echo 1 >linked; ln linked twin").run();
        let edits = "rm -r deleted replaced; mkdir replaced closed; mv moved elsewhere; echo 2 >>linked
                     echo x >a; ln a b; ln -s a c; mkfifo d; truncate -s 1G sparse; echo y >closed/f; chmod 0 closed";
        scene.sh("b", edits).run();
        scene.cordon(["clone", "b", "copy"]).run();
        let look = |name| scene.sh(name, &format!("{listing}; cat linked twin b")).run().stdout;
        assert_eq!(look("copy"), look("b"));
        assert_eq!(scene.sh("copy", "chmod 700 closed; cat closed/f; echo z >a; cat b").run().stdout, "y\nz\n");
        assert_eq!(scene.sh("b", "cat b").run().stdout, "x\n");
        scene.cordon(["clone", "b", "copy"]).status(OWN_ERROR).run().says("already exists");
    }
}

#[test]
fn rm_removes_whatever_a_box_made_and_follows_no_link() {
    let scene = Scene::user();
    scene.write("precious/f", "kept");
    let deep = "import os\nfor _ in range(1500): os.mkdir('ddd'); os.chdir('ddd')";
    scene.sh("b", &format!("ln -s $PWD/precious link; mkdir -p a/b; chmod 0 a/b a; {PYTHON} -c \"{deep}\"")).run();
    scene.cordon(["rm", "nosuchbox", "b"]).status(OWN_ERROR).run().says("nosuchbox");
    assert_eq!(std::fs::read_dir(scene.state.join("boxes")).unwrap().count(), 0);
    assert_eq!(scene.read("precious/f"), "kept");
}

#[test]
fn a_service_is_logged_stopped_politely_and_started_again() {
    for scene in Scene::everyone() {
        let service =
            "trap 'echo bye >&2; exit 3' TERM; echo x >>starts; echo $GREETING $(wc -l <starts); sleep 600 & wait";
        scene.sh_with("b", &["--detach"], service).env("GREETING", "hello").run();
        until("it greets", || logs(&scene) == "hello 1\n");
        scene.sh_with("b", &["--detach"], "true").status(OWN_ERROR).run().says("already has a service");
        let follower = scene.cordon(["logs", "b", "--follow"]).spawn();
        scene.cordon(["stop", "b"]).run();
        assert_eq!(state(&scene, "b").as_deref(), Some("stopped"));
        assert_eq!(follower.wait().stdout, "hello 1\nbye\ncordon: the service ended with status 3\n");
        scene.cordon(["stop", "b"]).run();
        scene.cordon(["start", "b"]).current_dir("/").run();
        until("it greets again", || logs(&scene).ends_with("hello 2\n"));
    }
}

#[test]
fn stop_kills_what_will_not_end() {
    let (scene, sleeper) = (Scene::user(), Sleeper::new());
    let run = scene.sh("b", &format!("trap '' TERM; {sleeper}")).status(137).spawn();
    sleeper.until_running();
    scene.cordon(["stop", "b", "--timeout", "1"]).run();
    assert_eq!(sleeper.pid(), None);
    run.wait();
}

#[test]
fn a_service_that_cannot_start_says_so_and_one_that_ends_stops_its_box() {
    let scene = Scene::user();
    scene.cordon(["run", "--box", "b", "--detach", "--", "no-such-program"]).status(127).run().says("no-such-program");
    scene.sh_with("b", &["--detach"], "exit 4").run();
    until("the end is logged", || logs(&scene).ends_with("status 4\n"));
    until_state(&scene, "b", "stopped");
    scene.sh_with("passing", &["--detach", "--rm"], "touch f").run();
    until("the box is removed", || state(&scene, "passing").is_none());
}

#[test]
fn runs_share_a_box_which_lasts_until_the_last_has_ended() {
    for scene in Scene::everyone() {
        let first = scene.sh("b", "mkfifo /run/first /run/second; echo ready; read _ </run/first").spawn();
        until("the first runs", || first.stdout() == "ready\n");
        let leftover = Sleeper::new();
        let second =
            scene.sh("b", &format!("{leftover} & echo >/run/first; read _ </run/second; exit 5")).status(5).spawn();
        first.wait().says("still in use");
        leftover.until_running();
        scene.sh("b", "pgrep -x sleep; echo >/run/second").run();
        second.wait();
        until("nothing is left", || leftover.pid().is_none());
        until_state(&scene, "b", "stopped");
    }
}

#[test]
fn runs_that_race_for_one_box_all_get_in() {
    let scene = Scene::user();
    let runs: Vec<_> = (0..12).map(|_| scene.sh("b", "echo x >>count").spawn()).collect();
    runs.into_iter().for_each(|run| drop(run.wait()));
    assert_eq!(scene.sh("b", "wc -l <count").run().stdout, "12\n");
}

#[test]
fn a_running_box_is_locked_against_misuse() {
    let scene = Scene::user();
    scene.cordon(["create", "b"]).run();
    scene.cordon(["suspend", "b"]).status(OWN_ERROR).run().says("not running");
    scene.cordon(["start", "b"]).run();
    scene.sh("b", "echo kept >/run/f").run();
    for misuse in [&["rm", "b"][..], &["clone", "b", "c"], &["run", "--box", "b", "--root", "--", "true"]] {
        scene.cordon(misuse).status(OWN_ERROR).run().says("cordon stop b");
    }
    assert_eq!(scene.cordon(["shell", "b"]).stdin("cat /run/f").run().stdout, "kept\n");
    scene.cordon(["rm", "--force", "b"]).run();
    scene.cordon(["shell", "b"]).status(OWN_ERROR).run().says("no box");
}

#[test]
fn only_its_owner_runs_a_box() {
    if crate::can_act_as_root("only_its_owner_runs_a_box") {
        let (user, root) = (Scene::user(), Scene::caller());
        user.sh("b", "true").run();
        root.sh("b", "true").env("CORDON_HOME", &user.state).status(OWN_ERROR).run().says("as that user");
    }
}

#[test]
fn a_suspended_box_does_nothing_until_it_is_resumed() {
    for scene in Scene::everyone() {
        let sleeper = Sleeper::new();
        // With job control on, bash would notice a child that was stopped, and go on to the next command.
        let service = format!("set -m; {{ while :; do echo tick; sleep 0.01; done; }} & {sleeper}; echo noticed");
        scene.cordon(["run", "--box", "b", "--detach", "--", "bash", "-c", &service]).run();
        sleeper.until_running();
        scene.cordon(["suspend", "b"]).run().says("suspended with");
        assert_eq!(state(&scene, "b").as_deref(), Some("suspended"));
        scene.sh("b", "true").status(OWN_ERROR).run().says("cordon resume b");
        let frozen = logs(&scene);
        scene.host("sleep").arg("0.2").run();
        assert_eq!(logs(&scene), frozen);
        scene.cordon(["resume", "b"]).run();
        until("it ticks again", || logs(&scene).len() > frozen.len() + 20);
        assert!(!logs(&scene).contains("noticed"));
        scene.cordon(["suspend", "b"]).run();
        scene.cordon(["stop", "b"]).run();
        assert_eq!(sleeper.pid(), None);
    }
}

#[test]
fn nothing_outlives_a_killed_run() {
    for scene in Scene::everyone() {
        let sleeper = Sleeper::new();
        let mut run = scene.sh("b", &format!("echo x >f; setsid {sleeper} & wait")).status(137).spawn();
        sleeper.until_running();
        run.signal(Signal::KILL);
        run.wait();
        until("the sleeper is gone", || sleeper.pid().is_none());
        until_state(&scene, "b", "stopped");
        assert_eq!(scene.sh("b", "cat f").run().stdout, "x\n");
    }
}

#[test]
fn nothing_outlives_a_killed_supervisor_even_when_suspended_and_the_stop_is_flagged() {
    for scene in Scene::everyone() {
        let sleeper = Sleeper::new();
        scene.sh_with("b", &["--detach"], &format!("echo x >f; exec {sleeper}")).run();
        sleeper.until_running();
        scene.cordon(["suspend", "b"]).run();
        let parent = |pid: i32| stat_field(pid, 4).parse::<i32>().unwrap();
        let supervisor = parent(parent(parent(sleeper.pid().unwrap())));
        assert_eq!(std::fs::read_link(format!("/proc/{supervisor}/exe")).unwrap(), scene.binary);
        kill_process(Pid::from_raw(supervisor).unwrap(), Signal::KILL).unwrap();
        until("the sleeper is gone", || sleeper.pid().is_none());
        until("the stop is flagged", || scene.cordon(["ls"]).run().stdout.contains("stopped (uncleanly)"));
        scene.sh("b", "cat f").run().says("did not stop cleanly").shows("x");
        assert!(!scene.sh("b", "true").run().stderr.contains("cleanly"));
    }
}

#[test]
fn rm_discards_only_what_its_own_run_does() {
    let scene = Scene::user();
    scene.sh("b", "echo work >f").run();
    scene.sh_with("b", &["--rm"], "touch g").status(OWN_ERROR).run().says("earlier runs");
    scene.cordon(["start", "b"]).run();
    scene.sh_with("b", &["--rm"], "touch g").status(OWN_ERROR).run().says("in use by another command");
    scene.cordon(["stop", "b"]).run();
    assert_eq!(scene.changes("b").keys().collect::<Vec<_>>(), ["f"]);
}
