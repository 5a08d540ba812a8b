//! `cordon run` as a prefix to any command.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Stdio;

use cordon_testkit::{OWN_ERROR, Scene, Signal, USAGE, until};
use rustix::process::{Pid, kill_process};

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
        let probe =
            "id -u; id -g; pwd; umask; env -u CORDON_BOX | sort; grep -E 'Sig(Ign|Blk)' /proc/self/status; ulimit -n";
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
fn a_command_leads_its_process_group_only_if_it_would_natively() {
    let scene = Scene::user();
    for options in [&[][..], &["--record"], &["--pids", "3"]] {
        let run =
            scene.cordon(["run", "--rm"]).args(options).args(["--", "setsid", "sh", "-c", "sleep 0.1; echo done"]);
        assert_eq!(run.run().stdout, "done\n");
    }
    let leads = scene.host("setsid").arg(&scene.binary).args(["run", "--", "sh", "-c", "kill -s USR1 -- -$$"]);
    leads.status(138).run();
    scene.cordon(["run", "--pids", "1", "--", "true"]).run();
}

#[test]
fn a_descriptor_reaches_the_command_if_an_argument_names_it() {
    for scene in Scene::everyone() {
        scene.write("plum", "plum\n");
        let bash = |script: &str| scene.host("bash").args(["-ec", script]).arg(&scene.binary);
        for options in ["", "--record", "--guard"] {
            let script = format!(
                "$0 run --rm {options} -- sort <(echo pear) /dev/fd/3 /proc/self/fd/5 --output=>(cat) 3<plum 5<<<fig | cat"
            );
            assert_eq!(bash(&script).run().stdout, "fig\npear\nplum\n", "{options}");
        }
        bash("$0 run -- sh -c 'cat /dev/fd/3' 3<plum").status(1).run().says("No such file");
        bash("$0 run --rm --record -- missing /dev/fd/{3..9} 3<plum 4<&3 5<&3 6<&3 7<&3 8<&3 9<&3")
            .status(127)
            .run()
            .says("command not found");
        bash("$0 run -- cat /dev/fd/3 3<>plum").status(OWN_ERROR).run().says("3<FILE");
        bash("$0 run --box b --detach -- cat <(true)").status(OWN_ERROR).run().says("name a file");
    }
}

#[test]
fn the_guard_holds_what_is_written_to_a_passed_descriptor() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nforbid_output = ['swordfish']");
    scene.write("secret", "swordfish");
    let run =
        scene.host_sh("$0 run --guard --policy policy.toml -- dd if=secret of=/dev/fd/3 3>out").arg(&scene.binary);
    run.status(cordon_testkit::ALARM).run().says("/dev/fd/3");
    assert_eq!(scene.read("out"), "");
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
fn a_pipe_on_standard_input_keeps_what_the_command_did_not_read() {
    let scene = Scene::user();
    for options in ["", "--record", "--guard", "--variants 2"] {
        let run = format!("\"$0\" run --rm {options} --");
        let host = |script: String| scene.host_sh(&script).arg(&scene.binary).run().stdout;
        assert_eq!(host(format!("seq 3 | while read n; do {run} echo $n; done")), "1\n2\n3\n");
        let parts = format!("{run} sh -c 'read line; echo $line'; {run} head -c 5; {run} head -c 300001; cat");
        assert_eq!(
            host(format!("seq 100000 | {{ {parts}; }} | cksum")),
            host("seq 100000 | cksum".into()),
            "{options}"
        );
    }
}

#[test]
fn input_keeps_coming_however_the_command_reads_it() {
    let splicer = "import os\nwhile os.splice(0, 1, 1000): pass";
    let enlarger = "import fcntl, os; fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 20); os.execvp('cat', ['cat'])";
    let by_lines = "while read line; do echo $line; done";
    let (scene, input) = (Scene::user(), (0..20_000).map(|n| format!("{n}\n")).collect::<String>());
    for argv in [[PYTHON, "-c", splicer], [PYTHON, "-c", enlarger], ["sh", "-c", by_lines], ["cat", "/dev/stdin", "-"]]
    {
        assert!(scene.cordon(["run", "--"]).args(argv).stdin(input.clone()).run().stdout == input, "{argv:?}");
    }
}

/// Runs `argv` in a box with `input` as cordon's standard input.
fn given(scene: &Scene, input: impl Into<OwnedFd>, argv: &[&str]) -> std::process::Output {
    scene.cordon(["run", "--"]).args(argv).into_command().stdin(input.into()).output().unwrap()
}

#[test]
fn a_socket_on_standard_input_keeps_what_the_command_did_not_read() {
    let scene = Scene::user();
    let (mut sender, stream) = UnixStream::pair().unwrap();
    sender.write_all(b"one two").unwrap();
    drop(sender);
    let from_stream = |argv| given(&scene, stream.try_clone().unwrap(), argv).stdout;
    assert_eq!([&["true"][..], &["head", "-c4"], &["cat"]].map(from_stream), [&b""[..], b"one ", b"two"]);

    let (sender, messages) = UnixDatagram::pair().unwrap();
    for message in ["one", "two"] {
        sender.send(message.as_bytes()).unwrap();
    }
    let from_messages = |argv| given(&scene, messages.try_clone().unwrap(), argv).stdout;
    assert_eq!([&["true"][..], &["head", "-c1"], &["head", "-c3"]].map(from_messages), [&b""[..], b"o", b"two"]);
}

#[test]
fn input_that_cannot_be_read_is_no_end_of_file() {
    let scene = Scene::user();
    // To close a socket with bytes unread is to reset it.
    let (mut sender, mut input) = UnixStream::pair().unwrap();
    sender.write_all(b"half").and_then(|()| input.write_all(b"unread")).unwrap();
    drop(sender);
    let output = given(&scene, input, &["cat"]);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(OWN_ERROR), &b"half"[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("Connection reset"), "{output:?}");

    let host = |command: &str| scene.host_sh(&format!("\"$0\" run -- {command}")).arg(&scene.binary);
    host("cat </").status(OWN_ERROR).run().says("cannot read standard input").says("Is a directory");
    // As under nohup.
    host("cat 0>/dev/null").status(1).run().says("Bad file descriptor");
    host("echo unconcerned 0>/dev/null").run().shows("unconcerned");
}

#[test]
fn input_that_another_process_takes_meanwhile_is_not_doubled_unsaid() {
    let scene = Scene::user();
    let (mut input, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"once\n").unwrap();
    let script = "import select, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
select.select([0], [], []); print('offered', flush=True)
signal.sigwait([signal.SIGUSR1]); sys.stdin.readline()";
    let mut command = scene.cordon(["run", "--", PYTHON, "-c", script]).into_command();
    command.stdin(input.try_clone().unwrap()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    run.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    input.read_exact(&mut [0; 5]).unwrap();
    kill_process(Pid::from_child(&run), Signal::USR1).unwrap();
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(OWN_ERROR));
    assert!(String::from_utf8_lossy(&output.stderr).contains("another process was reading"), "{output:?}");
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
fn a_box_whose_processes_cannot_be_listed_is_not_called_suspended() {
    let scene = Scene::user();
    let run = scene.sh("b", "echo ready; sleep 600").any_status().spawn();
    until("the command runs", || run.stdout() == "ready\n");
    let supervisor = scene.host("pgrep").args(["-P", &run.id().to_string()]).run().stdout;
    let limit =
        |most: u32| scene.host("prlimit").args([&format!("--nofile={most}:"), "--pid", supervisor.trim()]).run();
    // That leaves it one descriptor, by which to hear the request.
    let is_free = |fd: &u32| std::fs::symlink_metadata(format!("/proc/{}/fd/{fd}", supervisor.trim())).is_err();
    limit((0..).find(is_free).unwrap() + 1);
    let refused = scene.cordon(["suspend", "b"]).any_status().run();
    limit(1024);
    assert_eq!(refused.says("cannot suspend every process").says("Too many open files").status, OWN_ERROR);
    assert_eq!(state(&scene, "b").as_deref(), Some("running"));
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
