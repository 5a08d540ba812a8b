//! `export --compact`. The data is made from a short seed, so that it neither compresses nor is an input.

use std::io::{Read, Write};
use std::net::TcpStream;

use cordon_testkit::{Output, Scene, free_port, until};

use crate::{PYTHON, compile, head, record, send_elsewhere};

const MEGABYTE: u64 = 1 << 20;

/// `noise SIZE COUNT` writes COUNT pieces of SIZE bytes.
const NOISE: &str = r#"
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>
int main(int argc, char **argv) {
    unsigned long size = atol(argv[1]), state;
    unsigned char *piece = malloc(size);
    getrandom(&state, sizeof state, 0);
    for (int left = atoi(argv[2]); left; left--) {
        for (unsigned long at = 0; at < size; at++) piece[at] = (state = state * 6364136223846793005 + 1) >> 56;
        if (write(1, piece, size) != size) return 1;
    }
}"#;

/// Exports recordings, checks that at least `least` bytes fewer are kept, and that they come back as they were.
fn check(scene: &Scene, runs: &[(&str, &Output)], least: u64) {
    let export = |options: &[&str]| {
        let names = runs.iter().map(|(name, _)| name);
        scene.cordon(["export", "--json"]).args(options).args(names).arg("run.cordon").json()["bytes"].as_u64().unwrap()
    };
    let (plain, compact) = (export(&[]), export(&["--compact"]));
    assert!(compact + least <= plain, "{compact} bytes, from {plain}");
    let other = send_elsewhere(scene, "run.cordon");
    other.cordon(["import", "run.cordon"]).run();
    for (name, run) in runs {
        other.cordon(["verify", name, "--head", head(run)]).run();
        assert_eq!(other.cordon(["replay", name]).run().stdout, run.stdout);
    }
}

#[test]
fn what_went_through_pipes_is_regenerated() {
    let scene = Scene::user();
    compile(&scene, "noise", NOISE);
    for (name, options) in [("fast", &["--record"][..]), ("strict", &["--record", "--strict"])] {
        // Small writes, and one that is far larger than the pipe and ends only after most of it was read.
        let script = "./noise 1000 1100 | cat | sha256sum; ./noise 1100000 1 | sha256sum";
        let run = scene.sh_with(name, options, script).run();
        check(&scene, &[(name, &run)], 2 * MEGABYTE);
        assert_eq!(scene.cordon(["replay", "./run.cordon"]).run().stdout, run.stdout);
    }
}

#[test]
fn a_threaded_writer_that_blocks_is_regenerated() {
    let scene = Scene::user();
    let program = "
import hashlib, random, socket, threading
one, other = socket.socketpair()
threading.Thread(target=lambda: (one.sendall(random.randbytes(2 << 20)), one.close())).start()
print(hashlib.sha256(other.makefile('rb').read()).hexdigest())";
    let run = scene.cordon(["run", "--box", "b", "--record", "--", PYTHON, "-c", program]).run();
    check(&scene, &[("b", &run)], 19 * MEGABYTE / 10);
}

#[test]
fn files_that_the_run_wrote_are_regenerated_and_its_inputs_are_kept() {
    let scene = Scene::user();
    compile(&scene, "noise", NOISE);
    scene.host_sh("./noise 100000 1 >input").run();
    let script =
        "cat input | cksum; ./noise 4096 1300 >big; ./noise 700 1 >small; cp big copy; cksum input big small copy";
    check(&scene, &[("b", &record(&scene, "b", script).run())], 5 * MEGABYTE);
}

#[test]
fn a_program_that_the_run_built_and_ran_is_regenerated() {
    let scene = Scene::user();
    scene.write("noise.c", NOISE);
    compile(&scene, "noise", NOISE);
    scene.write("table.s", ".section .note.GNU-stack\n.data\n.incbin \"table\"\n");
    let script = "./noise 4096 128 >table; gcc noise.c table.s -o built; ./built 10 1 | od -x";
    check(&scene, &[("b", &record(&scene, "b", script).run())], MEGABYTE * 4 / 10);
}

#[test]
fn two_boxes_that_answer_each_other_regenerate_each_other() {
    // Each message is made from the one before, so neither side can be replayed without the other.
    let talk = "
import hashlib, os, random, socket, sys
def converse(peer, heard):
    for _ in range(40):
        if heard: peer.sendall(random.Random(heard).randbytes(30000))
        heard = peer.recv(30000, socket.MSG_WAITALL)
    return heard";
    let server = format!(
        "{talk}
listener = socket.create_server(('', 80)); print('ready', flush=True)
print(hashlib.sha256(converse(listener.accept()[0], b'')).hexdigest())"
    );
    let (scene, port) = (Scene::user(), free_port());
    let published = format!("{port}:80");
    let options = ["run", "--box", "server", "--record", "-p", &published, "--", PYTHON, "-c", &server];
    let serving = scene.cordon(options).spawn();
    until("the server listens", || serving.stdout().contains("ready"));

    // No box may reach the host's loopback, so the client publishes a port too, and the test joins the two.
    let client = format!(
        "{talk}
listener = socket.create_server(('', 80)); print('ready', flush=True)
print(len(converse(listener.accept()[0], os.urandom(8))))"
    );
    let client_port = free_port();
    let published = format!("{client_port}:80");
    let options = ["run", "--box", "client", "--record", "-p", &published, "--", PYTHON, "-c", &client];
    let asking = scene.cordon(options).spawn();
    until("the client listens", || asking.stdout().contains("ready"));
    let [one, other] = [port, client_port].map(|port| TcpStream::connect(("127.0.0.1", port)).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| relay(&one, &other));
        relay(&other, &one);
    });

    let (server, client) = (serving.wait(), asking.wait());
    check(&scene, &[("client", &client), ("server", &server)], 78 * 30000);
    let alone = scene.cordon(["export", "--compact", "--json", "server", "alone"]).json();
    assert!(alone["log_bytes"].as_u64().unwrap() > 40 * 30000, "what came from elsewhere must stay");
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) {
    let mut piece = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut piece)
        && to.write_all(&piece[..count]).is_ok()
    {}
    let _ = to.shutdown(std::net::Shutdown::Write);
}
