//! What a box can reach.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use cordon_testkit::{Output, Scene, Signal, USAGE, until};

use crate::world::{far_away, in_world};

/// Tries each target from a box, and checks whether it answers with an `echo`, is `refused`, or its name is `unknown`.
#[track_caller]
fn reaches(scene: &Scene, options: &[&str], targets: &[(&str, &str)]) -> Output {
    let run = scene.cordon(["run", "--rm"]).args(options).args(["--", "python3", "-c", include_str!("reach.py")]);
    let output = run.args(targets.iter().map(|(target, _)| target)).run();
    let found: Vec<_> = targets.iter().map(|(target, _)| *target).zip(output.stdout.lines()).collect();
    assert_eq!(found, targets);
    output
}

#[test]
fn there_is_no_network_by_default() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        for scene in Scene::everyone() {
            let targets =
                [("tcp/203.0.113.10/7", "refused"), ("udp/203.0.113.10/7", "refused"), ("tcp/one.test/7", "unknown")];
            reaches(&scene, &[], &targets);
            reaches(&scene, &["-p", "8080:80"], &targets);
        }
        assert!(world.visits.lock().unwrap().is_empty() && world.questions.lock().unwrap().is_empty());
    });
}

#[test]
fn net_reaches_the_world_by_name_and_by_address() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        world.echo("[2001:db8::10]:7");
        for scene in Scene::everyone() {
            let open = ["tcp/203.0.113.10/7", "tcp/one.test/7", "udp/one/7", "tcp/six.test/7", "udp/six.test/7"];
            reaches(&scene, &["--net"], &open.map(|target| (target, "echo")));
            reaches(&scene, &["--net"], &[("tcp/one.test/8", "refused"), ("tcp/none.test/7", "unknown")]);
            scene.sh_with("b", &["--net"], "RES_OPTIONS=use-vc getent ahostsv4 two.test").run().shows("203.0.113.11");
            assert_eq!(scene.cordon(["diff", "b"]).run().stdout, "no changes\n");
        }
    });
}

#[test]
fn net_works_with_no_default_route() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let unrouted =
            std::process::Command::new("sh").args(["-ec", "ip route del default; ip -6 route del default"]).status();
        assert!(unrouted.unwrap().success());
        reaches(&Scene::user(), &["--net"], &[("tcp/one.test/7", "echo")]);
    });
}

#[test]
fn loopback_and_link_local_addresses_are_closed() {
    in_world(|world| {
        world.echo_here("[::]:7");
        world.echo("203.0.113.10:7");
        let hosts =
            ["127.0.0.1", "::1", "inward.test", "169.254.7.7", "::ffff:169.254.7.7", "192.0.0.1", "fd63:6f72:646e::1"];
        let targets: Vec<_> = hosts.iter().flat_map(|host| ["tcp", "udp"].map(|it| format!("{it}/{host}/7"))).collect();
        for scene in Scene::everyone() {
            let refused: Vec<_> = targets.iter().map(|target| (&**target, "refused")).collect();
            reaches(&scene, &["--net"], &refused).says("169.254.7.7:7");
            assert!(world.visits.lock().unwrap().is_empty());
        }
        reaches(&Scene::user(), &["--net"], &[("tcp/203.0.113.10/7", "echo")]);
        Scene::user()
            .cordon(["run", "--allow", "127.0.0.1:7", "--", "true"])
            .status(USAGE)
            .run()
            .says("closed to every box");
    });
}

#[test]
fn the_hosts_own_addresses_are_closed_unless_they_are_named() {
    in_world(|world| {
        world.echo_here("[::]:7");
        let hosts = ["203.0.113.1", "::ffff:203.0.113.1", "2001:db8::1", "this.test", "rebound.test"];
        let targets: Vec<_> = hosts.iter().flat_map(|host| ["tcp", "udp"].map(|it| format!("{it}/{host}/7"))).collect();
        let refused: Vec<_> = targets.iter().map(|target| (&**target, "refused")).collect();
        for scene in Scene::everyone() {
            reaches(&scene, &["--net"], &refused).says("203.0.113.1:7").says("the host's own address");
            reaches(&scene, &["--allow", "rebound.test"], &[("tcp/rebound.test/7", "refused")]);
        }
        assert!(world.visits.lock().unwrap().is_empty());
        reaches(&Scene::user(), &["--allow", "[2001:db8::1]:7"], &[("tcp/2001:db8::1/7", "echo")]);
        reaches(&Scene::user(), &["--allow", "this.test:7"], &[("tcp/this.test/7", "echo")]);
    });
}

#[test]
fn an_address_is_closed_from_the_moment_that_it_is_the_hosts() {
    in_world(|world| {
        world.echo_here("[::]:7");
        ["203.0.113.10:7", "203.0.113.11:7", "[2001:db8::10]:7"].iter().for_each(|it| world.echo(it));
        let scene = Scene::user();
        scene.sh_with("b", &["--net", "--detach"], "sleep 600").run();
        let reach = || {
            let run = scene.cordon(["run", "--box", "b", "--", "python3", "-c", include_str!("reach.py")]);
            run.args(["tcp/203.0.113.10/7", "udp/203.0.113.11/7", "tcp/2001:db8::10/7"]).run().stdout
        };
        assert_eq!(reach(), "echo\n".repeat(3));
        let take = "ip address add 203.0.113.10 dev lo; ip route add local 203.0.113.11 dev lo
            ip address add 2001:db8::10 dev lo nodad";
        assert!(std::process::Command::new("sh").args(["-ec", take]).status().unwrap().success());
        assert_eq!(reach(), "refused\n".repeat(3));
    });
}

#[test]
fn allow_opens_only_what_it_names() {
    in_world(|world| {
        ["203.0.113.10:7", "203.0.113.10:9", "203.0.113.11:7", "[2001:db8::10]:7"].iter().for_each(|it| world.echo(it));
        for scene in Scene::everyone() {
            let targets = [
                ("tcp/one.test/7", "echo"),
                ("udp/one.test/7", "echo"),
                ("tcp/one.test/9", "refused"),
                ("tcp/203.0.113.11/7", "refused"),
                ("udp/203.0.113.11/7", "refused"),
                ("udp/2001:db8::10/7", "refused"),
                ("tcp/two.test/7", "unknown"),
                ("tcp/data.one.test/7", "unknown"),
            ];
            reaches(&scene, &["--net", "--allow", "one.test:7"], &targets).says("static.test:7").says("two.test");
        }
        assert!(world.questions.lock().unwrap().iter().all(|name| name == "one.test"));
        assert!(world.visits.lock().unwrap().iter().all(|address| address.to_string() == "203.0.113.10:7"));

        let options = ["--allow", "*.one.test", "--allow", "[2001:db8::10]:7", "--allow", "static.test"];
        let open = ["tcp/www.one.test/9", "tcp/2001:db8::10/7", "tcp/static.test/7"];
        reaches(&Scene::user(), &options, &open.map(|target| (target, "echo")));
    });
}

#[test]
fn an_upload_arrives_whole_even_if_the_sender_ends_at_once() {
    in_world(|_| {
        let listener = far_away(|| TcpListener::bind("203.0.113.10:7").unwrap());
        // A reader that pauses leaves the last of the data in the box's kernel when the sender ends.
        let reader = thread::spawn(move || {
            let stream = listener.accept().unwrap().0;
            let read = |_| {
                thread::sleep(Duration::from_millis(100));
                std::io::copy(&mut (&stream).take(1 << 20), &mut std::io::sink()).unwrap()
            };
            (0..17).map(read).sum::<u64>()
        });
        let send = "import socket; socket.create_connection(('one.test', 7)).sendall(bytes(16 << 20))";
        Scene::user().cordon(["run", "--net", "--", "python3", "-c", send]).run();
        assert_eq!(reader.join().unwrap(), 16 << 20);
    });
}

#[test]
fn a_reply_to_a_half_closed_connection_is_never_repeated() {
    in_world(|_| {
        let listener = far_away(|| TcpListener::bind("203.0.113.10:7").unwrap());
        thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            stream.read_to_end(&mut Vec::new()).unwrap();
            for word in ["one ", "two ", "three"] {
                stream.write_all(word.as_bytes()).unwrap();
                thread::sleep(Duration::from_millis(100));
            }
        });
        let ask = "import socket; s = socket.create_connection(('one.test', 7)); s.send(b'?'); s.shutdown(1); print(s.makefile().read(13))";
        assert_eq!(Scene::user().cordon(["run", "--net", "--", "python3", "-c", ask]).run().stdout, "one two three\n");
    });
}

#[test]
fn large_downloads_at_once_arrive_whole() {
    in_world(|_| {
        let scene = Scene::user();
        let digest = scene.host_sh("head -c 40M /dev/urandom >big; md5sum <big").run().stdout;
        let server =
            far_away(|| scene.host("python3").args(["-um", "http.server", "-b", "203.0.113.10", "8000"]).spawn());
        until("the server listens", || server.stdout().contains("Serving"));
        let fetch = "for i in 1 2 3 4 5 6; do curl -sS one.test:8000/big | md5sum & done; wait";
        assert_eq!(scene.sh_with("b", &["--allow", "one.test"], fetch).run().stdout, digest.repeat(6));
    });
}

#[test]
fn passt_ends_with_its_box() {
    in_world(|_| {
        let scene = Scene::user();
        let descendants = |pid: String| {
            let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let lists =
                threads.map(|thread| std::fs::read_to_string(thread.path().join("children")).unwrap_or_default());
            lists.flat_map(|list| list.split_whitespace().map(String::from).collect::<Vec<_>>()).collect::<Vec<_>>()
        };
        let is_passt = |pid: &String| {
            std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.starts_with(b"/usr/bin/passt"))
        };
        for signal in [Signal::TERM, Signal::KILL] {
            let mut run = scene.sh_with("b", &["--net"], "echo ready; exec sleep 1000").spawn();
            until("the box runs", || run.stdout().contains("ready"));
            let passt = descendants(run.id().to_string()).into_iter().flat_map(descendants).find(is_passt).unwrap();
            run.signal(signal);
            until("passt has gone", || !is_passt(&passt));
        }
    });
}

#[test]
fn a_recording_shows_what_went_out_and_replays_without_it() {
    in_world(|world| {
        world.echo("203.0.113.10:7");
        let scene = Scene::user();
        let program = "import os, socket
peer, word = socket.create_connection(('203.0.113.10', 7)), os.urandom(8).hex()
peer.send(word.encode()); peer.shutdown(socket.SHUT_WR); print(peer.recv(99).decode(), end='')";
        let word =
            scene.cordon(["run", "--box", "b", "--net", "--record", "--", "python3", "-c", program]).run().stdout;
        scene.cordon(["timeline", "b"]).run().shows("203.0.113.10:7").shows("sent 16 bytes, received 16");
        scene.cordon(["pcap", "b", "-o", "out"]).run();
        assert_eq!(String::from_utf8_lossy(&std::fs::read(scene.path("out")).unwrap()).matches(&word).count(), 2);
        assert_eq!(scene.cordon(["replay", "b"]).run().stdout, word);
        assert_eq!(world.visits.lock().unwrap().len(), 1);
    });
}
