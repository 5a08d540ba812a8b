//! `--host-port` and `--ssh-agent`.

use cordon_testkit::{ALARM, Background, OWN_ERROR, Scene, Value, json, until};

use crate::world::in_world;

const PRELUDE: &str = "
import socket
def talk(host, port, text):
    try:
        peer = socket.create_connection((host, port)); peer.sendall(text); peer.shutdown(socket.SHUT_WR)
        print(peer.makefile('rb').read() == text)
    except OSError: print('refused')
";

fn python(scene: &Scene, name: &str, options: &[&str], code: &str) -> cordon_testkit::Cmd {
    scene.write("main.py", format!("{PRELUDE}{code}"));
    scene.sh_with(name, options, "exec /usr/bin/python3 -I main.py")
}

#[test]
fn a_chosen_port_of_the_host_is_reached_by_either_family_and_no_other_is() {
    in_world(|world| {
        ["127.0.0.1:5001", "[::1]:5002", "127.0.0.1:5003", "127.0.0.2:5004"].iter().for_each(|it| world.echo_here(it));
        let code = "for port in range(5001, 5005):\n  for host in '127.0.0.1', '::1': talk(host, port, b'x' * 300000)";
        let ports = ["--host-port", "5001", "--host-port", "5002", "--host-port", "5004"];
        for (scene, more) in Scene::everyone().zip([&[][..], &["--net"]]) {
            let output = python(&scene, "b", &[&ports, more].concat(), code).run();
            assert_eq!(output.stdout, "True\n".repeat(4) + &"refused\n".repeat(4));
        }
        assert!(world.visits.lock().unwrap().iter().all(|address| address.port() < 5003));
        let scene = Scene::user();
        let both_ways = scene.sh_with("b", &["--host-port", "5001", "-p", "6001:5001"], "true");
        both_ways.status(OWN_ERROR).run().says("--host-port");
    });
}

#[test]
fn a_port_of_the_host_is_witnessed_and_guarded() {
    in_world(|world| {
        world.echo_here("127.0.0.1:5001");
        let scene = Scene::user();
        let options = ["--host-port", "5001", "--record"];
        let recorded =
            python(&scene, "b", &options, "talk('127.0.0.1', 5001, b'x' * 300000); talk('::1', 5001, b'y')").run();
        assert!(recorded.stdout == "True\nTrue\n" && !recorded.stderr.contains("verify"), "{}", recorded.stderr);
        scene.cordon(["verify", "b"]).run().shows("300001");
        assert_eq!(scene.cordon(["replay", "b"]).run().stdout, recorded.stdout);

        scene.write("policy.toml", "[guard]\nmode = 'sync'\nforbid_output = ['swordfish']");
        let code = "talk('127.0.0.1', 5001, b'fine'); talk('127.0.0.1', 5001, b'swordfish')";
        python(&scene, "b", &[&options[..], &["--policy", "policy.toml"]].concat(), code).status(ALARM).run();
        let listed = scene.cordon(["timeline", "b", "--kind", "connect", "--json"]).run().stdout;
        let counts =
            listed.lines().map(|line| line.parse::<Value>().unwrap()).map(|it| json!([it["sent"], it["withheld"]]));
        assert_eq!(Value::from_iter(counts), json!([[4, 0], [0, 9]]));
    });
}

/// An agent of the scene's own, with the key `key`, whose private half is then gone.
fn agent(scene: &Scene) -> Background {
    let agent = scene.host("ssh-agent").args(["-D", "-a"]).arg(scene.top.join("agent")).spawn();
    until("the agent is up", || scene.top.join("agent").exists());
    let add =
        "ssh-keygen -qt ed25519 -N '' -C mine -f key; ssh-keygen -qt ed25519 -N '' -f other; ssh-add -q key; rm key";
    scene.host_sh(add).env("SSH_AUTH_SOCK", scene.top.join("agent")).run();
    agent
}

/// Prints the kind of the agent's answer to a true binding, as ssh makes one, and to another extension.
const EXTENSIONS: &str = r#"
import base64, os
def text(data): return len(data).to_bytes(4, 'big') + data
agent = socket.socket(socket.AF_UNIX); agent.connect(os.environ['SSH_AUTH_SOCK'])
def ask(request): agent.sendall(text(request)); return agent.recv(int.from_bytes(agent.recv(4), 'big'))
key = text(base64.b64decode(open('key.pub').read().split()[1]))
signature = ask(b'\x0d' + key + text(b'session') + bytes(4))[1:]
for name in b'session-bind@openssh.com', b'query':
    print(ask(b'\x1b' + text(name) + key + text(b'session') + signature + b'\0')[0])
"#;

#[test]
fn the_agent_lists_keys_and_signs_and_does_nothing_else() {
    // ssh-keygen needs a user who has a name.
    let scene = Scene::caller();
    let _agent = agent(&scene);
    let socket = scene.top.join("agent");
    scene.write("main.py", format!("{PRELUDE}{EXTENSIONS}"));
    let script = "ssh-add -l; echo text | ssh-keygen -Y sign -f key.pub -n test >signature
        echo text | ssh-keygen -Y check-novalidate -n test -s signature
        for forbidden in -D '-d key.pub' other; do if ssh-add $forbidden; then exit 9; fi; done; python3 -I main.py";
    for (name, more) in [("plain", &[][..]), ("watched", &["--record", "--guard"])] {
        let run = scene.sh_with(name, &[&["--ssh-agent", "--expose", "other"], more].concat(), script);
        let output = run.env("SSH_AUTH_SOCK", &socket).run();
        output
            .shows("mine (ED25519)")
            .shows("Good \"test\" signature")
            .shows("\n6\n5\n")
            .says("agent refused operation");
    }
    scene.cordon(["verify", "watched"]).run();
    assert_eq!(scene.host_sh("ssh-add -l").env("SSH_AUTH_SOCK", &socket).run().stdout.lines().count(), 1);

    scene.write("policy.toml", "[guard]\nmode = 'sync'\nforbid_output = ['session']");
    let guarded = scene.sh_with("held", &["--ssh-agent", "--policy", "policy.toml"], "python3 -I main.py");
    guarded.env("SSH_AUTH_SOCK", &socket).status(ALARM).run().says("the ssh agent");
    scene.sh_with("none", &["--ssh-agent"], "true").status(OWN_ERROR).run().says("SSH_AUTH_SOCK");
}
