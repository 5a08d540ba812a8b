//! Connections in the timeline, and `pcap` as tshark reads it.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use cordon_testkit::{ALARM, Scene, free_port, json, until};

use crate::{PYTHON, entries, record_python};

const BAD_CHECKSUM: &str = "ip.checksum.status != 1 || tcp.checksum.status != 1 || udp.checksum.status != 1";

fn tshark(scene: &Scene, args: &[&str]) -> String {
    let checks = ["ip", "tcp", "udp"].map(|protocol| format!("-o{protocol}.check_checksum:TRUE"));
    scene.host("tshark").args(["-r", "out.pcapng", "-n"]).args(checks).args(args).run().stdout
}

/// What the client and the server sent in one conversation, as tshark puts it together.
fn follow(scene: &Scene, protocol: &str, stream: u32) -> [Vec<u8>; 2] {
    let mut sent = [Vec::new(), Vec::new()];
    let followed = tshark(scene, &["-qz", &format!("follow,{protocol},raw,{stream}")]);
    for line in followed.lines().filter(|line| line.trim().bytes().all(|it| it.is_ascii_hexdigit())) {
        let pairs = line.trim().as_bytes().chunks(2).map(|pair| str::from_utf8(pair).unwrap());
        sent[usize::from(line.starts_with('\t'))].extend(pairs.map(|pair| u8::from_str_radix(pair, 16).unwrap()));
    }
    sent
}

#[test]
fn tshark_follows_what_was_sent() {
    let scene = Scene::user();
    let body = String::from_iter((0..40_000).map(|line| format!("{line}\n")));
    scene.write("body", &body);
    let program = r#"
import os, socket, threading
server = socket.create_server(("127.0.0.1", 80))
def serve():
    with server.accept()[0] as peer, open("body", "rb") as body:
        peer.recv(4, socket.MSG_PEEK)
        peer.recv(999)
        peer.sendmsg([b"HTTP/1.0 200 OK\r\n", b"\r\n"])
        peer.sendfile(body)
        peer.sendall(b"x" * 200000)
threading.Thread(target=serve).start()
with socket.create_connection(("127.0.0.1", 80)) as client:
    secret = os.urandom(8).hex()
    print(secret, end="")
    client.sendall(f"GET /{secret} HTTP/1.0\r\n\r\n".encode())
    while client.recv(99999): pass
one, other = (socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2))
other.bind(("0.0.0.0", 4000))
for word in b"a", b"bb", b"ccc":
    one.sendto(word, ("127.0.0.1", 4000))
    data, sender = other.recvfrom(99)
    other.sendto(data.upper(), sender)
    one.recvmsg(99)
assert socket.socket().connect_ex(("127.0.0.1", 9)) != 0
"#;
    let secret = record_python(&scene, program).stdout;
    scene.cordon(["pcap", "b", "-o", "out.pcapng"]).run().says("2 conversations");

    let [request, response] = follow(&scene, "tcp", 0).map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(request, format!("GET /{secret} HTTP/1.0\r\n\r\n"));
    assert!(response == format!("HTTP/1.0 200 OK\r\n\r\n{body}{}", "x".repeat(200_000)));
    assert_eq!(follow(&scene, "udp", 0), [b"abbccc", b"ABBCCC"]);
    assert_eq!(tshark(&scene, &["-Y", "http.request", "-Tfields", "-ehttp.request.uri"]), format!("/{secret}\n"));
    assert_eq!(tshark(&scene, &["-Y", &format!("tcp.analysis.flags || {BAD_CHECKSUM}")]), "");
    assert_eq!(tshark(&scene, &["-Y", "tcp.flags.fin == 1"]).lines().count(), 2);
    assert_eq!(scene.cordon(["pcap", "b", "-o", "-"]).run().bytes, std::fs::read(scene.path("out.pcapng")).unwrap());

    let connects = entries(&scene, &["--kind", "connect"]);
    let connects = connects.iter().map(|it| json!([it["address"], it["protocol"], it["sent"], it["errno"]]));
    let expected = json!([
        ["127.0.0.1:80", "tcp", request.len(), null],
        ["127.0.0.1:4000", "udp", 6, null],
        ["127.0.0.1:9", null, null, 111]
    ]);
    assert_eq!(json!(Vec::from_iter(connects)), expected);
}

#[test]
fn a_published_port_names_its_true_visitors() {
    let scene = Scene::user();
    let server = r#"
import os, socket
listener, datagrams = socket.create_server(("0.0.0.0", 80)), socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("0.0.0.0", 53000))
print("ready", flush=True)
for _ in range(2):
    with listener.accept()[0] as peer:
        if os.fork() == 0:
            open(peer.recv(99), "w")
            peer.send(b"done")
            os._exit(0)
        os.wait()
data, sender = datagrams.recvfrom(99)
datagrams.sendto(data.upper(), sender)
"#;
    let port = free_port();
    let published = [format!("-p{port}:80"), format!("-p{port}:53000/udp")];
    let run =
        scene.cordon(["run", "--box", "b", "--record"]).args(published).args(["--", PYTHON, "-Ic", server]).spawn();
    until("the server is ready", || run.stdout().contains("ready"));
    let [first, second] = ["first", "second"].map(|name| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(name.as_bytes()).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
        stream.local_addr().unwrap().to_string()
    });
    // An address that the relay inside the box never has.
    let socket = UdpSocket::bind("127.0.0.9:0").unwrap();
    socket.send_to(b"ping", ("127.0.0.1", port)).unwrap();
    run.wait();

    let accepted = entries(&scene, &["--kind", "accept"]).into_iter().map(|entry| entry["address"].clone());
    assert_eq!(Vec::from_iter(accepted), [&*first, &*second, &*socket.local_addr().unwrap().to_string()]);
    let causes = scene.cordon(["why", "b", "second"]).run();
    assert!(
        !causes
            .shows(&format!("Into the box through:\n  TCP connection from {second} to port 80"))
            .stdout
            .contains(&first)
    );
    let effects = scene.cordon(["why", "b", "--peer", &first, "--forward"]).run();
    assert!(!effects.shows("/first").stdout.contains("/second"));

    scene.cordon(["pcap", "b", "-o", "out.pcapng"]).run();
    assert_eq!(follow(&scene, "tcp", 1), [&b"second"[..], b"done"]);
    assert_eq!(follow(&scene, "udp", 0), [b"ping", b"PING"]);
    assert_eq!(tshark(&scene, &["-Y", "udp.dstport == 53000", "-Tfields", "-eip.src"]), "127.0.0.9\n");
}

#[test]
fn replies_that_were_withheld_are_not_shown_as_sent() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nforbid_output = ['SESAME']");
    let server = r#"
import socket
listener, datagrams = socket.create_server(("0.0.0.0", 80)), socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("0.0.0.0", 53000))
print("ready", flush=True)
data, sender = datagrams.recvfrom(99)
datagrams.sendto(data.upper(), sender)
peer = listener.accept()[0]
while True: peer.send(peer.recv(99).upper())
"#;
    let port = free_port();
    let run = scene.cordon(["run", "--box", "b", "--record", "--guard", "--policy", "policy.toml"]);
    let run = run.args([format!("-p{port}:80"), format!("-p{port}:53000/udp")]).args(["--", PYTHON, "-Ic", server]);
    let run = run.status(ALARM).spawn();
    until("the server is ready", || run.stdout().contains("ready"));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"ping", ("127.0.0.1", port)).and_then(|_| socket.recv(&mut [0; 9])).unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(b"hello").and_then(|()| stream.read_exact(&mut [0; 5])).unwrap();
    stream.write_all(b"sesame").unwrap();
    run.wait();

    let counts = entries(&scene, &["--kind", "accept"]).into_iter().map(|it| json!([it["sent"], it["withheld"]]));
    assert_eq!(Vec::from_iter(counts), [json!([4, 0]), json!([5, 6])]);
    scene.cordon(["timeline", "b"]).run().shows("sent 5 bytes, withheld 6");
    scene.cordon(["pcap", "b", "-o", "out.pcapng"]).run().says("left out 6 bytes");
    assert_eq!(follow(&scene, "tcp", 0), [&b"hellosesame"[..], b"HELLO"]);
    assert_eq!(follow(&scene, "udp", 0), [b"ping", b"PING"]);
}
