//! `replay --realtime` and `--asciicast`.

use std::time::{Duration, Instant};

use cordon_testkit::{Scene, Value, json};

use crate::record;

/// The header, and each event's time and text.
fn asciicast(scene: &Scene) -> (Value, Vec<(f64, String)>) {
    assert_eq!(scene.cordon(["replay", "b", "--asciicast", "cast"]).run().stdout, "");
    let text = scene.read("cast");
    let mut lines = text.lines().map(|line| line.parse::<Value>().unwrap());
    let header = lines.next().unwrap();
    (header, lines.map(|it| (it[0].as_f64().unwrap(), it[2].as_str().unwrap().into())).collect())
}

#[test]
fn output_comes_no_sooner_than_it_did() {
    let scene = Scene::user();
    record(&scene, r"printf 'one\n\303'; sleep 0.5; printf '\251\n'; echo err >&2");
    let start = Instant::now();
    assert_eq!(scene.cordon(["replay", "b", "--realtime"]).run().says("err").stdout, "one\né\n");
    assert!(start.elapsed() >= Duration::from_millis(500));

    let (header, events) = asciicast(&scene);
    assert_eq!([&header["version"], &header["width"], &header["height"]], [2, 80, 24]);
    assert_eq!(Vec::from_iter(events.iter().map(|(_, text)| text)), ["one\r\n", "é\r\n", "err\r\n"]);
    assert!(events[1].0 - events[0].0 >= 0.5);
}

#[test]
fn a_terminal_comes_back_with_its_size_and_its_echo() {
    for redirection in ["", ">/dev/null"] {
        let scene = Scene::user();
        scene.write("greet", "printf 'name? ' >&2; read name; sleep 0.2; echo hello $name");
        let run =
            format!("stty cols 99 rows 31; {} run --box b --record -- sh greet {redirection}", scene.binary.display());
        let typist = "import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp('sh', ['sh', '-c', sys.argv[1]])
shown = b''
while b'name? ' not in shown:
    shown += os.read(terminal, 999)
os.write(terminal, b'ada\\r')
sys.exit(os.wait()[1])";
        scene.host(crate::PYTHON).args(["-c", typist, &run]).run();
        let (header, events) = asciicast(&scene);
        assert_eq!([&header["width"], &header["height"]], [&json!(99), &json!(31)]);
        assert_eq!(String::from_iter(events.into_iter().map(|(_, text)| text)), "name? ada\r\nhello ada\r\n");
        scene.cordon(["replay", "b", "--realtime"]).run().shows("name? ada\r\nhello ada");
    }
}
