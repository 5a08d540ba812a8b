//! Lies about the standard streams and the terminal.

use cordon_testkit::{Output, Scene};

use crate::{GUILTY, INNOCENT, PYTHON, caught, confirmed, record, with_liar};

#[test]
fn unlogged_output_is_shown_with_or_without_a_guard() {
    for scene in Scene::everyone().map(with_liar) {
        for (options, fd, subject) in [(&[][..], 1, "output"), (&["--guard"], 2, "error")] {
            let [stream] = caught(&scene, &record(&scene, options, &format!("./liar cover {fd}")).run(), [subject]);
            assert_eq!(stream["text"], GUILTY);
        }
    }
}

#[test]
fn forged_input_is_shown_from_a_pipe_or_a_file() {
    let scene = with_liar(Scene::user());
    scene.write("input", INNOCENT.repeat(3) + GUILTY);
    for redirection in ["cat input |", "<input"] {
        let run = scene.host_sh(&format!("{redirection} \"$0\" run --box b --record -- ./liar misread 0"));
        let [input] = caught(&scene, &run.arg(&scene.binary).run(), ["input"]);
        assert_eq!(input["text"], GUILTY);
    }
}

#[test]
fn pipes_that_are_passed_by_name_have_witnesses_too() {
    let scene = with_liar(Scene::user());
    scene.write("input", INNOCENT.repeat(3) + GUILTY);
    let run = |command| {
        let script = format!("\"$0\" run --box b --record -- {command}");
        scene.host("bash").args(["-c", &script]).arg(&scene.binary).run()
    };
    confirmed(&scene, &run("dd bs=9 status=none if=/dev/stdin of=/dev/null < <(cat input)"));
    confirmed(&scene, &run("sh -c 'dd bs=9 status=none <$0 >$1' <(cat input) >(cat >/dev/null)"));
    for (command, subject) in [("./liar misread 63 <(cat input)", "input"), ("./liar cover 63 >(cat)", "output")] {
        let [pipe] = caught(&scene, &run(command), [subject]);
        assert_eq!([&pipe["name"], &pipe["text"]], ["/dev/fd/63", GUILTY]);
    }
}

/// Records a script at a terminal, and types `keys` once it has asked. The terminal's text comes back as standard
/// error.
fn at_terminal(scene: &Scene, script: &str, keys: &str) -> Output {
    let typist = "import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[2], sys.argv[2:])
shown = b''
try:
    while b'? ' not in shown: shown += os.read(terminal, 999)
    os.write(terminal, sys.argv[1].encode())
    while True: shown += os.read(terminal, 999)
except OSError: sys.stderr.buffer.write(shown)
sys.exit(os.wait()[1] > 0)";
    let typist = scene.host(PYTHON).args(["-c", typist, keys]).arg(&scene.binary);
    typist.args(["run", "--box", "b", "--record", "--", "sh", "-ec", script]).run()
}

#[test]
fn a_terminal_may_show_echo_but_nothing_unlogged() {
    let scene = with_liar(Scene::user());
    let asks = "stty tab3; printf 'name\\t? '; read name; echo \"$name\" >/dev/tty; echo again >&0; cat secret";
    confirmed(&scene, &at_terminal(&scene, asks, "adx\x7fa \x01\x12 byron\x17king\r"));
    for place in ["1", "/dev/tty"] {
        let run = at_terminal(&scene, &format!("printf '? '; read name; ./liar cover {place}"), "ada\r");
        caught(&scene, run.says("the true secret"), ["terminal"]);
    }
}
