//! cordon's own log, and a client and a supervisor that are of different releases.

use cordon_testkit::{OWN_ERROR, Scene, until};

use crate::PYTHON;

/// Python for the frames of the control socket, in the folder of the box `b`.
const FRAMES: &str = r#"
import fcntl, json, os, socket, struct
work = os.getcwd()
os.chdir(os.environ["CORDON_HOME"] + "/boxes/b")
def send(peer, message):
    body = json.dumps(message).encode()
    peer.sendall(struct.pack("I", len(body)) + body)
def receive(peer):
    header = peer.recv(4)
    return header and json.loads(peer.recv(struct.unpack("I", header)[0], socket.MSG_WAITALL))
"#;

fn diagnostics(scene: &Scene) -> String {
    scene.cordon(["logs", "b", "--diagnostics"]).run().stdout
}

#[test]
fn a_box_logs_each_step_of_its_life_and_no_argument_or_variable() {
    let scene = Scene::user();
    scene.cordon(["create", "b"]).run();
    scene.cordon(["logs", "b", "--diagnostics"]).status(OWN_ERROR).run().says("whenever the box runs");
    let service = scene.sh_with("b", &["--detach", "--record", "--env", "API_TOKEN"], "sleep 600 # hunter2");
    service.env("API_TOKEN", "hunter2").run();
    scene.cordon(["suspend", "b"]).run();
    scene.cordon(["stop", "b"]).run();

    let log = diagnostics(&scene);
    let steps = ["supervising box b", "is up", "program=sh", "recording b.1", "resumed", "status=143", "has stopped"];
    steps.iter().fold(log.as_str(), |rest, step| rest.split_once(step).unwrap_or_else(|| panic!("{step}: {log}")).1);
    assert!(!log.contains("hunter2") && !log.contains("DEBUG"), "{log}");
}

#[test]
fn the_variable_adds_detail_and_copies_the_log_to_standard_error() {
    let scene = Scene::user();
    assert!(!scene.sh("b", "touch file").run().stderr.contains("INFO"));
    scene.sh("b", "true").env("CORDON_LOG", "debug").run().says("asked to run");
    assert!(diagnostics(&scene).contains("asked to run"));
    scene.cordon(["ls"]).env("CORDON_LOG", "loud").status(2).run().says("give error, warn, info, debug or trace");
}

#[test]
fn a_request_that_the_supervisor_does_not_know_fails_and_is_logged() {
    let scene = Scene::user();
    scene.sh_with("b", &["--detach"], "sleep 600").run();
    let ask = r#"
peer = socket.socket(socket.AF_UNIX)
peer.connect("control")
send(peer, {"Novel": "hunter2"})
print(receive(peer)["Failed"])"#;
    scene.host(PYTHON).args(["-c", &[FRAMES, ask].concat()]).run().shows("unknown kind");
    let log = diagnostics(&scene);
    assert!(log.contains("unknown kind") && !log.contains("hunter2"), "{log}");
    scene.sh("b", "echo still serving").run().shows("still serving");
}

#[test]
fn a_box_that_another_release_runs_can_be_stopped_and_cannot_be_joined() {
    // The first release knows no greeting. It answers what it does not know with "Done", and hangs up.
    for greeting in [r#"{"Done": []}"#, r#"{"Hello": {"version": 1000}}"#] {
        let scene = Scene::user();
        scene.cordon(["create", "b"]).run();
        let serve = format!(
            r#"
greeting = {greeting}
fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
listener = socket.socket(socket.AF_UNIX)
listener.bind("control")
listener.listen()
open(work + "/ready", "w")
while True:
    with listener.accept()[0] as peer:
        while request := receive(peer):
            if request != "Hello":
                send(peer, {{"Done": [f"obeyed {{request}}"]}})
                exit()
            send(peer, greeting)
            if "Done" in greeting:
                break"#
        );
        let supervisor = scene.host(PYTHON).args(["-c", &[FRAMES, &serve].concat()]).spawn();
        until("the supervisor listens", || scene.path("ready").exists());
        scene.sh("b", "true").status(OWN_ERROR).run().says("another release").says("cordon stop b");
        scene.cordon(["stop", "b", "--timeout", "7"]).run().says("obeyed {'Stop': {'grace': {'secs': 7");
        assert!(supervisor.wait().stderr.is_empty());
    }
}
