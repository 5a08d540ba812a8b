//! What a recording says of the traffic that left its box, and of that which did not.

use cordon_testkit::{ALARM, OWN_ERROR, Scene, Value, json};

use crate::world::in_world;

const PRELUDE: &str = "
import socket
def talk(host, text):
    peer = socket.create_connection((host, 7)); peer.sendall(text); peer.shutdown(socket.SHUT_WR)
    open('from-' + host, 'wb').write(peer.recv(9))
def post(host, text): socket.socket(type=socket.SOCK_DGRAM).sendto(text, (host, 7))
";

/// For each connection to port 7: the name, and the bytes sent and withheld.
fn connections(scene: &Scene, options: &[&str], code: &str, status: i32) -> Value {
    let run = scene.cordon(["run", "--box", "b", "--record"]).args(options);
    scene.write("main.py", format!("{PRELUDE}{code}"));
    run.args(["--", "/usr/bin/python3", "-I", "main.py"]).status(status).run();
    let listed = scene.cordon(["timeline", "b", "--kind", "connect", "--json"]).run().stdout;
    let all = listed.lines().map(|line| line.parse::<Value>().unwrap());
    let echoed = all.filter(|it| it["address"].as_str().unwrap().ends_with(":7"));
    echoed.map(|it| json!([it["host"], it["sent"], it["withheld"]])).collect()
}

#[test]
fn why_knows_a_peer_by_the_name_that_the_run_looked_up() {
    in_world(|world| {
        ["203.0.113.10:7", "203.0.113.11:7"].iter().for_each(|address| world.echo(address));
        let scene = Scene::user();
        let seen = connections(&scene, &["--net"], "talk('one.test', b'a' * 300000); talk('static.test', b'b')", 0);
        assert_eq!(seen, json!([["one.test", 300_000, 0], ["static.test", 1, 0]]));
        for (peer, file) in [("one.test", "from-one"), ("ONE.test:7", "from-one"), ("static.test", "from-static")] {
            scene.cordon(["why", "b", "--peer", peer, "--forward"]).run().shows(file);
        }
        scene.cordon(["why", "b", "--peer", "one.test:8"]).status(OWN_ERROR).run().says("no connection");
        scene.cordon(["why", "b", "--peer", "two.test"]).status(OWN_ERROR).run().says("cannot tell");
    });
}

#[test]
fn what_the_filter_or_the_guard_kept_in_counts_as_withheld() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let scene = Scene::user();
        let code = "post('203.0.113.10', b'allowed'); post('203.0.113.11', b'kept in')";
        assert_eq!(connections(&scene, &["--allow", "203.0.113.10"], code, 0), json!([[null, 7, 0], [null, 0, 7]]));

        scene.write("policy.toml", "[guard]\nforbid_output = ['swordfish']");
        let code = "talk('one.test', b'fine'); talk('one.test', b'swordfish')";
        let seen = connections(
            &scene,
            &["--guard", "--policy", "policy.toml", "--allow", "203.0.113.10", "--allow", "one.test"],
            code,
            ALARM,
        );
        assert_eq!(seen, json!([["one.test", 4, 0], ["one.test", 0, 9]]));
        let packets = String::from_utf8_lossy(&scene.cordon(["pcap", "b", "-o", "-"]).run().bytes).into_owned();
        assert!(packets.contains("fine") && !packets.contains("swordfish"));
    });
}
