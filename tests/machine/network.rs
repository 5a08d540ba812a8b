//! A guest's network, in a small world of the test's own.

use cordon_testkit::{Scene, until};

use crate::with_machine;
use crate::world::{World, ask_by_udp, exchange, far_away, in_world};

/// The world has no mirror, so the default guest is built first.
fn in_world_with_machine(body: impl FnOnce(&World, &Scene)) {
    let scene = with_machine();
    in_world(|world| body(world, &scene));
}

/// Which of the targets send back what they are sent.
fn answering(scene: &Scene, options: &[&str], targets: &[&str]) -> Vec<String> {
    let program = r#"for (@ARGV) {
        my $server = IO::Socket::IP->new(PeerAddr => $_, Timeout => 5) or next;
        print {$server} $_; shutdown $server, 1; print readline($server), "\n";
    }"#;
    let run = scene.cordon(["run", "--box", "m"]).args(options).args(["--", "perl", "-MIO::Socket::IP", "-e", program]);
    run.args(targets).run().stdout.lines().map(Into::into).collect()
}

#[test]
fn a_guest_reaches_only_what_it_is_allowed_to() {
    in_world_with_machine(|world, scene| {
        ["203.0.113.10:7", "203.0.113.11:7", "[2001:db8::10]:7"].iter().for_each(|it| world.echo(it));
        world.echo_here("[::]:7");
        let targets = ["one.test:7", "203.0.113.11:7", "six.test:7", "inward.test:7", "203.0.113.1:7"];
        assert!(answering(scene, &[], &targets).is_empty());
        assert!(world.visits.lock().unwrap().is_empty() && world.questions.lock().unwrap().is_empty());
        scene.cordon(["clone", "m", "plain"]).run();
        assert_eq!(answering(scene, &["--net"], &targets), targets[..3]);
        scene.host_sh("../cordon rm m; ../cordon clone plain m").run();
        assert_eq!(answering(scene, &["--allow", "one.test"], &targets), targets[..1]);
        assert_eq!(world.visits.lock().unwrap().len(), 4);
    });
}

#[test]
fn a_published_port_answers_before_and_after_a_restore_and_opens_no_way_out() {
    in_world_with_machine(|world, scene| {
        world.echo("203.0.113.10:7");
        let counter = r#"perl -MIO::Socket::INET -e '$port = IO::Socket::INET->new(LocalPort => 80, Listen => 5);
            while ($client = $port->accept) { print {$client} ++$count if readline $client; close $client }'"#;
        scene.sh_with("m", &["--detach", "-p", "8080:80"], counter).run();
        let ask = || String::from_utf8(exchange("127.0.0.1:8080", b"next\n").unwrap_or_default()).unwrap();
        until("it answers", || ask() == "1");
        scene.cordon(["snapshot", "m", "s"]).run();
        assert_eq!([ask(), ask()], ["2", "3"]);
        scene.cordon(["restore", "m", "s"]).run();
        assert_eq!(ask(), "2");
        assert!(answering(scene, &[], &["203.0.113.10:7"]).is_empty());
    });
}

#[test]
fn a_guest_sees_its_true_clients() {
    in_world_with_machine(|_, scene| {
        let server = r#"use IO::Socket::IP;
            if (fork) {
                $port = IO::Socket::IP->new(LocalHost => '::', V6Only => 0, LocalPort => 80, Listen => 5);
                while ($client = $port->accept) { readline $client; print {$client} $client->peerhost; close $client }
            }
            $port = IO::Socket::IP->new(LocalHost => '0.0.0.0', LocalPort => 53, Proto => 'udp');
            while ($port->recv($_, 99)) { $port->send($port->peerhost) }"#;
        let run = scene.cordon(["run", "--box", "m", "--detach", "--record", "--net"]);
        run.args(["-p", "[::]:8080:80", "-p", "[::]:5300:53/udp", "--", "perl", "-e", server]).run();
        let ask = |address| String::from_utf8(far_away(|| exchange(address, b"\n")).unwrap_or_default()).unwrap();
        until("it answers", || ask("203.0.113.1:8080") == "::ffff:203.0.113.10");
        assert_eq!(ask("[2001:db8::1]:8080"), "2001:db8::10");
        let (client, seen) = far_away(|| ask_by_udp("203.0.113.11", "203.0.113.1:5300"));
        assert_eq!(seen.unwrap(), "203.0.113.11");
        let (other, seen) = far_away(|| ask_by_udp("2001:db8::10", "[2001:db8::1]:5300"));
        assert!(seen.unwrap().starts_with("24"));
        assert_eq!(exchange("127.0.0.1:8080", b"\n").unwrap(), b"::ffff:192.0.0.1");
        scene.cordon(["stop", "m"]).run();
        scene.cordon(["timeline", "m"]).run().shows(&client.to_string()).shows(&other.to_string());
    });
}
