//! `--on-alarm`.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use cordon_testkit::{ALARM, OWN_ERROR, Scene, free_port, until};

use crate::{LINUX_6_12, alarms, assert_has, guarded, policy, with_machine};

const TOO_LONG: &str = "far more than sixteen bytes";

fn ask(port: u16, request: &str) -> Option<String> {
    let (mut server, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let answered = server.write_all(request.as_bytes()).and_then(|()| server.read_to_string(&mut reply));
    assert!(!matches!(&answered, Err(error) if error.kind() == ErrorKind::WouldBlock), "no answer and no reset");
    answered.ok().map(|_| reply)
}

fn state(scene: &Scene) -> String {
    scene.cordon(["ls", "--json"]).json()["boxes"][0]["state"].as_str().unwrap().into()
}

/// Starts the echo server, which notes each request in /requests, and returns its port once it has answered "up".
fn serve(scene: &Scene, options: &[&str]) -> u16 {
    let port = free_port();
    let published = format!("{port}:7");
    guarded(scene, &[options, &["--detach", "-p", &published]].concat(), "cd /; exec /opt/server 7").run();
    until("the server answers", || ask(port, "up").as_deref() == Some("up"));
    port
}

#[test]
fn a_frozen_machine_sends_no_reply_and_gives_its_culprit_once_stopped() {
    let scene = with_machine(LINUX_6_12);
    assert_eq!(ask(serve(&scene, &["--record", "--on-alarm", "freeze"]), TOO_LONG), None);
    until("it is frozen", || state(&scene) == "suspended");
    assert_has(&alarms(&scene, "m")[0]["missing"][0], "cordon stop");
    scene.cordon(["stop", "m"]).run();
    scene.cordon(["report", "m"]).run().shows("#0 ").shows("main at ").shows("tcp socket 0.0.0.0:7, listening");
}

#[test]
fn a_service_goes_on_after_a_restart_without_what_it_wrote() {
    let scene = with_machine(LINUX_6_12);
    let port = serve(&scene, &["--on-alarm", "restart"]);
    assert_eq!(ask(port, TOO_LONG), None);
    until("it answers again", || ask(port, "again").as_deref() == Some("again"));
    scene.cordon(["stop", "m"]).any_status().run();
    assert_eq!(scene.sh("m", "cat /requests").run().stdout, "again");
    let kept = alarms(&scene, "m")[0]["kept_as"].as_str().unwrap().to_owned();
    scene.sh(&kept, "true").run();
}

#[test]
fn a_rollback_keeps_what_came_before_the_last_clean_audit_and_nothing_else() {
    let scene = with_machine(LINUX_6_12);
    // With so long an epoch, the last clean audit is from before the request came.
    let port = serve(&scene, &["--record", "--on-alarm", "rollback", "--epoch", "1h"]);
    assert_eq!(ask(port, TOO_LONG), None);
    until("it answers again", || ask(port, "again").as_deref() == Some("again"));
    scene.cordon(["logs", "m"]).run().shows("alarm (heap)").shows("took the machine back");
    until("the rollback is logged", || scene.cordon(["timeline", "m"]).run().stdout.contains("was rolled back"));
    scene.cordon(["stop", "m"]).any_status().run();
    let accepted = scene.cordon(["timeline", "m", "--kind", "accept"]).run();
    accepted.shows("sent 5 bytes, received 5").shows(&format!("sent 0 bytes, withheld {}", TOO_LONG.len()));
    scene.cordon(["pcap", "m", "-o", "m.pcapng"]).run();
    let replies = |text: &str| {
        let filter = format!("tcp.srcport == 7 && frame contains {text:?}");
        scene.host("tshark").args(["-r", "m.pcapng", "-n", "-Y", &filter]).run().stdout.lines().count()
    };
    assert!(replies("again") > 0 && replies(TOO_LONG) == 0);
    scene.cordon(["verify", "m"]).run();
    assert_eq!(scene.sh("m", "cat /requests").run().stdout, "upagain");
    assert_eq!(scene.state.join("boxes/m/alarms").read_dir().unwrap().count(), 1);
}

#[test]
fn a_rollback_needs_a_recorded_machine() {
    let scene = Scene::caller();
    scene.sh_with("b", &["--guard", "--on-alarm", "rollback"], "true").status(OWN_ERROR).run().says("only a machine");
    scene.machine("m").run();
    guarded(&scene, &["--on-alarm", "rollback"], "true").status(OWN_ERROR).run().says("add --record");
}

#[test]
fn output_is_withheld_if_the_machine_ends_before_there_is_a_verdict() {
    let scene = with_machine(LINUX_6_12);
    // A list with a loop in it may be one that the kernel is changing, so the audit waits for that to end.
    let script = "/opt/prank.sh loop; echo escaped; sleep 0.1; echo o >/proc/sysrq-trigger; sleep 999";
    let done = guarded(&scene, &["--epoch", "1h"], script).status(OWN_ERROR).run();
    assert_eq!(done.says("before its last output could be audited").stdout, "");
}

#[test]
fn the_start_of_forbidden_text_waits_for_the_rest() {
    let scene = with_machine(LINUX_6_12);
    let rules = policy(&scene, "forbid_output = ['swordfish']");
    assert_eq!(guarded(&scene, &rules, "printf swordfis; sleep 0.2; printf 't sword'").run().stdout, "swordfist sword");
    assert_eq!(guarded(&scene, &rules, "printf swordfis; sleep 0.5; printf h").status(ALARM).run().stdout, "");
}
