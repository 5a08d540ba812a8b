//! Whom a published server takes its clients for.

use std::io::Read;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};

use cordon_testkit::{Background, Scene, Signal, until};

use crate::world::{ask_by_udp, exchange, far_away, in_world};

/// Tells each client its address, by TCP and UDP. It listens at `argv[1]`, or in both families if that is empty.
const SERVER: &str = "
import select, socket, sys
def bound(kind):
    it = socket.socket(socket.AF_INET if '.' in sys.argv[1] else socket.AF_INET6, kind)
    if it.family == socket.AF_INET6: it.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, sys.argv[1] != '')
    it.bind((sys.argv[1], 80))
    return it
tcp, udp = bound(socket.SOCK_STREAM), bound(socket.SOCK_DGRAM)
tcp.listen()
print('ready', flush=True)
name = lambda peer: peer[0].removeprefix('::ffff:').encode()
while True:
    if tcp in select.select([tcp, udp], [], [])[0]:
        client, peer = tcp.accept()
        with client: client.send(name(peer))
    else:
        peer = udp.recvfrom(99)[1]
        udp.sendto(name(peer), peer)";

fn serve(scene: &Scene, options: &[&str], address: &str) -> Background {
    let run = scene.cordon(["run", "-p", "[::]:8080:80", "-p", "[::]:8080:80/udp"]).args(options);
    let server = run.args(["--", "/usr/bin/python3", "-Ic", SERVER, address]).any_status().spawn();
    until("the server listens", || server.stdout().contains("ready"));
    server
}

fn stop(mut server: Background) -> String {
    server.signal(Signal::TERM);
    server.wait().stderr
}

/// Asks by TCP and by UDP, at the host's address `host`. Returns each client's own address, and what it is told.
fn ask(host: &str) -> [(SocketAddr, String); 2] {
    let address = SocketAddr::new(host.parse().unwrap(), 8080);
    let (mut stream, mut told) = (TcpStream::connect(address).unwrap(), String::new());
    let own = stream.local_addr().unwrap();
    stream.read_to_string(&mut told).unwrap();
    let (sender, reply) = ask_by_udp(&own.ip().to_string(), &address.to_string());
    [(own, told), (sender, reply.unwrap())]
}

/// From the far host, and from this one by its loopback and its other addresses.
fn ask_from_everywhere() -> Vec<(SocketAddr, String)> {
    let open = ["203.0.113.1", "2001:db8::1"];
    [far_away(|| open.map(ask)), open.map(ask), ["127.0.0.1", "::1"].map(ask)].concat().concat()
}

#[test]
fn a_server_sees_its_true_clients() {
    in_world(|_| {
        let check = |scene: &Scene, options: &[&str]| {
            let server = serve(scene, options, "");
            for (own, told) in ask_from_everywhere() {
                assert_eq!(told, own.ip().to_string(), "{options:?}");
            }
            stop(server);
        };
        Scene::everyone().for_each(|scene| check(&scene, &[]));
        for options in [&["--net"][..], &["--allow", "one.test", "--guard"], &["--variants=2"]] {
            check(&Scene::user(), options);
        }
    });
}

#[test]
fn a_server_of_one_family_takes_no_stranger_for_a_local_client() {
    in_world(|_| {
        let scene = Scene::user();
        for (listens, stand_in) in [("0.0.0.0", "24"), ("::", "64:ff9b::cb00:71")] {
            let server = serve(&scene, &[], listens);
            for (own, told) in ask_from_everywhere() {
                let seen: IpAddr = told.parse().unwrap();
                assert_eq!(seen.is_loopback(), own.ip().is_loopback());
                assert!(seen == own.ip() || seen.is_loopback() || told.starts_with(stand_in), "{own} as {seen}");
            }
            stop(server);
        }
    });
}

#[test]
fn a_server_on_loopback_is_reached_only_from_the_hosts_loopback() {
    in_world(|_| {
        let scene = Scene::user();
        for listens in ["127.0.0.1", "::1"] {
            let server = serve(&scene, &["--net"], listens);
            let intrude = || {
                ["203.0.113.1:8080", "[2001:db8::1]:8080"].map(|address| {
                    let sender = UdpSocket::bind("[::]:0").unwrap();
                    sender.send_to(b"who?", address).unwrap();
                    assert_eq!(exchange(address, b"").unwrap_or_default(), b"");
                    sender
                })
            };
            let senders = [far_away(intrude), intrude()];
            for (_, told) in ["127.0.0.1", "::1"].map(ask).concat() {
                assert_eq!(told, listens);
            }
            // Those datagrams came first, and would have been answered first.
            for sender in senders.as_flattened() {
                assert!(sender.set_nonblocking(true).and_then(|()| sender.recv(&mut [0; 99])).is_err());
            }
            assert!(stop(server).contains("kept from port 80, whose server listens only on loopback"));
        }
    });
}

#[test]
fn a_recording_names_each_client_once() {
    in_world(|_| {
        let scene = Scene::user();
        for listens in ["", "0.0.0.0"] {
            let server = serve(&scene, &["--box", "b", "--record"], listens);
            let clients = Vec::from_iter(ask_from_everywhere().into_iter().map(|(own, _)| own.to_string()));
            stop(server);
            let timeline = scene.cordon(["timeline", "b", "--json", "--kind", "accept"]).run().stdout;
            let entries = timeline.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
            assert_eq!(Vec::from_iter(entries.map(|entry| entry["address"].clone())), clients);
            scene.cordon(["why", "b", "--peer", "2001:db8::10", "--forward"]).run().shows("python3");
        }
    });
}

#[test]
fn a_client_can_also_be_called_by_the_box() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let scene = Scene::user();
        let _server = serve(&scene, &["--box", "b", "--net"], "");
        far_away(|| ask("203.0.113.1"));
        let run = scene.cordon(["run", "--box", "b", "--", "python3", "-c", include_str!("reach.py")]);
        assert_eq!(run.args(["tcp/one.test/7", "udp/one.test/7"]).run().stdout, "echo\necho\n");
    });
}

#[test]
fn an_ipv6_packet_cannot_claim_to_be_from_loopback() {
    in_world(|_| {
        let forge = r"import socket, struct
ends = b''.join(socket.inet_pton(socket.AF_INET6, it) for it in ('::ffff:127.0.0.1', '2001:db8::1'))
udp = lambda checksum: struct.pack('!4H', 5000, 8080, 14, checksum) + b'forged'
checksum = -int.from_bytes(ends + struct.pack('!HH', 14, 17) + udp(0), 'big') % 0xffff
packet = struct.pack('!IHBB', 6 << 28, 14, 17, 64) + ends + udp(checksum)
socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_RAW).sendto(packet, ('2001:db8::1', 0))
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b'honest', ('2001:db8::1', 8080))";
        let listen = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 80)); print('ready', flush=True); print(s.recv(9).decode())";
        let scene = Scene::user();
        let server = scene.cordon(["run", "-p", "[::]:8080:80/udp", "--", "python3", "-c", listen]).spawn();
        until("the server listens", || server.stdout().contains("ready"));
        assert!(far_away(|| std::process::Command::new("python3").args(["-c", forge]).status()).unwrap().success());
        assert_eq!(server.wait().stdout, "ready\nhonest\n");
    });
}
