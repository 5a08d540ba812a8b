//! The commands that look into a recording, on a machine's.

use cordon_testkit::{OWN_ERROR, Scene};

use crate::recording::record_traffic;
use crate::{boxes, entries, event_of, with_machine};

/// Each pause keeps what follows it out of the event that comes before.
const STAGES: &str = "for stage in first second; do
    echo $stage | tee /dev/shm/note >/root/note; sync; echo $stage; sleep 1
done; rm /etc/motd";

fn gdb(scene: &Scene, at: &str, commands: &[&str]) -> String {
    let commands = commands.iter().flat_map(|command| ["-ex", command]);
    scene.cordon(["debug", "m", "--at", at, "--", "-batch"]).args(commands).run().stdout
}

#[test]
fn the_disk_can_be_read_while_it_is_at_work() {
    let scene = with_machine();
    let script = "dd if=/dev/zero of=/root/busy bs=64k count=600 oflag=direct,sync & sleep 0.1; echo writing; wait";
    scene.sh_with("m", &["--record", "--rm"], script).run();
    let first: u64 = event_of(&scene, "writing").parse().unwrap();
    for event in (first..first + 3).map(|event| event.to_string()) {
        scene.cordon(["files", "m", "--patience", "20", "--at", &event, "--to", &event]).run();
        assert!(scene.path(event).join("root/busy").exists());
    }
}

#[test]
fn the_disk_can_be_read_and_the_guest_brought_to_life_at_any_event() {
    let scene = with_machine();
    scene.sh_with("m", &["--record", "--rm", "--checkpoint-every", "1s"], STAGES).run();
    assert!(entries(&scene, "segment").len() > 1);
    for stage in ["first", "second"] {
        let (event, folder) = (event_of(&scene, stage), scene.path(stage));
        scene.cordon(["files", "m", "--at", &event, "--to"]).arg(&folder).run();
        assert_eq!(scene.read(folder.join("root/note")), format!("{stage}\n"));
        assert!(!folder.join("usr").exists());
    }
    // The script runs on there too, and is stopped at once.
    let typed = "pkill -STOP -f 'for stag[e]' && cat /dev/shm/note /root/note; exit 4";
    let shell = scene.cordon(["shell", "m.1", "--at", &event_of(&scene, "second")]).stdin(typed);
    assert_eq!(shell.status(4).run().says("no network").stdout, "second\nsecond\n");
    assert_eq!(boxes(&scene), []);
    scene.cordon(["shell", "m.1", "--at", "999999"]).status(OWN_ERROR).run().says("there is no event");
}

#[test]
fn gdb_runs_the_kernel_forward_and_backward_by_its_symbols() {
    let scene = with_machine();
    scene.sh_with("m", &["--record"], "echo before; sleep 0.3; mkdir /a; rmdir /a").run();
    let (show, place) = ("info symbol $pc", "printf \"at %lx %lx\\n\", $pc, $sp");
    let commands = [
        ["break *do_rmdir", "continue", show, place],
        ["stepi 3", place, "reverse-stepi 3", place],
        ["break *do_mkdirat", "reverse-continue", show, "echo"],
        ["continue", show, place, "echo"],
    ];
    let said = gdb(&scene, &event_of(&scene, "before"), commands.as_flattened());
    let functions = Vec::from_iter(said.lines().filter_map(|line| Some(line.split_once(" in section")?.0)));
    assert_eq!(functions, ["do_rmdir", "do_mkdirat", "do_rmdir"], "{said}");
    let places = Vec::from_iter(said.lines().filter(|line| line.starts_with("at ")));
    assert!(matches!(places[..], [first, on, back, again] if first != on && [back, again] == [first; 2]), "{said}");
}

#[test]
fn the_timeline_the_packets_and_the_report_show_a_guests_traffic() {
    let scene = with_machine();
    record_traffic(&scene, &[]);
    let accepted = entries(&scene, "accept");
    assert_eq!(accepted.len(), 2);
    for entry in accepted {
        assert!(entry["address"].as_str().unwrap().starts_with("127.0.0.1:"), "{entry}");
        assert!(entry["sent"] == 1 << 20 && entry["received"] == 1 << 20, "{entry}");
    }
    scene.cordon(["pcap", "m", "-o", "frames.pcap"]).run();
    let openings = scene.host("tshark").args(["-r", "frames.pcap", "-Y", "tcp.flags == 0x12 && tcp.srcport == 80"]);
    assert_eq!(openings.run().stdout.lines().count(), 2);
    assert_eq!(scene.cordon(["report", "m.1", "--json"]).json()["alarms"], cordon_testkit::json!([]));
    scene.cordon(["report", "m.1", "-o", "report.html"]).run();
    assert!(scene.read("report.html").contains("127.0.0.1:"));
    for words in [&["why", "m", "/root/request"][..], &["replay", "m", "--pid", "1"], &["debug", "m", "--pid", "1"]] {
        scene.cordon(words).status(OWN_ERROR).run().says("this is of a machine");
    }
}
