//! Reaching a server in a box.

use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use cordon_testkit::{Background, OWN_ERROR, Scene, USAGE, until, until_some};

use crate::world::{exchange, in_world};

/// Answers each connection, once it has all come, with the same in capitals.
const SERVER: &str = "
import socket, socketserver, sys
class Handler(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read().upper())
class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET
    request_queue_size = 128
server = Server((sys.argv[1], 80), Handler)
print('ready', flush=True)
server.serve_forever()";

fn serve(scene: &Scene, publish: &str, script: &str, address: &str) -> Background {
    let server = scene.cordon(["run", "-p", publish, "--", "python3", "-c", script, address]).spawn();
    until("the server listens", || server.stdout().contains("ready"));
    server
}

#[test]
fn two_boxes_serve_port_80_each_on_its_own_address() {
    in_world(|_| {
        for scene in Scene::everyone() {
            let boxes = [("one", "127.0.0.2:8080"), ("two", "203.0.113.1:8080")];
            for (name, address) in boxes {
                let script = format!("echo {name} >index.html; exec python3 -m http.server 80");
                scene.sh_with(name, &["--detach", "-p", &format!("{address}:80")], &script).run();
            }
            for (name, address) in boxes {
                let fetch = || scene.host("curl").args(["-s", address]).any_status().run().stdout;
                until("the page comes", || fetch().trim() == name);
            }
            assert!(exchange("127.0.0.1:8080", b"").is_err());
        }
    });
}

#[test]
fn many_connections_and_much_data_pass_unharmed() {
    in_world(|_| {
        let scene = Scene::user();
        let _server = serve(&scene, "8080:80", SERVER, "127.0.0.1");
        assert!(exchange("203.0.113.1:8080", b"").is_err(), "published beyond loopback");
        thread::scope(|scope| {
            for client in 0..40usize {
                scope.spawn(move || {
                    let request: Vec<u8> =
                        (0..client * client * 2000).map(|at| b'a' + ((at + client) % 23) as u8).collect();
                    assert!(exchange("127.0.0.1:8080", &request).unwrap() == request.to_ascii_uppercase());
                });
            }
        });
    });
}

#[test]
fn either_side_may_be_ipv6() {
    in_world(|_| {
        let scene = Scene::user();
        let _servers = [serve(&scene, "8080:80", SERVER, "::1"), serve(&scene, "[::1]:8081:80", SERVER, "0.0.0.0")];
        for address in ["127.0.0.1:8080", "[::1]:8081"] {
            assert_eq!(exchange(address, b"hi").unwrap(), b"HI");
        }
    });
}

#[test]
fn the_last_reply_of_a_server_that_ends_is_delivered() {
    in_world(|_| {
        let scene = Scene::user();
        let script = "import socket; s = socket.create_server(('', 80)); print('ready', flush=True); s.accept()[0].sendall(bytes(9 << 20))";
        let server = serve(&scene, "8080:80", script, "");
        assert_eq!(exchange("127.0.0.1:8080", b"").unwrap().len(), 9 << 20);
        server.wait();
    });
}

#[test]
fn each_udp_client_gets_its_own_replies() {
    in_world(|_| {
        let script = "import socket\ns = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53)); print('ready', flush=True)\n\
                      while True: data, peer = s.recvfrom(99); s.sendto(data.upper(), peer)";
        for scene in Scene::everyone() {
            let _server = serve(&scene, "5300:53/udp", script, "");
            for word in ["one", "two"] {
                let (client, mut reply) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 9]);
                client.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
                let length = until_some("a reply comes", || {
                    client.send_to(word.as_bytes(), "127.0.0.1:5300").and_then(|_| client.recv(&mut reply)).ok()
                });
                assert_eq!(reply[..length], *word.to_uppercase().as_bytes());
            }
        }
    });
}

#[test]
fn a_port_that_cannot_be_had_is_refused_before_anything_runs() {
    in_world(|_| {
        let (scene, _taken) = (Scene::user(), TcpListener::bind("127.0.0.1:8080").unwrap());
        let run = |port| scene.cordon(["run", "-p", port, "--", "echo", "ran"]);
        assert_eq!(run("8080:80").status(OWN_ERROR).run().says("127.0.0.1:8080").says("another host port").stdout, "");
        run("198.51.100.1:8080:80").status(OWN_ERROR).run().says("an address that this host has");
        run("80").status(USAGE).run().says("HOSTPORT:BOXPORT");
        assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"].as_array().unwrap().len(), 0);
    });
}
