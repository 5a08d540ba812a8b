//! Connections in the timeline, and `pcap` as tshark reads it.

use cordon_testkit::{Scene, json};

use crate::{entries, record_python};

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
