//! A server that gives the key back.

use crate::api::{KEY, with_api};

fn masked() -> String {
    format!("Bearer {}", "*".repeat(KEY.len()))
}

/// Fails if `text` has any six characters of the key in a row.
#[track_caller]
fn check_no_part_in(text: &str) {
    assert!((0..=KEY.len() - 6).all(|start| !text.contains(&KEY[start..][..6])), "{text}");
}

#[test]
fn the_key_is_masked_wherever_a_reply_has_it() {
    with_api(|api| {
        for way in ["--http1.1", "--http2"] {
            let script = format!(
                r#"site=https://one.test; call {way} -iH 'TE: trailers' $site/head
                call {way} $site/drip $site/spelt; call {way} -r 7-19 $site/range
                call {way} --compressed $site/gzip $site/deflate | tr -s ' '
                call {way} --compressed -w '%{{http_code}}\n' $site/br; ! call {way} $site/cut"#
            );
            let output = api.sh("b", &[], &script).run();
            check_no_part_in(&output.stdout);
            let masked = masked();
            output.shows(&format!("\necho: {masked}")).shows(&format!("late-echo: {masked}")).shows("Bearer sk-***");
            output.shows("\nBearer%20***").shows(&format!("\n{masked}\n {masked}\n {masked}\n"));
            output.shows("cannot be masked\n502\n").shows("\nQmVhcmVyIH***");
        }
        assert!(api.requests(16).iter().all(|request| request.ends_with(KEY)));
    });
}

#[test]
fn basic_credentials_get_the_key_and_come_back_without_it() {
    with_api(|api| {
        let script = r#"for user in a ab abc; do curl -sS -u "$user:$KEY" https://one.test; done"#;
        let output = api.sh("b", &[], script).run();
        assert_eq!(output.stdout.lines().filter(|line| line.matches('*').count() >= KEY.len() * 4 / 3 - 3).count(), 3);
        assert_eq!(api.requests(3), ["a", "ab", "abc"].map(|user| format!("2.0 one.test {user}:{KEY}")));
    });
}

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    with_api(|api| {
        let script = r#"for way in --http1.1 --http2 "--http1.1 --compressed" "--http2 --compressed"; do
            call $way -N https://one.test/events | { read -r event; echo $event; call https://one.test/release; cat; }
        done"#;
        let events = format!("data: sk-live\n\ndata: {}\n\n", masked());
        assert_eq!(api.sh("b", &[], script).run().stdout, events.repeat(4));
    });
}

const WEBSOCKET: &str = r#"
import os, socket, ssl
peer = ssl.create_default_context().wrap_socket(socket.create_connection(("one.test", 443)), server_hostname="one.test")
peer.sendall(f"GET / HTTP/1.1\r\nHost: one.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: Bearer "
    f"{os.environ['KEY']}\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n".encode())
replies = peer.makefile("rb")
for line in iter(replies.readline, b"\r\n"): print(line.decode().strip())
def show(): kind, length = replies.read(2); print(hex(kind), replies.read(length).decode())
show(); show(); show()
peer.sendall(b"\x81\x82\1\2\3\4ik"); show(); print(replies.read())
"#;

#[test]
fn a_websocket_gets_the_key_and_its_frames_are_masked() {
    with_api(|api| {
        api.scene.write("client.py", WEBSOCKET);
        let masked = masked();
        let head = "HTTP/1.1 101 Switching Protocols\nUpgrade: websocket\nConnection: Upgrade";
        let expected = format!("{head}\n0x1 {}\n0x89 {masked}\n0x80 {}\n0x81 hi\nb''\n", &masked[..25], &masked[25..]);
        assert_eq!(api.sh("b", &[], "/usr/bin/python3 client.py").run().stdout, expected);
        assert_eq!(api.requests(1), [format!("1.1 one.test Bearer {KEY}")]);
    });
}
