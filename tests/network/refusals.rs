//! What a box was refused, and `cordon allow`.

use cordon_testkit::{OWN_ERROR, Scene, USAGE, Value, json, until};

use crate::world::in_world;

fn talk(host: &str) -> String {
    format!("python3 -Ic \"import socket; socket.create_connection(('{host}', 7)).send(b'\\0')\" 2>/dev/null")
}

#[test]
fn a_refused_host_is_named_and_can_be_allowed_while_the_box_runs() {
    in_world(|world| {
        ["203.0.113.10:7", "203.0.113.11:7", "[2001:db8::10]:7"].iter().for_each(|address| world.echo(address));
        let scene = Scene::user();
        scene.sh_with("b", &["--detach", "--allow", "one.test:80"], "exec sleep 999").run();
        let cases = [
            ("one.test", "one.test:7"),
            ("static.test", "static.test:7"),
            ("2001:db8::10", "'[2001:db8::10]:7'"),
            ("two.test", "two"),
        ];
        for (host, rule) in cases {
            scene.sh("b", &talk(host)).status(1).run().says(&format!("--allow {rule}")).says("cordon allow b");
            until("the service's log has it", || scene.cordon(["logs", "b"]).run().stdout.contains(rule));
            scene.cordon(["allow", "b", &rule.replace('\'', "")]).run();
            assert!(!scene.sh("b", &talk(host)).run().stderr.contains("kept from"));
        }
        scene.cordon(["stop", "b"]).run();
        scene.sh("b", &format!("{}; ! {}", talk("one.test"), talk("six.test"))).run();
        scene.cordon(["allow", "b", "six.test"]).run();
        scene.sh("b", &talk("six.test")).run();
    });
}

#[test]
fn allow_never_narrows_a_box_or_gives_a_running_one_its_first_way_out() {
    in_world(|_| {
        let scene = Scene::user();
        scene.cordon(["create", "open", "--net"]).run();
        scene.cordon(["allow", "open", "one.test"]).status(OWN_ERROR).run().says("has --net");
        scene.sh_with("closed", &["--detach"], "exec sleep 999").run();
        scene.cordon(["allow", "closed", "one.test"]).status(OWN_ERROR).run().says("cordon stop closed");
        scene.cordon(["allow", "closed", "localhost:80"]).status(USAGE).run();
        for host in ["one.test", "203.0.113.10"] {
            scene.sh("closed", &talk(host)).status(1).run().says("has none").says("--allow HOST");
        }
        assert!(!scene.sh("closed", "false").status(1).run().stderr.contains("network"));
    });
}

#[test]
fn a_box_fills_neither_the_disk_nor_the_terminal_and_suggests_no_wildcard() {
    in_world(|_| {
        let scene = Scene::user();
        let code = r#"
import os, socket
peer = socket.socket(type=socket.SOCK_DGRAM); peer.connect(("127.0.0.53", 53))
for label in [b"*", b"\x1b[2J"] + [os.urandom(8).hex().encode() for _ in range(400)]:
    peer.send(b"\0\1\1\0\0\1" + bytes(6) + bytes([len(label)]) + label + b"\3org\0\0\1\0\1"); peer.recv(99)"#;
        scene.cordon(["create", "b"]).run();
        let old = r#"{"host":"old.test","port":null,"reason":"not_allowed"}"#;
        let file = scene.write(scene.state.join("boxes/b/refused"), format!("{old}\n").repeat(20_000));
        for _ in 0..2 {
            let output = scene.cordon(["run", "--box", "b", "--allow", "one.test", "--", "python3", "-Ic", code]).run();
            output.says("kept from *.org, \\x1b[2j.org, ").says("kept from more");
            assert!(output.stderr.len() < 1000 && output.stderr.matches("*.org").count() == 1, "{}", output.stderr);
        }
        assert_eq!(scene.read(file).lines().count(), 1 + 2 + 2 * 254 + 2);
    });
}

#[test]
fn a_recording_has_each_refusal_and_who_asked() {
    in_world(|_| {
        let scene = Scene::user();
        let script = format!("! {} && ! {} && :", talk("two.test."), talk("static.test"));
        scene.sh_with("b", &["--record", "--allow", "one.test"], &script).run();
        let list = |kinds: &[&str]| -> Vec<Value> {
            let listed = scene.cordon(["timeline", "b", "--json"]).args(kinds).run().stdout;
            listed.lines().map(|line| line.parse().unwrap()).collect()
        };
        let pids = Vec::from_iter(list(&["--kind", "exec"]).into_iter().skip(1).map(|it| it["pid"].clone()));
        let mut refused =
            Vec::from_iter(list(&["--kind", "refused"]).iter().map(|it| json!([it["host"], it["port"], it["pid"]])));
        refused.dedup();
        assert_eq!(refused, [json!(["two", null, pids[0]]), json!(["static.test", 7, pids[1]])]);
        assert!(list(&[]).iter().all(|it| it["kind"] != "refused"));
        scene.cordon(["timeline", "b", "--kind", "refused"]).run().shows("was refused static.test, port 7");
    });
}
