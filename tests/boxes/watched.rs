//! A box is the same box while a recorder watches it.

use cordon_log::schema::Fact;
use cordon_log::{Catalog, RecordingName};
use cordon_testkit::{OWN_ERROR, Scene, Signal, Value, until};

use crate::terminal::Terminal;
use crate::{PYTHON, Sleeper, compile, until_state};

fn sealed(scene: &Scene) -> Vec<Value> {
    let listed = scene.cordon(["ls", "--json"]).json();
    listed["recordings"].as_array().unwrap().iter().map(|recording| recording["sealed"].clone()).collect()
}

#[test]
fn the_wall_and_the_helper_still_work() {
    for scene in Scene::everyone() {
        compile(&scene, "refused", &[]);
        scene.write("folder/f", "moved\n");
        let script = format!("./refused; {PYTHON} -c 'import os; os.rename(\"folder\", \"new\")'; cat new/f");
        let output = scene.sh_with("b", &["--record"], &script).run();
        // The recorder has no row for some of these calls, and refuses those in its own way.
        let got_through: Vec<_> =
            output.stdout.lines().filter(|line| !line.ends_with("Function not implemented")).collect();
        assert_eq!(got_through, ["moved"]);
    }
}

#[test]
fn it_cannot_be_joined_and_a_running_box_cannot_be_recorded() {
    let scene = Scene::user();
    scene.sh_with("b", &["--record", "--detach"], "sleep 600").run();
    scene.sh("b", "true").status(OWN_ERROR).run().says("being recorded");
    scene.cordon(["stop", "b"]).run();
    scene.cordon(["start", "b"]).run();
    scene.cordon(["stop", "b"]).run();
    assert_eq!(sealed(&scene), [true, true]);
    scene.sh_with("plain", &["--detach"], "sleep 600").run();
    scene.sh_with("plain", &["--record"], "true").status(OWN_ERROR).run().says("cordon stop plain");
}

#[test]
fn it_can_be_suspended() {
    for scene in Scene::everyone() {
        scene.sh_with("b", &["--record", "--detach"], "while :; do echo tick; sleep 0.01; done").run();
        let ticks = || scene.cordon(["logs", "b"]).run().stdout.len();
        until("it ticks", || ticks() > 0);
        scene.cordon(["suspend", "b"]).run();
        let frozen = ticks();
        scene.host("sleep").arg("0.2").run();
        assert_eq!(ticks(), frozen);
        scene.cordon(["resume", "b"]).run();
        until("it ticks again", || ticks() > frozen + 20);
    }
}

#[test]
fn a_killed_run_leaves_its_recording_unsealed() {
    let (scene, sleeper) = (Scene::user(), Sleeper::new());
    let mut run = scene.sh_with("b", &["--record"], &format!("exec {sleeper}")).status(137).spawn();
    sleeper.until_running();
    run.signal(Signal::KILL);
    run.wait();
    until_state(&scene, "b", "stopped");
    scene.cordon(["stop", "b"]).run();
    assert_eq!((sleeper.pid(), sealed(&scene)), (None, vec![false.into()]));
}

#[test]
fn a_watchers_failure_is_cordons_own_error() {
    let flags = ["--record", "--max-log", "64K"];
    Scene::user().sh_with("b", &flags, "cat /dev/urandom >/dev/null").status(OWN_ERROR).run().says("--max-log");
}

#[test]
fn the_recording_holds_the_terminals_size_and_all_that_it_showed() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    terminal.enter("cordon run --box b --record -- sh -c 'echo name?; read name; echo bye'").expect("name?");
    terminal.press("ada\r").expect_status(0);

    let mut log = Catalog::in_state_directory(&scene.state).get(&RecordingName::parse("b.1").unwrap()).read().unwrap();
    let notes = std::iter::from_fn(|| log.next_event().unwrap()).flat_map(|event| event.notes);
    let news: Vec<_> =
        notes.filter_map(|note| if let Some(Fact::Terminal(news)) = note.fact { Some(news) } else { None }).collect();
    assert_eq!((news[0].columns, news[0].rows), (80, 24));
    assert_eq!(news.into_iter().flat_map(|news| news.shown).collect::<Vec<u8>>(), b"name?\r\nada\r\nbye\r\n");
}

#[test]
fn job_control_works() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    terminal.enter("cordon run --record -- sh -c 'echo ready; read line; echo got $line' | cat").expect("ready");
    until("cordon has the keyboard", || terminal.is_raw());
    terminal.stop_and_continue_a_reader();
}
