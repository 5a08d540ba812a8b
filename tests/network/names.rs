//! `--allow NAME` and the other sites at the name's address.

use cordon_testkit::{Background, Output, Scene, until};

use crate::world::{far_away, in_world};

const PRELUDE: &str = r#"
import socket, ssl, time
def call(port): return socket.create_connection(('one.test', port))
def request(name, more=''): return f'GET / HTTP/1.1\r\nHost: {name}\r\n{more}\r\n'.encode()
def hello(name):
    context, sent = ssl._create_unverified_context(), ssl.MemoryBIO()
    try: context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: return sent.read()
def ask(peer, *pieces):
    try:
        for piece in pieces: peer.sendall(piece); time.sleep(0.002)
        print('answered' if peer.recv(9999) else 'refused')
    except OSError: print('refused')
def cut(data, size): return [data[at:at + size] for at in range(0, len(data), size)]
"#;

fn sites(scene: &Scene) -> Background {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    scene.host_sh(&format!("openssl req -x509 {key} -subj /CN=one.test -keyout - >site.pem")).run();
    // Not as the scene's user, who may not have low ports.
    let caller = Scene::caller();
    let python = caller.host("python3").current_dir(&scene.work).args(["-c", include_str!("sites.py")]);
    let server = far_away(|| python.spawn());
    until("the sites are up", || server.stdout().contains("ready"));
    server
}

fn python(scene: &Scene, code: &str) -> Output {
    scene.cordon(["run", "--rm", "--allow", "one.test", "--", "python3", "-c", &format!("{PRELUDE}{code}")]).run()
}

#[test]
fn a_name_does_not_open_its_neighbours() {
    in_world(|_| {
        let scene = Scene::user();
        let server = sites(&scene);
        let script = "for site in http://NAME:80 http://NAME:8000 https://NAME:443 https://NAME:8443; do
            for name in one.test other.test 203.0.113.10; do
                curl -sko /dev/null --connect-to ::one.test: $(echo $site | sed s/NAME/$name/) && echo $name || :
            done; done";
        for (name, options) in [("a", &["--allow", "one.test"][..]), ("b", &["--allow", "one.test", "--guard"])] {
            let output = scene.sh_with(name, options, script).run();
            output
                .says("other.test:8443 (not named by --allow)")
                .says("203.0.113.10:443")
                .says("give the address to --allow");
            assert_eq!(output.stdout, "one.test\n".repeat(4));
        }
        assert!(server.stdout().lines().skip(1).all(|line| line.ends_with(" one.test")), "{}", server.stdout());
        let by_address = scene.sh_with("c", &["--allow", "one.test", "--allow", "203.0.113.10"], script).run();
        assert_eq!(by_address.stdout.lines().count(), 12);
    });
}

#[test]
fn each_request_and_hello_is_checked_however_it_is_split() {
    in_world(|_| {
        let scene = Scene::user();
        let server = sites(&scene);
        let code = r"
for port in 80, 8000:
    for size in 1, 999:
        peer = call(port)
        for name in 'one.test', 'other.test': ask(peer, *cut(request(name), size))
    ask(call(port), request('one.test'))
    ask(call(port), request('one.test').replace(b' / ', b' http://other.test/ '))
    peer = call(port)
    ask(peer, request('one.test'))
    peer.send(request('other.test')[:-2]); peer.shutdown(socket.SHUT_WR); ask(peer)
for port in 443, 8443:
    for name in 'one.test', 'other.test':
        records = b''.join(b'\x16\3\1\0' + bytes([len(it)]) + it for it in cut(hello(name)[5:], 50))
        ask(call(port), *cut(records, 33))";
        assert_eq!(python(&scene, code).stdout, "answered\nrefused\n".repeat(10));
        assert!(!server.stdout().contains("other"));
    });
}

#[test]
fn uploads_and_upgrades_pass_unharmed() {
    in_world(|_| {
        let scene = Scene::user();
        let _server = sites(&scene);
        let digest = scene.host_sh("head -c 20M /dev/urandom >big; md5sum <big | cut -c-32").run().stdout;
        let script = "for site in http://one.test/ https://one.test/; do
            curl -sSk -T big $site -T big $site; cat big | curl -sSk -T - $site; done";
        assert_eq!(scene.sh_with("b", &["--allow", "one.test"], script).run().stdout, digest.repeat(6));
        let upgrade =
            r"peer = call(80); ask(peer, request('one.test', 'Upgrade: websocket\r\n')); ask(peer, b'\x81\1x')";
        assert_eq!(python(&scene, upgrade).stdout, "answered\n".repeat(2));
    });
}

#[test]
fn what_hides_its_name_is_refused_and_what_has_none_passes() {
    in_world(|world| {
        ["203.0.113.10:7", "203.0.113.10:443"].iter().for_each(|it| world.echo(it));
        let code = r"
def datagram(port, data):
    peer = socket.socket(type=socket.SOCK_DGRAM); peer.connect(('one.test', port)); ask(peer, data)
def stream(port, data):
    peer = call(port); peer.send(data); time.sleep(0.05)
    try: peer.shutdown(socket.SHUT_WR)
    except OSError: pass
    ask(peer)
datagram(7, b'plain'); datagram(7, b'\xc0\0\0\0\1' + bytes(1200))
stream(7, b'\0\1\2'); stream(443, b'\0\1\2')
stream(443, b'SSH-2.0-x\r\n\0\1\2'); datagram(443, b'plain')";
        assert_eq!(python(&Scene::user(), code).says("203.0.113.10:443").stdout, "answered\nrefused\n".repeat(3));
        assert_eq!(world.visits.lock().unwrap().iter().filter(|it| it.port() == 7).count(), 2);
    });
}
