//! With no desktop: pictures of a box, and of a recording.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use cordon_testkit::{OWN_ERROR, Scene, USAGE, Value};

use crate::{BLACK, BLUE, Picture, RED, SMALL, square};

#[test]
fn each_box_has_a_screen_that_outlasts_its_commands() {
    for scene in Scene::everyone() {
        scene.sh_with("a", &["--display", "-d"], &square("red")).run();
        scene.cordon(["create", "b", SMALL]).run();
        scene.cordon(["start", "b"]).run();
        scene.sh("b", &format!("{} >/dev/null 2>&1 &", square("blue"))).run();
        scene.sh("b", "until xwininfo -name xlogo; do sleep 0.1; done").run();
        assert_eq!(Picture::with_square(&scene, "a", RED).size, (1280, 800));
        assert_eq!(Picture::with_square(&scene, "b", BLUE).size, (320, 200));

        scene.cordon(["suspend", "a"]).run();
        scene.cordon(["screenshot", "a", "-o", "a.png"]).run();
        assert_eq!(Picture::new(&std::fs::read(scene.path("a.png")).unwrap()).square(), RED);
        scene.cordon(["stop", "a"]).run();
        scene.cordon(["diff", "a"]).run().shows("no changes");
    }
}

#[test]
fn a_recording_shows_the_screen_as_it_was_at_each_event() {
    let scene = Scene::user();
    let [red, blue] = ["red", "blue"].map(square);
    let script = format!("/bin/echo mark; {red} & read line; /bin/echo mark; {blue} & read line; /bin/echo mark");
    let mut command = scene.sh_with("b", &[SMALL, "--record"], &script).into_command();
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut marks = BufReader::new(run.stdout.take().unwrap()).lines();
    let seen = [RED, BLUE].map(|colour| {
        marks.next().unwrap().unwrap();
        let picture = Picture::with_square(&scene, "b", colour);
        writeln!(run.stdin.as_ref().unwrap()).unwrap();
        picture
    });
    assert!(run.wait().unwrap().success());
    scene.cordon(["rm", "b"]).run();

    let timeline = scene.cordon(["timeline", "b.1", "--json"]).run().stdout;
    let entries = timeline.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let marks = entries.filter(|it| it["kind"] == "exec" && it["argv"][0] == "/bin/echo");
    let replayed = Vec::from_iter(marks.map(|it| Picture::of(&scene, &["b.1", "--at", &it["event"].to_string()])));
    assert!(replayed[0].pixels.iter().all(|pixel| *pixel == BLACK));
    assert!(replayed[1..] == seen);
    scene.cordon(["screenshot", "b.1", "--at", "1", "-o", "x"]).status(OWN_ERROR).run().says("no screen at event 1");
}

#[test]
fn what_cannot_be_shown_is_refused_with_a_remedy() {
    let scene = Scene::user();
    let refused = |name| scene.cordon(["screenshot", name, "-o", "x.png"]).status(OWN_ERROR).run();
    scene.cordon(["create", "plain"]).run();
    refused("plain").says("--display");
    scene.cordon(["create", "b", "--display"]).run();
    refused("b").says("--at EVENT");
    scene.cordon(["start", "b"]).run();
    refused("b").says("first command");
    for harm in ["yes | head -c 999 >$0", "mkfifo $0", "ln -s /etc/passwd $0"] {
        scene.sh("b", &format!("rm $0; {harm}")).arg("/run/cordon/display/Xvfb_screen0").run();
        refused("b");
    }
    assert!(!scene.path("x.png").exists());

    scene.cordon(["run", "--display-size=0x9", "--", "true"]).status(USAGE).run();
    scene.cordon(["run", "--display", "--", "/bin/true"]).env("PATH", "/nowhere").status(OWN_ERROR).run().says("xvfb");
    scene.cordon(["run", "--display", "--", "true"]).env("DISPLAY", "nonsense").run().says("cordon screenshot");
    scene.write("broken/Xvfb", "#!/bin/sh\necho no fonts >&2");
    scene.host_sh("chmod +x broken/Xvfb").run();
    for options in [&["run", "--display"][..], &["run", "--display", "--guard"]] {
        scene.cordon(options).arg("nonesuch").status(127).run();
        let run = scene.cordon(options).arg("/bin/echo").env("PATH", scene.path("broken"));
        assert_eq!(run.status(OWN_ERROR).run().says("no fonts").stdout, "");
    }
}
