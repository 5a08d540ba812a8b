//! A box on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use cordon_testkit::{Scene, Signal, until, until_some};
use rustix::process::{Pid, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::{PYTHON, Sleeper};

/// An interactive bash on a pty of the test's, with cordon on its `PATH`.
pub struct Terminal {
    master: File,
    shell: Child,
    unseen: Arc<Mutex<String>>,
}

impl Terminal {
    const PROMPT: &str = "host> ";

    pub fn open(scene: &Scene) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let shell = scene.host("setsid").args(["-c", "bash", "--norc", "--noediting", "-i"]).env("PS1", Self::PROMPT);
        let mut shell = shell.env("PATH", format!("{}:/usr/bin:/bin", scene.top.display())).into_command();
        let shell = shell.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        let unseen = Arc::new(Mutex::new(String::new()));
        let (mut screen, shown) = (master.try_clone().unwrap(), Arc::clone(&unseen));
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut chunk) {
                print!("{}", chunk[..length].escape_ascii());
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&chunk[..length]));
            }
        });
        let terminal = Self { master, shell, unseen };
        terminal.resize(24, 80);
        terminal.expect(Self::PROMPT);
        terminal
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types a command at the host's shell, and passes over its echo.
    pub fn enter(&self, line: &str) -> &Self {
        self.press(line).press("\n").expect("\n");
        self
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        until_some(&format!("the screen shows {text:?}"), || {
            let mut unseen = self.unseen.lock().unwrap();
            let (before, after) =
                unseen.split_once(text).map(|(before, after)| (before.to_owned(), after.to_owned()))?;
            *unseen = after;
            Some(before)
        })
    }

    #[track_caller]
    pub fn expect_status(&self, status: i32) {
        self.expect(Self::PROMPT);
        assert!(!self.is_raw());
        assert_eq!(self.enter("echo $?").expect(Self::PROMPT).trim(), status.to_string());
    }

    /// For a running command that reads a line and answers "got LINE".
    pub fn stop_and_continue_a_reader(&self) {
        self.press("\x1a").expect("Stopped");
        self.expect_status(148);
        self.enter("fg");
        until("cordon has the keyboard again", || self.is_raw());
        self.press("it\r").expect("got it");
        self.expect_status(0);
    }

    pub fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill().and(self.shell.wait());
    }
}

#[test]
fn the_box_has_a_pty_of_its_own_that_follows_the_windows_size() {
    for scene in Scene::everyone() {
        let terminal = Terminal::open(&scene);
        terminal.enter("cordon run -- sh -c 'trap \"stty size; exit 0\" WINCH; ls /dev/pts | xargs; tty; stty size; sleep 600 & wait'");
        assert_eq!(terminal.expect("24 80"), "0 ptmx\r\n/dev/pts/0\r\n");
        terminal.resize(50, 132);
        terminal.expect("50 132");
        terminal.expect_status(0);
    }
}

#[test]
fn ctrl_c_reaches_the_command_with_or_without_a_pty() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    for redirection in ["", "</dev/null", "</dev/null >/dev/null 2>&1"] {
        let sleeper = Sleeper::new();
        terminal.enter(&format!("cordon run -- sh -c 'trap \"exit 7\" INT; {sleeper}' {redirection}"));
        sleeper.until_running();
        terminal.press("\x03").expect_status(7);
    }
}

#[test]
fn ctrl_z_returns_to_the_callers_shell_and_fg_goes_on() {
    for scene in Scene::everyone() {
        let terminal = Terminal::open(&scene);
        terminal.enter("cordon run -- sh -c 'echo ready; read line; echo got $line'").expect("ready");
        terminal.stop_and_continue_a_reader();
    }
}

#[test]
fn a_shell_in_a_box_has_job_control() {
    for scene in Scene::everyone() {
        let (terminal, sleeper) = (Terminal::open(&scene), Sleeper::new());
        scene.cordon(["create", "b"]).run();
        scene.write(scene.home.join(".bashrc"), "PS1='box> '");
        terminal.enter("SHELL=/bin/bash cordon shell b").expect("box> ");
        terminal.press(&format!("{sleeper}\r"));
        sleeper.until_running();
        terminal.press("\x1a").expect("Stopped");
        terminal.press("bg; kill %1; wait %1; exit\r").expect_status(143);
    }
}

#[test]
fn only_streams_that_are_terminals_become_the_pty() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    terminal.enter("cordon run -- sh -c 'for n in 0 1 2; do test -t $n && echo $n; done; true' >out").expect_status(0);
    assert_eq!(scene.read("out"), "0\n2\n");
}

#[test]
fn a_piped_script_can_still_ask_at_the_terminal() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    terminal
        .enter("echo 'echo sure?; read answer </dev/tty; echo you said $answer' | cordon run -- sh | cat")
        .expect("sure?");
    until("cordon has the keyboard", || terminal.is_raw());
    terminal.press("yes\r").expect("you said yes");
    terminal.expect_status(0);
}

#[test]
fn a_box_in_a_pipeline_or_the_background_leaves_the_keyboard_alone() {
    let scene = Scene::user();
    let (terminal, sleeper) = (Terminal::open(&scene), Sleeper::new());
    terminal.enter(&format!("cordon run -- {sleeper} &")).expect(Terminal::PROMPT);
    sleeper.until_running();
    terminal.enter("jobs").expect("Running");
    terminal
        .enter("cordon run -- sh -c 'echo ready; exec yes' | (read _; echo asking; read key </dev/tty; echo got $key)");
    terminal.expect("asking");
    terminal.press("q\n").expect("got q");
    terminal.enter("kill %1");
    until("the job has ended", || sleeper.pid().is_none());
}

#[test]
fn no_keystroke_is_pushed_into_the_callers_terminal() {
    for scene in Scene::everyone() {
        let terminal = Terminal::open(&scene);
        scene.write(
            "push.py",
            "import fcntl, termios\nfor key in b'#pushed\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))",
        );
        let shown = terminal.enter(&format!("cordon run -- {PYTHON} push.py; echo status $?")).expect("status 1");
        assert!(shown.contains("PermissionError"), "{shown}");
        terminal.expect_status(0);
    }
}

#[test]
fn lines_typed_ahead_are_kept_for_the_shell_or_said_to_be_lost() {
    let scene = Scene::user();
    let terminal = Terminal::open(&scene);
    for (redirection, outcome) in [("", "the rest was discarded"), ("</dev/null", "42")] {
        let sleeper = Sleeper::new();
        terminal.enter(&format!("cordon run -- {sleeper} {redirection}"));
        sleeper.until_running();
        terminal.press("echo $((6 * 7))\r").expect("7))\r\n");
        kill_process(Pid::from_raw(sleeper.pid().unwrap()).unwrap(), Signal::KILL).unwrap();
        terminal.expect(outcome);
        terminal.expect(Terminal::PROMPT);
    }
}

/// Each sets or reads the clipboard, or has a terminal type or do what its sender chose.
const HOSTILE: &[&[u8]] = &[
    b"\x1b]52;c;ZXZpbA==\x07",
    b"\x1b]052;c;?\x1b\\",
    b"\x1b]5\n2;c;ZXZpbA==\x07",
    b"\x9d52;c;ZXZpbA==\x9c",
    b"\xc2\x9d52;c;ZXZpbA==\xc2\x9c",
    b"\x1bPtmux;\x1b\x1b]52;c;ZXZpbA==\x07\x1b\\",
    b"\x1bP\x1b]52;c;ZXZpbA==\x07\x1b\\",
    b"\x1b]0;title\x1b]52;c;ZXZpbA==\x07",
    b"\x1b]5522;type=read;Lg==\x1b\\",
    b"\x1b]5113;ac=send;id=x\x1b\\",
    b"\x1b]1337;File=name=eA==:eA==\x07",
    b"\x1b]50;?\x07",
    b"\x1b]4;evil;?\x07",
    b"\x1bP@kitty-cmd{\"cmd\":\"send-text\"}\x1b\\",
    b"\x1b_Ga=q,t=f;L2V0Yw==\x1b\\",
    b"\x1bP$qevil\x1b\\",
    b"\x1bP+q6576696c\x1b\\",
    b"\x1bP1;1|17/6576696c\x1b\\",
    b"\x1bP1000p\x1b\\",
    b"\x1b[21t\x1b[020t\x1b[65557t\x1b[2\x051t",
    b"\x1b[0;59;101;13p\x1b[5i\x1b[?2l\x1b%@\x1bZ\x05\x18",
];
const HARMLESS: &str = "\x1b[1;38:2::1:2:3mr\u{e9}d \u{41d}\x1b[m\x1b[?1049h\x1b[2 q\x1b(0\x1b]0;title\x07\
    \x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\\x1bPq#0~\x1b\\";
const QUESTIONS: &str = "\x1b[6n\x1b[c\x1b[>c\x1b]11;?\x07\x1b]4;1;?\x07\x1b[?2026$p\x1b[18t";

#[test]
fn the_clipboard_and_the_keyboard_are_out_of_reach_live_and_in_replay() {
    let scene = Scene::user();
    let all = [b"<<", &HOSTILE.join(&b'.')[..], HARMLESS.as_bytes(), QUESTIONS.as_bytes(), b">>"].concat();
    scene.write("all", &all);
    scene.write("dribble.py", "import os\nfor byte in open('all', 'rb').read(): os.write(1, bytes([byte]))");
    let (terminal, harmless) = (Terminal::open(&scene), ".".repeat(HOSTILE.len() - 1) + HARMLESS);
    let shown = |command: &str| {
        terminal.enter(command).expect("<<");
        let shown = terminal.expect(">>");
        (shown, terminal.expect(Terminal::PROMPT))
    };
    for options in ["", "--guard", "--box b --record"] {
        let (shown, said) = shown(&format!("cordon run {options} -- {PYTHON} dribble.py"));
        assert_eq!(shown, harmless.clone() + QUESTIONS);
        assert!(said.contains("tried to use your clipboard"), "{said}");
    }
    for options in ["", "--realtime"] {
        assert_eq!(shown(&format!("cordon replay b {options}")).0, harmless);
    }
    let cast = scene.cordon(["replay", "b", "--asciicast", "-"]).run().stdout;
    let events = cast.lines().skip(1).map(|line| serde_json::from_str::<(f64, String, String)>(line).unwrap());
    assert!(String::from_iter(events.map(|event| event.2)).starts_with(&format!("<<{harmless}>>")));
    assert_eq!(scene.cordon(["replay", "b"]).run().bytes, all);

    let split = r"printf '<<\033]5'; printf '2;c;eA==\a\302' >&2; printf '\a>>'";
    assert!(scene.sh_with("c", &["--record"], split).run().bytes.starts_with(b"<<\x1b]5"));
    assert_eq!(shown("cordon replay c").0, "2;c;eA==\x07");
}
