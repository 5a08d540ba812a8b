//! Holding output, and what becomes of a box after an alarm.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use cordon_testkit::{ALARM, OWN_ERROR, Scene, Signal, free_port, until};

use crate::{BOTH_TRACERS, alarms, assert_has, guarded, with_program};

const TOO_LONG: &str = "far more than sixteen bytes";

fn ask(port: u16, request: &str) -> Option<String> {
    let (mut server, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    server.write_all(request.as_bytes()).and_then(|()| server.read_to_string(&mut reply)).ok().map(|_| reply)
}

fn state(scene: &Scene) -> String {
    scene.cordon(["ls", "--json"]).json()["boxes"][0]["state"].as_str().unwrap().into()
}

/// Starts the server as the box's service, and returns its port once it has answered "up".
fn serve(scene: &Scene, options: &[&str]) -> u16 {
    let port = free_port();
    let (tcp, udp) = (format!("{port}:7"), format!("{port}:7/udp"));
    guarded(scene, &[options, &["--detach", "-p", &tcp, "-p", &udp]].concat(), &["./program", "7"]).run();
    until("the server answers", || ask(port, "up").as_deref() == Some("up"));
    port
}

#[test]
fn a_reply_after_the_damage_is_withheld_and_kept() {
    let scene = with_program(Scene::user(), "server.c");
    assert_eq!(ask(serve(&scene, &[]), TOO_LONG), None, "the connection must be reset");
    until("the box stops", || state(&scene) == "stopped");
    assert_eq!(alarms(&scene)[0]["withheld"][0]["text"], TOO_LONG);
    scene.cordon(["logs", "b"]).run().shows("alarm (heap)");

    let (port, client) = (serve(&scene, &[]), UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    assert_eq!(client.send(b"short").and_then(|_| client.recv(&mut [0; 99])).unwrap(), 5);
    client.send(TOO_LONG.as_bytes()).unwrap();
    until("the box stops", || state(&scene) == "stopped");
    client.set_nonblocking(true).unwrap();
    assert!(client.recv(&mut [0; 99]).is_err());
    assert_has(&alarms(&scene)[1]["withheld"][0]["to"], &client.local_addr().unwrap().to_string());
}

#[test]
fn a_terminal_is_held_too() {
    let scene = with_program(Scene::user(), "misuse.c");
    let on_terminal = |harm| {
        let run = format!("{} run --box b --guard -- sh -c 'tty; ./program {harm}'", scene.binary.display());
        scene.host("script").args(["-qec", &run, "/dev/null"])
    };
    on_terminal("none").run().shows("/dev/pts/0\r\nescaped\r\n");
    assert!(!on_terminal("overflow").status(ALARM).run().stdout.contains("escaped"));
    assert_has(&alarms(&scene)[0]["withheld"][0]["to"], "terminal");
}

#[test]
fn output_is_whole_and_a_slow_reader_slows_the_writer() {
    let scene = Scene::user();
    let cordon = format!("{} run --box b --guard --", scene.binary.display());
    let counted = scene.host_sh(&format!("{cordon} seq 3000000 | {{ sleep 0.5; cksum; }}")).run().stdout;
    assert_eq!(counted, scene.host_sh("seq 3000000 | cksum").run().stdout);
    scene.host_sh(&format!("{cordon} sh -c 'timeout 0.5 head -c 4M /dev/zero; echo $? >status' | sleep 1.5")).run();
    assert_eq!(scene.sh("b", "cat status").run().stdout, "124\n");
    scene.host_sh(&format!("{cordon} yes | head -n 1")).run().shows("y");
}

#[test]
fn best_effort_raises_the_alarm_without_holding() {
    let scene = with_program(Scene::user(), "server.c");
    let port = free_port();
    let options = ["--box", "b", "--guard=best-effort", "--epoch", "1h", "-p", &format!("{port}:7")];
    let mut run = scene.cordon(["run"]).args(options).args(["./program", "7"]).status(ALARM).spawn();
    until("the server answers", || ask(port, "up").is_some());
    assert_eq!(ask(port, TOO_LONG).as_deref(), Some(TOO_LONG));
    run.signal(Signal::TERM);
    run.wait().says("overflow");
}

#[test]
fn a_frozen_box_can_be_examined_and_only_stopped() {
    let scene = with_program(Scene::user(), "misuse.c");
    for tracer in BOTH_TRACERS {
        let script = "while :; do echo >>ticks; done & ./program in-a-spin";
        let options = [tracer, &["--on-alarm", "freeze"]].concat();
        guarded(&scene, &options, &["sh", "-c", script]).status(ALARM).run().says("is frozen");
        assert_eq!(state(&scene), "suspended");
        let ticks = || scene.cordon(["diff", "b", "--patch"]).run().stdout;
        let (before, alarm) = (ticks(), alarms(&scene).remove(0));
        assert_eq!(alarm["culprit"]["stack"][0]["function"] == "spoil", !tracer.is_empty(), "{alarm}");
        scene.cordon(["resume", "b"]).status(OWN_ERROR).run().says("frozen by an alarm");
        scene.sh("b", "true").status(OWN_ERROR).run().says("frozen by an alarm");
        scene.cordon(["stop", "b"]).run();
        assert_eq!((state(&scene), ticks()), ("stopped".into(), before));
        scene.cordon(["rm", "b"]).run();
    }
    scene.cordon(["verify", "b.1"]).run();
}

#[test]
fn a_service_restarts_on_the_files_that_it_began_with() {
    for scene in Scene::everyone().map(|scene| with_program(scene, "server.c")) {
        for tracer in BOTH_TRACERS {
            scene.sh("b", "printf earlier, >requests; mkdir closed; touch closed/file; chmod 0 closed").run();
            let port = serve(&scene, &[tracer, &["--on-alarm", "restart"]].concat());
            for _ in 0..2 {
                assert_eq!(ask(port, TOO_LONG), None);
                until("the server is back", || ask(port, "again").as_deref() == Some("again"));
            }
            scene.cordon(["stop", "b"]).run();
            assert_eq!(scene.sh("b", "cat requests; chmod 700 closed; ls closed").run().stdout, "earlier,againfile\n");
            let raised = alarms(&scene);
            assert_eq!(raised.len(), 2);
            for (alarm, written) in raised.iter().zip(["earlier,up", "earlier,again"]) {
                let kept = alarm["kept_as"].as_str().unwrap();
                assert_eq!(scene.sh(kept, "cat requests").run().stdout, format!("{written}{TOO_LONG}"));
                scene.cordon(["commit", kept]).status(OWN_ERROR).run().says("raised an alarm");
                scene.cordon(["rm", kept]).run();
            }
            scene.cordon(["rm", "b"]).run();
        }
    }
}

#[test]
fn a_command_that_always_raises_an_alarm_is_given_up() {
    let scene = with_program(Scene::user(), "misuse.c");
    let script = "test ! -e mark; touch mark; ./program overflow";
    let output = guarded(&scene, &["--on-alarm", "restart"], &["sh", "-ec", script]).status(ALARM).run();
    assert_eq!(output.says("is not restarted").stderr.matches("restarting the command").count(), 9);
    assert_eq!(alarms(&scene).len(), 10);
}

#[test]
fn a_box_with_an_alarm_is_kept_and_needs_force_as_does_its_clone() {
    let scene = with_program(Scene::user(), "misuse.c");
    scene.cordon(["run", "--guard", "--", "true"]).run();
    scene.cordon(["run", "--guard", "--", "./program", "overflow"]).status(ALARM).run();
    scene.cordon(["run", "--rm", "--guard", "--", "./program", "overflow"]).status(ALARM).run();
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"].as_array().unwrap().len(), 2);

    scene.sh_with("b", &["--guard"], "touch made; ./program overflow").status(ALARM).run();
    scene.sh("b", "true").run();
    scene.cordon(["clone", "b", "copy"]).run();
    let listed = scene.cordon(["ls", "--json"]).json();
    for name in ["b", "copy"] {
        assert_eq!(listed["boxes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["alarms"], 1);
        scene.cordon(["diff", name]).run().shows("made").says("raised an alarm");
        scene.cordon(["commit", name, "made"]).status(OWN_ERROR).run().says("raised an alarm").says("--force");
    }
    assert!(!scene.path("made").exists());
    scene.cordon(["commit", "b", "--force"]).run();
    assert!(scene.path("made").exists());
}

#[test]
fn if_the_guard_fails_nothing_is_released() {
    let scene = Scene::user();
    // An ordinary user may not read the memory of a program that they may not read.
    scene.host_sh("cp /bin/echo secret; chmod 111 secret").run();
    let output = scene.sh_with("b", &["--guard"], "./secret escaped; echo escaped").status(OWN_ERROR).run();
    assert_eq!(output.says("the guard failed").stdout, "");
}

#[test]
fn a_guarded_box_is_the_same_box() {
    for scene in Scene::everyone() {
        scene.write("folder/f", "moved\n");
        let script = "mv folder new; cat new/f; unshare -U true || echo refused; sleep 9 & kill -STOP $!; kill -CONT $!; kill $!; wait $!";
        assert_eq!(scene.sh_with("b", &["--guard"], script).status(143).run().stdout, "moved\nrefused\n");
        scene.sh_with("b", &["--guard", "--detach"], "sleep 600").run();
        scene.sh("b", "true").status(OWN_ERROR).run().says("being guarded");
        for verb in ["suspend", "resume", "stop", "start", "stop"] {
            scene.cordon([verb, "b"]).run();
        }
        assert!(alarms(&scene).is_empty());
    }
}

#[test]
fn a_new_service_keeps_the_protection_of_the_old_unless_told() {
    let scene = Scene::user();
    let replace = |options: &[&str]| {
        let output = scene.sh_with("b", &[options, &["--detach"]].concat(), "sleep 600").run();
        let joined = scene.sh("b", "true").any_status().run();
        scene.cordon(["stop", "b"]).run();
        (output, joined.status == 0, scene.cordon(["ls", "--json"]).json()["recordings"].as_array().unwrap().len())
    };
    replace(&["--guard", "--record"]);
    let (output, is_plain, recordings) = replace(&[]);
    output.says("--no-guard").says("--no-record");
    assert_eq!((is_plain, recordings), (false, 2));
    assert!(matches!(replace(&["--no-record"]), (_, false, 2)));
    assert!(matches!(replace(&["--no-guard"]), (_, true, 2)));
}

#[test]
fn the_end_of_a_service_is_logged_after_the_output_that_was_held() {
    let scene = Scene::user();
    for round in 0..10 {
        let name = format!("b{round}");
        scene.sh_with(&name, &["--guard", "--detach"], "seq 3").run();
        let log = scene.cordon(["logs", &name, "--follow"]).run().stdout;
        assert!(log.starts_with("1\n2\n3\ncordon: the service ended with status 0\n"), "{log}");
    }
}
