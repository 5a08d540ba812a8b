//! The network of a guarded box or machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use cordon_testkit::{ALARM, Cmd, Scene, until, until_some};

use crate::world::{far_away, in_world};

const PRELUDE: &str = "
import ctypes, socket, time
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def overflow(): ctypes.memset(libc.malloc(8), 65, 9)
def dribble(peer, text):
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in text: peer.send(bytes([byte])); time.sleep(0.01)
    time.sleep(60)
";

/// With so long an epoch, only output sets off an audit.
fn python(scene: &Scene, options: &[&str], code: &str) -> Cmd {
    scene.write("policy.toml", "[guard]\nforbid_output = ['swordfish']");
    let run = scene.cordon(["run", "--rm", "--guard", "--epoch", "1h", "--policy", "policy.toml"]).args(options);
    run.args(["--", "python3", "-c", &format!("{PRELUDE}{code}")])
}

fn all_from(mut peer: TcpStream) -> Vec<u8> {
    let mut received = Vec::new();
    let _ = peer.read_to_end(&mut received);
    received
}

#[test]
fn no_connection_datagram_or_question_leaves_after_the_damage() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let scene = Scene::user();
        let attempts = [
            "s = socket.create_connection(('203.0.113.10', 7)); s.send(b'x'); s.shutdown(socket.SHUT_WR); s.recv(1)",
            "s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(b'x', ('203.0.113.10', 7)); s.recv(1)",
            "socket.gethostbyname('one.test')",
        ];
        for attempt in attempts {
            python(&scene, &["--net"], &format!("overflow(); {attempt}")).status(ALARM).run();
        }
        assert!(world.visits.lock().unwrap().is_empty() && world.questions.lock().unwrap().is_empty());
        python(&scene, &["--net"], &attempts.join("\n")).run();
        assert_eq!((world.visits.lock().unwrap().len(), world.questions.lock().unwrap().len()), (2, 1));
        python(&scene, &["--net"], "socket.gethostbyname('swordfish.test')").status(ALARM).run();
        assert_eq!(world.questions.lock().unwrap().len(), 1);
    });
}

#[test]
fn bulk_gets_through_whole_and_forbidden_text_does_not_however_it_is_split() {
    in_world(|_| {
        let (scene, listener) = (Scene::user(), far_away(|| TcpListener::bind("203.0.113.10:9").unwrap()));
        let send = "peer.sendall(b'sword' * 1000000); time.sleep(1); dribble(peer, b'a swordfish')";
        let wanted = ["sword".repeat(1_000_000), "a ".into()].concat().into_bytes();

        let received = thread::spawn(move || all_from(listener.accept().unwrap().0));
        let client = format!("peer = socket.create_connection(('203.0.113.10', 9)); {send}");
        python(&scene, &["--net"], &client).status(ALARM).run().says("on its way to 203.0.113.10:9");
        // Bytes that share a packet with the last are withheld with it.
        let is_right = |received: Vec<u8>| wanted.starts_with(&received) && received.len() > 4_000_000;
        assert!(is_right(received.join().unwrap()));

        let server = format!("peer = socket.create_server(('', 80)).accept()[0]; {send}");
        let run = python(&scene, &["-p", "8080:80"], &server).status(ALARM).spawn();
        let reply = || Some(all_from(TcpStream::connect("127.0.0.1:8080").ok()?)).filter(|it| !it.is_empty());
        assert!(is_right(until_some("the server answers", reply)));
        run.wait().says("on its way to the client");
    });
}

#[test]
fn a_message_that_ends_as_forbidden_text_begins_is_not_stalled() {
    in_world(|_| {
        let (scene, listener) = (Scene::user(), far_away(|| TcpListener::bind("203.0.113.10:9").unwrap()));
        let answer = |mut peer: TcpStream| {
            peer.read_exact(&mut [0; 5]).ok()?;
            peer.write_all(b"go on").ok().map(|()| all_from(peer))
        };
        let talk = "peer.send(b'ports'); peer.recv(9); peer.send(b'a swordfis'); peer.close()";
        let client = format!("peer = socket.create_connection(('203.0.113.10', 9)); {talk}");
        let run = python(&scene, &["--net"], &client).spawn();
        assert_eq!(answer(listener.accept().unwrap().0).unwrap(), b"a swordfis");
        run.wait();

        let server = format!("peer = socket.create_server(('', 80)).accept()[0]; {talk}");
        let run = python(&scene, &["-p", "8080:80"], &server).spawn();
        let received = until_some("the server greets", || answer(TcpStream::connect("127.0.0.1:8080").ok()?));
        assert_eq!(received, b"a swordfis");
        run.wait();
    });
}

#[test]
fn nothing_leaves_a_machine_after_the_harm() {
    // The guest may have to be built, and the world has no mirror.
    let scene = Scene::caller();
    scene.write("policy.toml", "[guard]\nforbid_programs = ['sleep']");
    scene.machine("m").args(["--net", "--policy", "policy.toml"]).run();
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let run = |script: &str| scene.sh_with("m", &["--guard", "--epoch", "1h"], script);
        let harm = "sleep 99 & until [ /proc/$!/exe -ef /bin/sleep ]; do :; done";
        let attempts = [
            "bash -c 'echo >/dev/tcp/203.0.113.10/7'",
            "bash -c 'echo >/dev/udp/203.0.113.10/7'",
            "getent ahostsv4 one.test.",
        ];
        for attempt in attempts {
            run(&format!("{harm}; {attempt}; wait")).status(ALARM).run();
        }
        assert!(world.visits.lock().unwrap().is_empty() && world.questions.lock().unwrap().is_empty());
        run(&attempts.join("; ")).run().shows("203.0.113.10");
        until("both have arrived", || world.visits.lock().unwrap().len() == 2);
    });
}
