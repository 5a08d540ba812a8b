//! A service with a terminal, `attach`, and the prompt.

use cordon_testkit::{OWN_ERROR, Scene, until};

use crate::terminal::Terminal;
use crate::{PYTHON, until_state};

#[test]
fn a_shell_goes_on_between_one_attachment_and_the_next() {
    for options in ["", "--record", "--guard"] {
        let scene = Scene::user();
        let terminal = Terminal::open(&scene);
        terminal.enter(&format!("cordon run --box b -dt {options} -- bash")).expect("cordon attach b");
        terminal.enter("cordon attach b").expect("(cordon:b) ");
        terminal.press("kept=$((6 * 7)); echo \"[$CORDON_BOX]\"\r").expect("[b]");
        terminal.press("\x10\x11").expect("detached");
        terminal.resize(30, 100);
        // The screen is drawn as it was left.
        terminal.enter("cordon attach b").expect("[b]");
        terminal.press("echo $kept $(stty size)\r").expect("42 30 100");
        terminal.press("exit 7\r").expect("host> ");
        terminal.enter("echo status $?").expect("status 7");
        assert!(scene.service_output("b").contains("42 30 100"));
        if options == "--record" {
            assert_eq!(scene.cordon(["verify", "b"]).run().stderr, "");
            scene.cordon(["replay", "b"]).any_status().run().shows("42 30 100");
        }
    }
}

#[test]
fn a_program_that_asks_for_the_cursor_gets_an_answer_with_nobody_attached_and_has_its_terminal_again_after_start() {
    let scene = Scene::user();
    let program = "import os, time, tty; tty.setraw(0); os.write(1, b'ab\\x1b[6n'); print(os.read(0, 9), flush=True); time.sleep(600)";
    scene.cordon(["run", "--box", "b", "--detach", "--tty", "--", PYTHON, "-c", program]).run();
    until("it has its answer", || scene.service_output("b").contains("[1;3R"));
    scene.cordon(["stop", "b"]).run();
    scene.cordon(["start", "b"]).run();
    until("it has a second", || scene.service_output("b").matches("[1;3R").count() == 2);
    scene.cordon(["stop", "b"]).run();
}

#[test]
fn an_attached_terminal_is_as_safe_as_any_and_ctrl_z_does_not_strand_the_service() {
    let scene = Scene::user();
    let script = r"read line; printf '\033]52;c;ZXZpbA==\a'; echo got $line; read line; echo then $line";
    scene.sh_with("b", &["--detach", "--tty"], script).run();
    let terminal = Terminal::open(&scene);
    terminal.enter("cordon attach b").expect("\x1b[H");
    assert!(!terminal.press("one\r").expect("got one").contains("]52"));
    terminal.press("\x1a").expect("^Z");
    terminal.press("two\r").expect("then two");
    until_state(&scene, "b", "stopped");
}

#[test]
fn attach_says_what_is_missing() {
    let scene = Scene::user();
    scene.sh_with("b", &["--tty"], "true").any_status().run().says("--tty needs --detach");
    scene.sh_with("b", &["--detach"], "sleep 600").run();
    scene.cordon(["attach", "b"]).status(OWN_ERROR).run().says("--detach --tty");
    scene.cordon(["stop", "b"]).run();
    scene.cordon(["attach", "b"]).status(OWN_ERROR).run().says("not running");
}

#[test]
fn a_prompt_names_the_box_whatever_the_start_up_files_set() {
    let scene = Scene::user();
    scene.write(scene.home.join(".bashrc"), "PS1='mine> '");
    let terminal = Terminal::open(&scene);
    for (shell, prompt) in [("bash", "(cordon:b) mine> "), ("dash", "(cordon:b) $ ")] {
        terminal.enter(&format!("cordon run --box b -- {shell}")).expect(prompt);
        assert!(!terminal.press("\r").expect(prompt).contains("cordon"));
        terminal.press("exit\r").expect("host> ");
    }
}
