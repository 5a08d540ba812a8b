//! `cordon run` as a prefix to any command.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cordon_testkit::{OWN_ERROR, Scene, Signal, USAGE, until};

use crate::{PYTHON, Sleeper, state};

#[test]
fn changes_stay_in_the_box_and_last_between_runs() {
    for scene in Scene::everyone() {
        scene.write("kept", "old\n");
        scene.write("deleted", "");
        let outside = format!("/tmp/{}", scene.top.file_name().unwrap().display());
        scene.sh("b", &format!("echo new >>kept; rm deleted; echo x >{outside}")).run();
        assert_eq!(scene.read("kept"), "old\n");
        assert!(scene.path("deleted").exists() && !scene.path(&outside).exists());
        assert_eq!(scene.sh("b", &format!("ls; cat kept {outside}")).run().stdout, "kept\nold\nnew\nx\n");
    }
}

#[test]
fn the_command_inherits_what_it_would_natively() {
    for scene in Scene::everyone() {
        let probe = "id -u; id -g; pwd; umask; env | sort; grep -E 'Sig(Ign|Blk)' /proc/self/status; ulimit -n";
        let under = |prefix: &str| {
            let script = format!("umask 027; trap '' HUP; ulimit -n 500; exec {prefix} sh -c \"$0\"");
            scene.host_sh(&script).arg(probe).env("ODD", OsStr::from_bytes(b"a\n\xff=")).run().bytes
        };
        assert_eq!(under(&format!("{} run --", scene.binary.display())), under(""));
    }
}

#[test]
fn arguments_arrive_untouched_however_odd_or_large() {
    let scene = Scene::user();
    let odd = ["a b", "", "*", "--box"].map(OsStr::new).into_iter().chain([OsStr::from_bytes(b"\xfe")]);
    assert_eq!(scene.cordon(["run", "--", "printf", "[%s]"]).args(odd).run().bytes, b"[a b][][*][--box][\xfe]");
    let large = vec!["x".repeat(100_000); 10];
    assert_eq!(scene.cordon(["run", "--", "printf", "%s"]).args(large).run().bytes.len(), 1_000_000);
}

#[test]
fn the_exit_status_is_the_commands_or_says_why_it_did_not_start() {
    for scene in Scene::everyone() {
        scene.sh("b", "exit 7").status(7).run();
        scene.sh("b", "kill -TERM $$").status(143).run();
        scene
            .cordon(["run", "--", "no-such-program"])
            .env("PATH", "/root:/usr/bin")
            .status(127)
            .run()
            .says("no-such-program");
        scene.write("data", "");
        scene.cordon(["run", "--", "./data"]).status(126).run().says("chmod +x");
        scene.host_sh("echo '#!/no/such/shell' >script; chmod +x script").run();
        scene.cordon(["run", "--", "./script"]).status(127).run().says("interpreter");
        scene.cordon(["run", "--box", "a/b", "--", "true"]).status(USAGE).run().says("letters");
        scene.cordon(["run"]).status(USAGE).run();
    }
}

#[test]
fn streams_carry_any_amount_both_ways() {
    let input: Vec<u8> = (0..5_000_000u32).map(|n| (n % 251) as u8).collect();
    assert!(Scene::user().cordon(["run", "--", "cat"]).stdin(input.clone()).run().bytes == input);
}

#[test]
fn output_and_error_keep_their_order_in_one_file() {
    let scene = Scene::user();
    scene
        .host_sh("\"$0\" run --rm -- sh -c 'for n in $(seq 200); do echo $n; echo $n >&2; done' >log 2>&1")
        .arg(&scene.binary)
        .run();
    assert_eq!(scene.read("log"), (1..=200).map(|n| format!("{n}\n{n}\n")).collect::<String>());
}

#[test]
fn a_reader_that_leaves_ends_the_writer_and_a_full_disk_is_an_error() {
    let scene = Scene::user();
    let output = scene.host_sh("{ \"$0\" run --rm -- yes || echo $? >&2; } | head -1").arg(&scene.binary).run();
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("y\n", "141\n"));
    scene.host_sh("\"$0\" run -- echo lost >/dev/full").arg(&scene.binary).status(OWN_ERROR).run().says("No space");
}

#[test]
fn a_file_on_standard_input_is_left_where_the_command_stopped_reading() {
    let scene = Scene::user();
    scene.write("lines", "1\n2\n3\n");
    let script = "{ \"$0\" run -- true; \"$0\" run -- sh -c 'read line'; cat; } <lines";
    assert_eq!(scene.host_sh(script).arg(&scene.binary).run().stdout, "2\n3\n");
}

#[test]
fn signals_are_forwarded() {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")] {
        let scene = Scene::user();
        let mut run = scene.sh("b", &format!("trap 'exit 9' {name}; echo ready; sleep 600 & wait")).status(9).spawn();
        until("the trap is set", || run.stdout() == "ready\n");
        run.signal(signal);
        run.wait();
    }
}

#[test]
fn what_is_left_running_is_asked_to_end_and_then_killed() {
    for scene in Scene::everyone() {
        let stubborn = Sleeper::new();
        let script = format!(
            "mkfifo ready
             (trap 'echo asked >polite; exit' TERM; echo >ready; sleep 600 & wait) & read _ <ready; rm ready; mkfifo ready
             (trap '' TERM; echo >ready; exec setsid {stubborn}) & read _ <ready"
        );
        scene.sh("b", &script).run();
        assert_eq!(stubborn.pid(), None);
        assert_eq!(scene.sh("b", "cat polite").run().stdout, "asked\n");
    }
}

#[test]
fn a_box_is_kept_only_if_it_is_named_or_changed() {
    for scene in Scene::everyone() {
        let boxes = || scene.cordon(["ls", "--json"]).json()["boxes"].as_array().unwrap().len();
        assert_eq!(scene.cordon(["run", "--", "true"]).run().stderr, "");
        scene.cordon(["run", "--rm", "--", "touch", "f"]).run();
        assert_eq!(boxes(), 0);
        let changed = scene.cordon(["run", "--", "touch", "f"]).run();
        assert_eq!((changed.says("cordon diff box-").stderr.lines().count(), boxes()), (1, 1));
        scene.sh("named", "true").run();
        assert_eq!(state(&scene, "named").as_deref(), Some("stopped"));
    }
}

#[test]
fn anyone_may_serve_port_80_on_the_boxs_own_loopback() {
    let script =
        "import socket; s = socket.create_server(('127.0.0.1', 80)); socket.create_connection(('127.0.0.1', 80))";
    for scene in Scene::everyone() {
        scene.cordon(["run", "--", PYTHON, "-c", script]).run();
    }
}

#[test]
fn state_is_private_and_may_be_at_any_path() {
    let scene = Scene::user();
    let home = scene.top.join("a,b:c\\d e").join("long".repeat(40));
    scene.sh("b", "echo x >f").env("CORDON_HOME", &home).run();
    assert_eq!(scene.cordon(["--home"]).arg(&home).args(["run", "--box", "b", "--", "cat", "f"]).run().stdout, "x\n");
    assert_eq!(scene.host("stat").args(["-c", "%a"]).arg(&home).run().stdout, "700\n");
    scene.cordon(["ls"]).env("CORDON_HOME", "/proc/nowhere").status(OWN_ERROR).run().says("CORDON_HOME");
}

#[test]
fn without_namespaces_nothing_runs_and_the_remedy_is_doctors() {
    let scene = Scene::user();
    scene.cordon(["doctor"]).run().shows("trial box");
    // The limit is that of a user namespace made for this test.
    let limited = |command: &str| {
        let script = format!("echo 0 >/proc/sys/user/max_user_namespaces; exec \"$0\" {command}");
        scene.host("unshare").args(["-Ur", "sh", "-ec", &script]).arg(&scene.binary).status(OWN_ERROR).run()
    };
    limited("run -- touch ran").says("user.max_user_namespaces");
    limited("doctor").shows("user.max_user_namespaces");
    assert!(!scene.path("ran").exists());
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"], cordon_testkit::json!([]));
}

#[test]
fn completions_are_a_script_that_the_shell_accepts() {
    let scene = Scene::user();
    let script = scene.cordon(["completions", "bash"]).run();
    scene.host("bash").arg("-n").stdin(script.shows("--detach").stdout.clone()).run();
}
