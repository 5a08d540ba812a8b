//! Snapshots of what scripts depend on. A line may be added to one; a line that goes or changes breaks a promise, unless
//! it is only wording. `INSTA_UPDATE=always` writes them anew.

use std::collections::BTreeSet;

use cordon_testkit::{ALARM, Scene, Value};

#[test]
fn help() {
    let scene = Scene::user();
    let mut all = scene.cordon(["--help"]).run().stdout;
    let listed = all.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for name in Vec::from_iter(names.filter(|name| *name != "help").map(String::from)) {
        all += &format!("\n==== {name}\n{}", scene.cordon([&name, "-h"]).run().stdout);
    }
    insta::assert_snapshot!(String::from_iter(all.lines().map(|line| format!("{}\n", line.trim_end()))));
}

/// The path and type of each leaf. Nulls are left out, since a stack's depend on the debug information that is installed.
fn leaves(path: String, value: &Value, into: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        Value::Bool(_) => drop(into.insert(path + ": boolean")),
        Value::Number(_) => drop(into.insert(path + ": number")),
        Value::String(_) => drop(into.insert(path + ": text")),
        Value::Array(all) => all.iter().for_each(|it| leaves(format!("{path}[]"), it, into)),
        Value::Object(all) => all.iter().for_each(|(key, it)| leaves(format!("{path}.{key}"), it, into)),
    }
}

const OVERFLOW: &str = r#"int main() {
    char *volatile name = malloc(8);
    read(0, name, 4), name[8] = 1, write(1, "hello\n", 6);
    pause();
}"#;

/// It makes the call itself, so that a frame has a line whether or not the C library has debug information.
const LEAK: &str = "int main() { void *leak = main; write(1, &leak, sizeof leak); }";

const ERRANDS: &str = r#"
import os, signal, socket
open("old", "w").write("text"); os.chmod("old", 0o600); os.rename("old", b"new\xff"); os.unlink("heap.c")
open(os.path.expanduser("~/.bashrc"), "w").write("text")
server = socket.create_server(("127.0.0.1", 80)); client = socket.create_connection(("127.0.0.1", 80)); server.accept()
signal.signal(signal.SIGUSR1, lambda *_: None); os.kill(os.getpid(), signal.SIGUSR1)
os.execv("./heap", ["heap"])"#;

#[test]
fn json() {
    let scene = Scene::user();
    scene.write("heap.c", OVERFLOW);
    scene.write("leak.c", LEAK);
    scene.host_sh("for name in heap leak; do gcc -g -w $name.c -o $name; done").run();
    let errands = ["run", "--box", "b", "--guard", "--record", "--", "/usr/bin/python3", "-Bc", ERRANDS];
    scene.cordon(errands).stdin("ada\n").status(ALARM).run();
    scene.cordon(["run", "--box", "v", "--variants", "2", "--", "./leak"]).status(ALARM).run();

    let mut shapes = BTreeSet::new();
    let bashrc = format!("why b {}/.bashrc", scene.home.display());
    for command in ["ls", "diff b", "timeline b", &bashrc, "report b", "report v", "export b run.cordon"] {
        let printed = scene.cordon(command.split(' ')).arg("--json").run().stdout;
        for value in serde_json::Deserializer::from_str(&printed).into_iter() {
            leaves(format!("{} ", command.split(' ').next().unwrap()), &value.unwrap(), &mut shapes);
        }
    }
    insta::assert_snapshot!(Vec::from_iter(shapes).join("\n"));
}
