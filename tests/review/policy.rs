//! `--policy FILE`.

use cordon_testkit::{ALARM, OWN_ERROR, Scene};

const POLICY: &str =
    "# A comment\nroot = true\nnice = 7\nmemory = \"1.5 GiB\"\nhide = [\n  \"~/private\",\n  \"secret\",\n]\n";
const PROBE: &str = "id -u; nice; cat ~/private/f conf/secret/f";

fn scene() -> Scene {
    let scene = Scene::user();
    scene.write(scene.home.join("private/f"), "private\n");
    scene.write("conf/secret/f", "secret\n");
    scene
}

#[test]
fn a_policy_is_obeyed_however_it_was_saved() {
    let scene = scene();
    let windows = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [POLICY.into(), windows.into_bytes(), utf16] {
        scene.write("conf/p.toml", bytes);
        assert_eq!(scene.sh_with("b", &["--rm", "--policy", "conf/p.toml"], PROBE).status(1).run().stdout, "0\n7\n");
    }
}

#[test]
fn flags_win_and_the_box_remembers() {
    let scene = scene();
    scene.write("conf/p.toml", POLICY);
    scene.cordon(["create", "b", "--nice", "9", "--policy", "conf/p.toml", "--expose", "conf/secret"]).run();
    scene.host_sh("rm conf/p.toml").run();
    assert_eq!(scene.sh("b", PROBE).status(1).run().stdout, "0\n9\nsecret\n");
}

#[test]
fn a_mistake_gets_file_line_and_suggestion_and_nothing_runs() {
    let mistakes = [
        ("memroy = \"1G\"", 3, "did you mean `memory`?"),
        ("ports = [\"8080:80\"]", 3, "did you mean `publish`?"),
        ("colour = 1", 3, "the keys here are"),
        ("memory = \"lots\"", 3, "as in 128M"),
        ("memory = 128M", 3, "in quotes"),
        ("memory = [\"1G\"]", 3, "one text"),
        ("net = \"yes\"", 3, "true or false"),
        ("nice = 40", 3, "-20..=19"),
        ("root = false", 3, "duplicate key"),
        ("allow = [\n\"a.example\",\n\"http://b.example\"]", 5, "as in example.org:443"),
        ("hide = \"~ada/x\"", 3, "in full"),
        ("[guard]\nforbid_program = []", 4, "did you mean `forbid_programs`?"),
        ("[guard]\nyara = [1]", 4, "texts in quotes"),
        ("[guard]\nmemory = \"1G\"", 4, "move it above"),
    ];
    let scene = Scene::user();
    for (text, line, suggestion) in mistakes {
        scene.write("p.toml", format!("root = true\r\n\r\n{text}\n"));
        let refused = scene.sh_with("b", &["--policy", "p.toml"], "echo ran").status(OWN_ERROR).run();
        assert_eq!(refused.says(&format!("p.toml:{line}:")).says(suggestion).stdout, "");
    }
    scene.sh_with("b", &["--policy", "none.toml"], "true").status(OWN_ERROR).run().says("none.toml");
}

#[test]
fn a_policy_can_protect_a_run_and_flags_can_refine_that() {
    let scene = Scene::user();
    scene.write("p.toml", "record = true\n[guard]\nmode = \"sync\"\nforbid_output = [\"a secret\"]\n");
    let flags = ["--policy", "p.toml", "--strict", "--epoch", "50ms"];
    let run = scene.sh_with("b", &flags, "echo a secret").status(ALARM).run();
    assert_eq!(run.says("recording b.1 is sealed").stdout, "");

    // No box would remember it, so its maker must not believe that one does.
    scene.cordon(["create", "c", "--policy", "p.toml"]).status(OWN_ERROR).run().says("cordon run");
    scene.write("p.toml", "on-alarm = \"restart\"\n");
    scene.sh_with("c", &["--policy", "p.toml"], "true").status(2).run().says("--on-alarm needs --guard");
    scene.cordon(["diff", "c"]).status(OWN_ERROR).run().says("no box");
}
