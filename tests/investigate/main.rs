//! Questions put to a recording.

mod causes;
mod files;
mod hostile;
mod report;
mod summary;
mod terminal;
mod timeline;
mod traffic;
mod walkthrough;

use cordon_testkit::{Output, Scene, Value};

/// Debian's, since the one on `PATH` may live where an ordinary user cannot go.
const PYTHON: &str = "/usr/bin/python3";

/// Records a script, and removes its box.
fn record(scene: &Scene, script: &str) -> Output {
    scene.sh_with("b", &["--record", "--rm"], script).run()
}

fn record_python(scene: &Scene, program: &str) -> Output {
    scene.write("main.py", program);
    scene.cordon(["run", "--box", "b", "--record", "--rm", "--", PYTHON, "-I", "main.py"]).run()
}

fn entries(scene: &Scene, filter: &[&str]) -> Vec<Value> {
    let listed = scene.cordon(["timeline", "b", "--json"]).args(filter).run();
    listed.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// The first exec whose arguments include this word.
#[track_caller]
fn exec_with(scene: &Scene, word: &str) -> Value {
    let has_word = |entry: &Value| entry["argv"].as_array().unwrap().iter().any(|it| it == word);
    entries(scene, &["--kind", "exec"]).into_iter().find(has_word).expect("such an exec")
}

/// A text with the working directory taken out of its paths.
fn local(scene: &Scene, text: &str) -> String {
    text.replace(&format!("{}/", scene.work.display()), "")
}
