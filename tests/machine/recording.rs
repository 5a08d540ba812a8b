//! Recording a whole guest, and replaying it.

use std::time::Duration;

use cordon_log::schema::machine::Step;
use cordon_log::schema::{Event, Fact};
use cordon_log::{Catalog, RecordingName};
use cordon_machine::{Cache, Limits, Qemu, Replay, Script};
use cordon_testkit::{OWN_ERROR, Output, Scene, Signal, UNFAITHFUL, free_port, until};

use crate::world::exchange;
use crate::{entries, noise, with_machine};

const ENTROPY: &str = "head -c 16 /dev/urandom | od -An -x; head -c 8 /dev/hwrng | od -An -x; date +%N";

/// Records a guest whose network and disk are both busy.
pub fn record_traffic(scene: &Scene, options: &[&str]) -> Output {
    let (port, request) = (free_port(), noise(1 << 20));
    let run = scene.cordon(["run", "--box", "m", "--record", "-p", &format!("{port}:80")]).args(options);
    let mut guest = run.args(["--", "sh", "-ec", include_str!("programs/traffic.sh"), "sh", "2"]).spawn();
    until("the guest listens", || guest.stdout().contains("ready") || !guest.is_running());
    for _ in 0..2 {
        assert!(exchange(&format!("127.0.0.1:{port}"), &request).unwrap() == request, "{}", guest.stderr());
    }
    guest.wait()
}

fn catalog(scene: &Scene) -> Catalog {
    Catalog::in_state_directory(&scene.state)
}

/// Makes `forged.N`, whose hashes are all right, from `m.1`.
fn forge(scene: &Scene, mut change: impl FnMut(&mut Step)) {
    let mut reader = catalog(scene).get(&RecordingName::parse("m.1").unwrap()).read().unwrap();
    let (_, writer) = catalog(scene).record("forged", reader.header().clone(), None).unwrap();
    while let Some(event) = reader.next_event().unwrap() {
        let (time, mut step) = (event.time, event.machine_step().unwrap().clone());
        change(&mut step);
        assert!(writer.append(vec![Event { time, notes: vec![Fact::from(step).into()], ..Event::default() }], time));
    }
    writer.finish(reader.seal().cloned()).unwrap();
}

#[test]
fn entropy_clocks_input_and_interrupts_replay_the_same_with_the_machine_gone() {
    for scene in Scene::everyone() {
        scene.machine("m").run();
        let script =
            format!("for i in 1 2 3; do ({ENTROPY}) & done; wait; cat - /proc/interrupts; date +%N >&2; exit 3");
        let recorded = scene.sh_with("m", &["--record"], &script).stdin("typed\n").status(3).run();
        recorded.shows("typed\n").says("m.1 is sealed");
        scene.cordon(["rm", "m"]).run();
        scene.cordon(["gc"]).run();
        let replayed = scene.cordon(["replay", "m.1"]).run();
        assert_eq!(replayed.stdout, recorded.stdout);
        assert_eq!(replayed.stderr.lines().next(), recorded.stderr.lines().next());
    }
}

/// `CORDON_ROUNDS` repeats it.
#[test]
fn recordings_with_network_and_disk_traffic_replay() {
    let scene = with_machine();
    for round in 1..=std::env::var("CORDON_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap()) {
        let is_cut = round % 2 == 0;
        let recorded = record_traffic(&scene, if is_cut { &["--checkpoint-every", "1s"] } else { &[] });
        assert_eq!(entries(&scene, "segment").len() > 1, is_cut);
        assert_eq!(scene.cordon(["replay", "m"]).run().stdout, recorded.stdout, "round {round}");
    }
}

#[test]
fn a_replay_can_be_stopped_and_saved_anywhere_and_still_ends_right() {
    let scene = with_machine();
    record_traffic(&scene, &[]);
    let script = Script::read(&catalog(&scene).get(&RecordingName::parse("m.1").unwrap())).unwrap();
    let qemu = Qemu::find(&Cache::at(scene.cache())).unwrap();
    let mut replay =
        Replay::open(&qemu, &script, 0, Limits { patience: Duration::from_secs(30), ..Limits::default() }).unwrap();
    let end = script.position_of(script.events).unwrap();
    for position in (1..script.events).map(|event| script.position_of(event).unwrap()).filter(|it| *it < end) {
        if position > replay.position() {
            replay.run_to(position.instructions).unwrap();
            replay.save().unwrap();
        }
    }
    replay.finish(&mut |_, _| Ok(())).unwrap();
}

#[test]
fn an_export_verifies_in_another_home() {
    let scene = with_machine();
    let recorded = scene.sh_with("m", &["--record"], ENTROPY).run();
    scene.cordon(["export", "m", "./run.cordon", "--compact"]).run();
    let other = Scene::caller();
    other.cordon(["import"]).arg(scene.path("run.cordon")).run().shows("m.1");
    assert_eq!(other.cordon(["replay", "m"]).run().stdout, recorded.stdout);
    other.cordon(["verify", "m"]).run().shows("replays faithfully");
}

#[test]
fn a_forged_recording_is_found_out() {
    let scene = with_machine();
    scene.sh_with("m", &["--record"], "cat >/dev/shm/f").stdin("the-right-words\n").run();
    let verify = || scene.cordon(["verify", "forged", "--patience", "5"]);

    forge(&scene, |_| {});
    verify().run();
    forge(&scene, |step| {
        if let Step::Advance(advance) = step
            && let Some(at) = advance.inputs.windows(5).position(|it| it == b"right")
        {
            advance.inputs[at..][..5].copy_from_slice(b"wrong");
        }
    });
    verify().status(UNFAITHFUL).run().says("RAM is not as it was recorded");
    forge(&scene, |step| {
        if let Step::Close(close) = step {
            close.instructions += 1;
        }
    });
    verify().status(UNFAITHFUL).run().says("did not stop at instruction");
    forge(&scene, |step| {
        if let Step::Open(open) = step {
            open.ram.pieces.truncate(open.ram.pieces.len() / 2);
        }
    });
    verify().status(UNFAITHFUL).run();
    forge(&scene, |step| {
        if let Step::Advance(advance) = step {
            advance.inputs.iter_mut().skip(100).for_each(|byte| *byte = 0xff);
        }
    });
    verify().status(UNFAITHFUL).run();
    forge(&scene, |step| {
        if let Step::Open(open) = step {
            open.ram.size = 1 << 50;
        }
    });
    verify().status(UNFAITHFUL).run().says("impossible machine");
}

#[test]
fn a_replay_that_stalls_is_not_waited_on() {
    let scene = with_machine();
    scene.sh_with("m", &["--record"], "echo begun; sleep 3").run();
    let replay = scene.cordon(["replay", "m", "--patience", "3"]).status(UNFAITHFUL).spawn();
    until("the replay has begun", || replay.stdout() == "begun\n");
    // Its one child is QEMU, which it thaws once more after showing that line.
    let freeze = "for _ in 1 2 3; do kill -STOP $(cat /proc/$0/task/*/children); sleep 0.1; done";
    scene.host_sh(freeze).arg(replay.id().to_string()).run();
    replay.wait().says("stopped answering");
}

#[test]
fn another_version_of_qemu_is_refused() {
    let scene = with_machine();
    scene.sh_with("m", &["--record"], "true").run();
    let other = scene.write("qemu", "#!/bin/sh\necho QEMU emulator version 10.99.0\n");
    scene.host_sh("chmod +x qemu").run();
    scene.cordon(["replay", "m"]).env("CORDON_QEMU", other).status(OWN_ERROR).run().says("this is 10.99.0");
}

#[test]
fn a_run_that_is_killed_replays_as_far_as_it_goes() {
    let scene = with_machine();
    let mut run = scene.sh_with("m", &["--record"], "date +%N; sleep 0.3; echo later; sleep 999").status(137).spawn();
    until("it has printed", || run.stdout().contains("later"));
    run.signal(Signal::KILL);
    let recorded = run.wait();
    until("the machine has gone", || scene.cordon(["ls", "--json"]).json()["boxes"][0]["state"] == "stopped");
    let replayed = scene.cordon(["replay", "m"]).run();
    assert_eq!(replayed.says("unsealed").stdout, recorded.stdout);
    scene.cordon(["verify", "m"]).status(UNFAITHFUL).run();
}

#[test]
fn a_full_log_stops_the_run() {
    let scene = with_machine();
    let run = scene.sh_with("m", &["--record", "--max-log", "1M"], "cat >/dev/null; sleep 999");
    run.stdin(noise(3 << 20)).status(OWN_ERROR).run().says("--max-log");
}

/// An alarm that nobody answers leaves the clock as a midnight does.
#[test]
fn a_state_whose_real_time_clock_has_passed_its_alarm_replays() {
    let scene = with_machine();
    let script = "cd /sys/class/rtc/rtc0; due=$(($(cat since_epoch) + 3)); echo $due >wakealarm; echo 0 >wakealarm
                  until [ $(cat since_epoch) -gt $due ]; do sleep 0.2; done; echo passed; while :; do :; done";
    scene.sh_with("m", &["--record", "--detach"], script).run();
    until("the alarm has passed", || scene.service_output("m").contains("passed"));
    scene.cordon(["snapshot", "m", "later"]).run();
    // The guest is at work when it is ended.
    scene.cordon(["rm", "--force", "m"]).run();
    scene.cordon(["verify", "m"]).run();
}
