//! The commands of the docs, run in a scene that has the programs which they speak of.

use cordon_testkit::{Scene, free_port};

use crate::{bring, project};

/// These need more, and are followed by the tests of their subjects.
const ELSEWHERE: [&str; 3] = ["agents.md", "walkthrough.md", "windows.md"];

fn furnished() -> Scene {
    let scene = Scene::user();
    scene.write("install.sh", "mkdir ~/.tool; echo installed >~/.tool/notes");
    scene.write("server.c", r#"int main() { return write(1, "served\n", 7) != 7; }"#);
    bring(&scene, "tests/debug/programs/orchard.c", "orchard.c");
    scene.host_sh("gcc -w server.c -o server; gcc -g -w orchard.c -o orchard").run();
    scene
}

#[test]
fn the_commands_of_each_page_run() {
    let pages = project("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([project("README.md")]);
    let pages =
        pages.filter(|page| page.extension().unwrap() == "md" && !ELSEWHERE.iter().any(|it| page.ends_with(it)));
    for page in pages {
        let (scene, text) = (furnished(), std::fs::read_to_string(&page).unwrap());
        println!("{page:?}");
        if text.contains("-- claude") {
            // The tier `agents` has the real one.
            scene.write(scene.top.join("claude"), "#!/bin/sh\necho mended >server.c");
            let identity = "git config user.name n; git config user.email e";
            scene
                .host_sh(&format!(
                    "chmod +x {}/claude; git init -q; {identity}; git add .; git commit -qm first",
                    scene.top.display()
                ))
                .run();
        }
        if text.contains(" --machine") {
            // The default guest is then in this user's cache.
            scene.machine("first").run();
        }
        // A reader is slower than the X server's start, and picks an event from after it.
        let start = r#"cordon timeline try --json | sed -n 's/.*"argv":\["xcalc"\].*"event":\([0-9]*\).*/\1/p'"#;
        let text = text.replace("-- xcalc", &format!("-- xcalc; until {start} | grep .; do sleep 0.1; done"));
        scene.follow(&text.replace("8080", &free_port().to_string()).replace("5956", &format!("$({start})"))).run();
    }
}
