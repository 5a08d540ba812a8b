//! Running commands in a guest.

use cordon_testkit::{OWN_ERROR, Scene, Signal, until};

use crate::with_machine;

#[test]
fn streams_and_status_are_carried_faithfully() {
    for scene in Scene::everyone() {
        scene.machine("m").run();
        let bytes = Vec::from_iter((0..3_000_000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8));
        let done = scene.sh("m", "cat; echo complaint >&2; exit 7").stdin(bytes.clone()).status(7).run();
        assert!(done.bytes == bytes);
        assert_eq!(done.stderr, "complaint\n");
    }
}

#[test]
fn commands_are_given_their_surroundings_their_signals_and_a_terminal() {
    let scene = with_machine();
    scene.sh_with("m", &["--detach"], "sleep 999").run();
    let run = |argv: &[&str]| scene.cordon(["run", "--box", "m", "--"]).args(argv);
    assert_eq!(run(&["printf", "[%s]", "", "a b", "\n"]).run().stdout, "[][a b][\n]");
    let surroundings = run(&["sh", "-c", "echo $COLOUR ${PLACE-none} $HOME $PWD $(id -u)"]);
    assert_eq!(surroundings.env("COLOUR", "red").env("PLACE", "/host").run().stdout, "red none /root /root 0\n");
    run(&["missing"]).status(127).run().says("--copy");
    run(&["/etc/passwd"]).status(126).run();
    scene.sh("m", "kill -SEGV $$").status(139).run();
    assert_eq!(scene.host_sh("../cordon run --box m -- yes | head -n 1").run().stdout, "y\n");

    let mut waiting = scene.sh("m", "trap 'exit 9' TERM; echo ready; sleep 999 & wait").status(9).spawn();
    until("it waits", || waiting.stdout() == "ready\n");
    waiting.signal(Signal::TERM);
    waiting.wait();

    let shell = scene.host("script").args(["-qec", "stty rows 31 cols 97; ../cordon shell m", "/dev/null"]);
    shell.stdin("tty; stty size; exit 5\n").status(5).run().shows("/dev/pts/0").shows("31 97");
}

#[test]
fn input_that_a_command_does_not_read_is_left_for_the_caller() {
    let scene = with_machine();
    scene.sh_with("m", &["--detach"], "sleep 999").run();
    let host = |script: &str| scene.host_sh(&format!("run() {{ ../cordon run --box m -- \"$@\"; }}; {script}"));
    assert_eq!(host("seq 3 | while read n; do run echo $n; done").run().stdout, "1\n2\n3\n");
    let share = "{ run sh -c 'read a; read b; echo $b'; run head -c 300000 | wc -c; run true; wc -c; }";
    for script in [format!("seq 100000 | {share}"), format!("seq 100000 >numbers; {share} <numbers")] {
        assert_eq!(host(&script).run().stdout, "2\n300000\n288891\n");
    }
    host("run cat <.").status(OWN_ERROR).run().says("cannot read standard input");
    host("run cat 0>/dev/null").status(1).run().says("Bad file descriptor");
    host("run true 0>/dev/null").run();
}
