//! The guard when descriptors are few.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use cordon_testkit::{ALARM, Cmd, OWN_ERROR, Scene, free_port, until, until_some};

use crate::{BOTH_TRACERS, alarms, assert_has, caught, with_program};

const TOO_LONG: &str = "far more than sixteen bytes";

/// `argv` in the guarded box `b`, under a hard limit on open files.
fn limited(scene: &Scene, limit: u32, options: &[&str], argv: &[&str]) -> Cmd {
    let script = format!("ulimit -n {limit}; exec \"$0\" run --box b --guard \"$@\"");
    scene.host_sh(&script).arg(&scene.binary).args(options).arg("--").args(argv)
}

fn connect(port: u16) -> Option<TcpStream> {
    let server = TcpStream::connect(("127.0.0.1", port)).ok()?;
    server.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    Some(server)
}

/// What comes back, which is nothing if the connection ends.
fn ask(mut server: &TcpStream, request: &str) -> String {
    let mut reply = [0; 99];
    let length = server.write_all(request.as_bytes()).and_then(|()| server.read(&mut reply)).unwrap_or(0);
    String::from_utf8_lossy(&reply[..length]).into()
}

fn first_client(port: u16) -> TcpStream {
    until_some("the server answers", || connect(port).filter(|server| ask(server, "up") == "up"))
}

#[test]
fn a_crowd_of_clients_waits_its_turn_and_gets_nothing_past_the_guard() {
    let scene = with_program(Scene::user(), "crowded.c");
    // A connection takes two descriptors, so one limit of the two would leave none.
    for (tracer, limit) in [(BOTH_TRACERS[0], 400), (BOTH_TRACERS[0], 401), (BOTH_TRACERS[1], 400)] {
        let port = free_port();
        let (tcp, udp) = (format!("{port}:7"), format!("{port}:7/udp"));
        let options = [tracer, &["-p", &tcp, "-p", &udp]].concat();
        let run = limited(&scene, limit, &options, &["./program", "7"]).status(ALARM).spawn();
        let first = first_client(port);
        let crowd = || Vec::from_iter((0..220).map(|_| connect(port).unwrap()));
        for sender in Vec::from_iter((0..420).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap())) {
            sender.send_to(b"hello", ("127.0.0.1", port)).unwrap();
        }
        // Each leaves once it has been served, which makes room for the next.
        for client in crowd() {
            assert_eq!(ask(&client, "mine"), "mine");
        }
        let _crowd = crowd();
        assert_eq!(ask(&first, "still here"), "still here");
        assert_eq!(ask(&first, TOO_LONG), "");
        run.wait().says("overflow");
        assert_eq!(alarms(&scene)[0]["withheld"][0]["text"], TOO_LONG);
        scene.cordon(["rm", "b"]).run();
    }
}

#[test]
fn an_audit_that_cannot_be_made_releases_nothing_and_says_why() {
    let scene = with_program(Scene::user(), "crowded.c");
    for tracer in BOTH_TRACERS {
        let port = free_port();
        let publish = format!("{port}:7");
        let run = limited(&scene, 1024, &[tracer, &["--epoch", "1h", "-p", &publish]].concat(), &["./program", "7"])
            .any_status()
            .spawn();
        let client = first_client(port);
        let supervisor = scene.host("pgrep").args(["-P", &run.id().to_string()]).run().stdout;
        // It polls fewer than this, and has more open.
        scene.host("prlimit").args(["--nofile=8:", "--pid", supervisor.trim()]).run();
        assert_eq!(ask(&client, TOO_LONG), "");
        let output = run.wait();
        assert_eq!(output.says("the guard failed").says("Too many open files").says("ulimit -Hn").status, OWN_ERROR);
        scene.cordon(["rm", "b"]).run();
    }
}

#[test]
fn more_processes_than_descriptors_are_all_audited() {
    let scene = with_program(Scene::user(), "many_children.c");
    for tracer in BOTH_TRACERS {
        assert_eq!(limited(&scene, 400, tracer, &["./program"]).run().stdout, "all there\n");
        let alarm = caught(&scene, limited(&scene, 400, tracer, &["./program", "overflow"]));
        assert_has(&alarm["summary"], "overflow of an object of 16 bytes");
    }
}

#[test]
fn a_caller_that_cannot_be_accepted_waits_while_the_supervisor_sleeps() {
    let scene = Scene::user();
    let run = scene.sh("b", "echo up; sleep 999").any_status().spawn();
    until("it runs", || run.stdout() == "up\n");
    let supervisor = scene.host("pgrep").args(["-P", &run.id().to_string()]).run().stdout.trim().to_owned();
    let limit =
        |soft: &str| drop(scene.host("prlimit").args([&format!("--nofile={soft}:"), "--pid", &supervisor]).run());
    let sleeps = || {
        let status = std::fs::read_to_string(format!("/proc/{supervisor}/status")).unwrap();
        status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok()).unwrap()
    };
    limit("8");
    let (before, stop) = (sleeps(), scene.cordon(["stop", "b"]).spawn());
    until("it has slept between its attempts", || sleeps() > before + 5);
    limit("1024");
    stop.wait();
    run.wait();
}
