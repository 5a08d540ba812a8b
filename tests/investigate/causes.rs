//! `why`: all that had a part, and nothing that had none.

use cordon_testkit::{OWN_ERROR, Scene, USAGE};

use crate::{exec_with, local, record, record_python};

/// The files in the working directory that a question leads to, in order of their names.
fn files_in(scene: &Scene, question: &[&str]) -> String {
    let graph = scene.cordon(["why", "b", "--json"]).args(question).json();
    let files = graph["nodes"].as_array().unwrap().iter().filter(|node| node["kind"] == "file");
    let names = files.map(|node| local(scene, node["path"].as_str().unwrap()));
    let mut names = Vec::from_iter(names.filter(|name| !name.starts_with('/') && name != "main.py"));
    names.sort();
    names.join(" ")
}

fn scene_with(files: &str) -> Scene {
    let scene = Scene::user();
    files.split(' ').for_each(|name| drop(scene.write(name, format!("{name}\n"))));
    scene
}

#[test]
fn it_follows_files_pipes_and_renames_and_minds_the_time() {
    let scene = scene_with("early late old other");
    record(
        &scene,
        "cat old >middle; cat early >middle; cat other >aside; mkdir d; cat middle | tr a-z A-Z >d/draft
         cat late >>middle; mv d/draft d/result; mv d e; rm middle",
    );
    assert_eq!(files_in(&scene, &["e/result"]), "e/result early middle");
    assert_eq!(files_in(&scene, &["d/draft"]), "e/result early middle");
    assert_eq!(files_in(&scene, &["middle"]), "early late middle");
    let before = exec_with(&scene, "early")["event"].as_u64().unwrap();
    assert_eq!(files_in(&scene, &["aside"]), "aside other");
    assert_eq!(files_in(&scene, &["middle", "--at", &before.to_string()]), "middle");

    assert_eq!(files_in(&scene, &["early", "--forward"]), "e/result early middle");
    assert_eq!(files_in(&scene, &["late", "--forward"]), "late middle");
    let pid = exec_with(&scene, "other")["pid"].to_string();
    assert_eq!(files_in(&scene, &["--pid", &pid, "--forward"]), "aside");
    assert_eq!(files_in(&scene, &["--pid", &pid]), "other");

    let text = scene.cordon(["why", "b", "e/result"]).run();
    text.shows("read a pipe").shows("renamed by").shows("middle (since deleted)");
    assert!(!text.stdout.contains("libc.so"));
    scene.cordon(["why", "b", "e/result", "--all"]).run().shows("libc.so");
}

#[test]
fn a_file_that_was_read_through_a_link_goes_by_its_own_name() {
    let scene = scene_with("real/file");
    scene.host_sh("ln -s real alias").run();
    record(&scene, "cat $PWD/alias/file >copy");
    assert_eq!(files_in(&scene, &["real/file", "--forward"]), "copy real/file");
    assert_eq!(files_in(&scene, &["alias/file", "--forward"]), "copy real/file");
}

#[test]
fn it_follows_every_kind_of_channel() {
    let scene = scene_with("unix pair tcp udp dgram memory fifo bulk");
    let program = r#"
import mmap, os, socket
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_STREAM

def carry(name, send, receive, together=False):
    def child(work):
        if os.fork() == 0:
            work()
            os._exit(0)
    child(lambda: send(open(name, "rb").read()))
    together or os.wait()
    child(lambda: (lambda data: open(name + ".out", "wb").write(data))(receive()))
    os.wait()

def connected(family, address):
    client = socket.socket(family)
    client.connect(address)
    return client

for name, family, address in ("unix", AF_UNIX, "sock"), ("tcp", AF_INET, ("127.0.0.1", 0)):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    carry(name, lambda data: connected(family, server.getsockname()).send(data), lambda: server.accept()[0].recv(99))
for name, family, address in ("dgram", AF_UNIX, "\0abstract"), ("udp", AF_INET, ("127.0.0.1", 0)):
    server = socket.socket(family, SOCK_DGRAM)
    server.bind(address)
    carry(name, lambda data: socket.socket(family, SOCK_DGRAM).sendto(data, server.getsockname()), lambda: server.recvfrom(99)[0])
one, other = socket.socketpair()
carry("pair", one.send, lambda: other.recv(99))
os.mkfifo("named")
carry("fifo", lambda data: open("named", "wb", 0).write(data), lambda: open("named", "rb").read(), True)
os.wait()
reader, writer = os.pipe()
def first_byte():
    return os.read(reader, 1)
def flood(data):
    os.close(reader)
    os.write(writer, data * 99999)
carry("bulk", flood, first_byte, True)
import time; time.sleep(0.2)
os.close(reader)
os.wait()
shared = mmap.mmap(-1, 99)
carry("memory", shared.write, shared.read)
"#;
    record_python(&scene, program);
    for name in ["unix", "tcp", "dgram", "udp", "pair", "fifo", "bulk", "memory"] {
        assert_eq!(files_in(&scene, &[&format!("{name}.out")]), format!("{name} {name}.out"));
        assert_eq!(files_in(&scene, &[name, "--forward"]), format!("{name} {name}.out"));
    }
}

#[test]
fn it_finds_a_program_that_never_had_a_name() {
    let scene = Scene::user();
    scene.host_sh("cp /bin/touch payload").run();
    let program = "import os
memory = os.memfd_create('hidden')
if os.fork() == 0:
    os.write(memory, open('payload', 'rb').read())
    os._exit(0)
os.wait()
os.execve(memory, ['innocent', 'made'], {})";
    record_python(&scene, program);
    assert_eq!(files_in(&scene, &["made"]), "made payload");
    scene.cordon(["why", "b", "made"]).run().shows("loaded from /memfd:hidden");
}

#[test]
fn it_stops_where_something_entered_the_box() {
    let scene = Scene::user();
    scene.cordon(["run", "--box", "b", "--record", "--", "sh"]).stdin("echo 'a \"b\" \\ &amp;' >'x\"y\\'").run();
    scene.cordon(["why", "b", "x\"y\\"]).run().shows("Into the box through:\n  the run's input");
    let dot = scene.cordon(["why", "b", "x\"y\\", "--dot"]).run().stdout;
    let drawn = scene.host("dot").arg("-Tsvg").stdin(dot).run();
    assert_eq!(drawn.shows(r"x&quot;y\\</text>").stderr, "");

    scene.cordon(["why", "b", "never"]).status(OWN_ERROR).run().says("had not touched");
    scene.cordon(["why", "b", "--pid", "999"]).status(OWN_ERROR).run().says("no process 999");
    scene.cordon(["why", "b", "--peer", "10.0.0.1"]).status(OWN_ERROR).run().says("no connection");
    scene.cordon(["why", "b"]).status(USAGE).run();
}

#[test]
fn why_tells_of_the_boxs_other_runs() {
    let scene = Scene::user();
    scene.sh_with("b", &["--record"], "echo 1 >source").run();
    assert_eq!(scene.cordon(["why", "b", "source"]).run().stderr, "");
    scene.sh_with("b", &["--record"], "cat source >copy; echo 2 >other").run();
    scene.sh("b", "echo 3 >copy").run();
    let asked = scene.cordon(["why", "b", "copy"]).run();
    asked.says("b.2 alone").says("1 later run was not recorded").says("b.1 had changed").says("/source");
    scene.cordon(["why", "b.1", "other"]).any_status().run().says("b.2 changed").says("had not touched");
}
