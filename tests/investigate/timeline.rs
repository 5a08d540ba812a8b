//! `timeline`, and the index behind it.

use std::fs;

use cordon_testkit::{OWN_ERROR, Scene, USAGE, Value, json};

use crate::{entries, exec_with, local, record};

const SCRIPT: &str = "echo text >a; sh -c 'mv a b; chmod 600 b'; (rm b; exit 3) || true; sh -c 'kill -TERM $$' || true";

fn kinds(entries: &[Value]) -> Vec<&str> {
    entries.iter().map(|entry| entry["kind"].as_str().unwrap()).collect()
}

#[test]
fn the_tree_puts_each_deed_beneath_its_process() {
    let scene = Scene::user();
    scene.write("script", SCRIPT);
    scene.cordon(["run", "--box", "b", "--record", "--", "/bin/sh", "script"]).run();
    let shown = local(&scene, &scene.cordon(["timeline", "b"]).run().stdout);
    // Without the two columns of numbers, the ids, or the name of whichever shell this is.
    let plain = shown.lines().skip(1).map(|line| {
        let words = line[16..].split(' ').filter(|word| !word.starts_with('[') && !word.starts_with("(/"));
        Vec::from_iter(words).join(" ").trim_end().to_owned() + "\n"
    });
    let expected = "\
/bin/sh script
├─ created a (5 bytes)
├─ sh -c 'mv a b; chmod 600 b'
│  ├─ mv a b
│  │  └─ renamed a to b
│  └─ chmod 600 b
│     └─ set the mode of b to 600
├─ a fork of /bin/sh script
│  ├─ rm b
│  │  └─ deleted b
│  └─ exited with status 3
└─ sh -c 'kill -TERM $$'
   ├─ got SIGTERM from
   └─ was killed by SIGTERM
";
    assert_eq!(String::from_iter(plain), expected, "{shown}");
}

#[test]
fn filters_narrow_it() {
    let scene = Scene::user();
    record(&scene, &format!("{SCRIPT}; sleep 0.01; mkdir late"));
    let all = entries(&scene, &[]);
    assert!(all.is_sorted_by_key(|entry| entry["event"].as_u64()));
    assert_eq!(kinds(&entries(&scene, &["--path", "b"])), ["rename", "chmod", "delete"]);
    assert_eq!(kinds(&entries(&scene, &["--path", ".", "--kind", "write,delete"])), ["write", "delete", "write"]);

    let pid = exec_with(&scene, "mv a b; chmod 600 b")["pid"].to_string();
    assert_eq!(kinds(&entries(&scene, &["--pid", &pid])), ["exec", "exit"]);
    assert_eq!(kinds(&entries(&scene, &["--pid", &pid, "--children", "--kind", "rename,delete"])), ["rename"]);

    let middle = (exec_with(&scene, "sleep")["time"].as_f64().unwrap() + 0.005).to_string();
    assert_eq!(entries(&scene, &["--since", &middle, "--kind", "exec"])[0]["argv"], json!(["mkdir", "late"]));
    assert_eq!([entries(&scene, &["--until", &middle]), entries(&scene, &["--since", &middle])].concat(), all);

    scene.cordon(["timeline", "b", "--kind", "delete"]).run().shows("rm b").shows("a fork of");
    scene.cordon(["timeline", "b", "--kind", "alarm"]).run().says("nothing in the recording matches");
    scene.cordon(["timeline", "b", "--pid", "9999"]).status(OWN_ERROR).run().says("no process 9999");
    scene.cordon(["timeline", "b", "--since", "noon"]).status(USAGE).run().says("200ms");
}

#[test]
fn paths_have_the_links_in_their_folders_resolved() {
    let scene = Scene::user();
    scene.host_sh("mkdir -p real/sub; ln -s real/sub one; ln -s one two; touch real/sub/old real/up").run();
    // In a loop, so that the agent gets to make the calls.
    let program = "import os
for n in range(9): os.mkdir(f'warm{n}'); os.close(os.open(f'warm{n}/f', os.O_CREAT)); os.unlink(f'warm{n}/f')
os.close(os.open('two/new', os.O_CREAT)); os.unlink('two/old'); os.unlink('two/../up')
os.mkdir('made', dir_fd=os.open('one', os.O_DIRECTORY))";
    crate::record_python(&scene, program);
    let paths = entries(&scene, &["--path", "real"]).into_iter().map(|it| local(&scene, it["path"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(paths), ["real/sub/new", "real/sub/old", "real/up", "real/sub/made"]);
}

#[test]
fn a_script_goes_by_its_own_name() {
    let scene = Scene::user();
    record(
        &scene,
        "echo '#!/bin/sh -e' >dropped; chmod +x dropped; ./dropped; rm dropped; /bin/cat /bin/cat >/dev/null",
    );
    let life = entries(&scene, &["--path", "dropped"]);
    assert_eq!(kinds(&life), ["write", "chmod", "exec", "delete"]);
    assert_eq!(life[2]["interpreter"], json!(fs::canonicalize("/bin/sh").unwrap()));
    assert_eq!(exec_with(&scene, "/bin/cat")["interpreter"], json!(null));
}

#[test]
fn a_unix_socket_is_a_file_that_the_run_made() {
    let scene = Scene::user();
    crate::record_python(&scene, "import os, socket; socket.socket(socket.AF_UNIX).bind('door'); os.unlink('door')");
    assert_eq!(kinds(&entries(&scene, &["--path", "door"])), ["write", "delete"]);
    assert_eq!(scene.cordon(["files", "b", "--to", "out"]).run().stderr, "cordon: wrote 0 files to out\n");
}

#[test]
fn names_stay_text() {
    let scene = Scene::user();
    record(&scene, r#"n=$(printf 'a\033[2J\n\377"\\'); echo x >"$n"; cp "$n" copy"#);
    for command in [&["timeline", "b"][..], &["why", "b", "copy"], &["why", "b", "copy", "--dot"]] {
        let shown = scene.cordon(command).run().stdout;
        assert!(shown.contains("x1b[2J") && !shown.contains('\x1b'), "{shown}");
    }
    assert!(entries(&scene, &["--kind", "write"])[0]["path_base64"].is_string());
}

#[test]
fn a_terminal_gets_a_pager() {
    let scene = Scene::user();
    record(&scene, "true");
    let command = format!("{} timeline b", scene.binary.display());
    let on_terminal = |pager| scene.host("script").args(["-qec", &command, "/dev/null"]).env("PAGER", pager).run();
    on_terminal("sed s/^/paged:/").shows("paged:");
    assert!(!on_terminal("").shows("sh -ec true").stdout.contains("paged:"));
    assert!(!scene.cordon(["timeline", "b"]).env("PAGER", "sed s/^/paged:/").run().stdout.contains("paged:"));
}

#[test]
fn the_index_is_made_again_when_it_is_lost_and_goes_with_its_recording() {
    let scene = Scene::user();
    record(&scene, SCRIPT);
    let (first, index) = (entries(&scene, &[]), scene.state.join("recordings/b.1.index"));
    let whole = fs::read(&index).unwrap();
    let mut garbled = whole.clone();
    garbled[whole.len() / 2] ^= 1;
    for damaged in [&garbled, &whole[..9]] {
        fs::write(&index, damaged).unwrap();
        assert_eq!(entries(&scene, &[]), first);
        assert_eq!(fs::read(&index).unwrap(), whole);
    }
    scene.cordon(["rm", "b.1"]).run();
    assert!(!index.exists());
}
