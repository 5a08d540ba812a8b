//! Lies about what crosses the gate, and honest traffic of every shape.

use std::net::{TcpListener, UdpSocket};
use std::{io, thread};

use cordon_testkit::{Background, Scene, free_port, until};

use crate::world::{exchange, far_away, in_world};
use crate::{GUILTY, INNOCENT, PYTHON, caught, confirmed, record, with_liar};

#[test]
fn what_is_sent_out_unlogged_or_under_another_text_is_shown() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        for scene in Scene::everyone().map(with_liar) {
            for (how, protocol) in [("send", "tcp"), ("swap", "tcp"), ("send", "udp"), ("cover", "udp")] {
                let run = record(&scene, &["--net"], &format!("./liar {how} {protocol}:203.0.113.10:7")).run();
                let [sent] = caught(&scene, &run, ["sent"]);
                assert_eq!(sent["name"], format!("{} 203.0.113.10:7", protocol.to_uppercase()));
                assert_eq!(sent["text"], GUILTY);
            }
        }
    });
}

/// Starts a server that says when it is ready, and returns the address at which its port 7000 is published.
fn serve(scene: &Scene, options: &[&str], protocol: &str, script: &str) -> (Background, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut run = record(scene, &[options, &["-p", &format!("{address}:7000/{protocol}")]].concat(), script).spawn();
    until("it listens", || run.stdout().contains("ready") || !run.is_running());
    assert!(run.stdout().contains("ready"), "{}", run.stderr());
    (run, address)
}

#[test]
fn lies_at_a_published_port_are_shown_both_ways() {
    let scene = with_liar(Scene::user());
    let request = [INNOCENT, INNOCENT, INNOCENT, GUILTY];
    for (how, subject, request) in [("swap", "sent", &[][..]), ("send", "sent", &[]), ("misread", "received", &request)]
    {
        let (run, address) = serve(&scene, &[], "tcp", &format!("./liar {how} serve-tcp:127.0.0.1:7000"));
        exchange(&address, request.concat().as_bytes()).unwrap();
        let [seen] = caught(&scene, &run.wait(), [subject]);
        assert_eq!(seen["text"], GUILTY);

        let (run, address) = serve(&scene, &[], "udp", &format!("./liar {how} serve-udp:127.0.0.1:7000"));
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        for datagram in request.iter().chain(&["hello"]) {
            client.send_to(datagram.as_bytes(), &address).unwrap();
        }
        let [seen] = caught(&scene, &run.wait(), [subject]);
        assert_eq!(seen["name"], format!("UDP {}", client.local_addr().unwrap()));
    }
}

#[test]
fn what_is_received_unlogged_is_shown_once_the_connection_is_closed() {
    in_world(|_| {
        let scene = with_liar(Scene::user());
        echo_as_it_comes();
        let run = record(&scene, &["--net"], "./liar receive tcp:203.0.113.10:70").run();
        assert_eq!(caught(&scene, &run, ["received"])[0]["text"], INNOCENT);

        let (run, address) = serve(&scene, &[], "tcp", "./liar receive serve-tcp:127.0.0.1:7000");
        exchange(&address, GUILTY.as_bytes()).unwrap();
        assert_eq!(caught(&scene, &run.wait(), ["received"])[0]["text"], GUILTY);
    });
}

/// Serves port 70 of the far host.
fn echo_as_it_comes() {
    let listener = far_away(|| TcpListener::bind("[::]:70").unwrap());
    thread::spawn(move || listener.incoming().flatten().for_each(|peer| drop(io::copy(&mut &peer, &mut &peer))));
}

#[test]
fn honest_traffic_is_confirmed() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        echo_as_it_comes();
        let scene = Scene::user();
        scene.write("traffic.py", include_str!("traffic.py"));
        for options in [&["--net"][..], &["--net", "--guard"]] {
            let (run, address) = serve(&scene, options, "tcp", &format!("{PYTHON} -IS traffic.py"));
            for size in [10, 3 << 20] {
                assert_eq!(exchange(&address, &vec![b'x'; size]).unwrap().len(), size);
            }
            confirmed(&scene, &run.wait());
        }
    });
}
