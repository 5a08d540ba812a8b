//! Runs the commands of docs/walkthrough.md as they are written, and looks for the output that it shows.

use cordon_testkit::Scene;

const GUIDE: &str = include_str!("../../docs/walkthrough.md");
const SEPARATOR: &str = "=== next command ===";

/// Each command, with the lines shown beneath it.
fn steps() -> Vec<(&'static str, Vec<&'static str>)> {
    let blocks = GUIDE.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut steps: Vec<(_, Vec<_>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().expect("a command comes first").1.extend((line.trim() != "…").then_some(line)),
        }
    }
    steps
}

/// A line without what differs from run to run: numbers, and the lines and spaces that place it.
fn gist(line: &str) -> String {
    let words = line.split_whitespace().filter(|word| !["│", "├─", "└─"].contains(word));
    Vec::from_iter(words).join(" ").replace(|it: char| it.is_ascii_digit(), "")
}

#[test]
fn the_intrusion_is_explained_from_the_recording_alone() {
    let (scene, steps) = (Scene::user(), steps());
    // The sources may be closed to the scene's user.
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    assert!(std::process::Command::new("cp").args(["-r", examples]).arg(&scene.work).status().unwrap().success());
    let owner = format!("{}:{}", scene.uid, scene.gid);
    assert!(std::process::Command::new("chown").args(["-R", &owner]).arg(&scene.work).status().unwrap().success());

    let script = String::from_iter(steps.iter().map(|(command, _)| format!("{command}\necho; echo '{SEPARATOR}'\n")));
    let path = format!("PATH={}:$PATH; exec 2>&1\n", scene.top.display());
    let output = scene.host_sh(&(path + &script)).any_status().run().stdout;
    let output = output.replace(&format!("{}/examples/intrusion/", scene.work.display()), "");
    assert_eq!(output.matches(SEPARATOR).count(), steps.len(), "{output}");
    for ((command, shown), printed) in steps.iter().zip(output.split(SEPARATOR)) {
        let mut lines = printed.lines().map(gist);
        for line in shown {
            assert!(lines.any(|it| it == gist(line)), "`{command}` did not print, in its place:\n{line}\n\n{printed}");
        }
    }
    assert!(!scene.read("examples/intrusion/startup.conf").contains("intruder"));
    assert!(scene.read("examples/intrusion/report.html").contains("a program was replaced"));
}
