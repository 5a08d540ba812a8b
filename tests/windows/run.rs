//! Running Windows programs: plain, recorded and guarded.

use cordon_testkit::Scene;

use crate::Wine;

#[test]
fn what_wine_does_by_itself_is_no_change() {
    let wine = Wine::user();
    for option in [None, Some("--root"), Some("--display")] {
        let done = wine.cordon(["run"]).args(option).args(["wine", "cmd", "/c", "exit 3"]).status(3).run();
        assert!(!done.stderr.contains("change"), "{option:?}: {}", done.stderr);
    }
    assert_eq!(wine.cordon(["ls", "--json"]).json()["boxes"], cordon_testkit::json!([]));
}

#[test]
fn only_a_windows_program_is_given_to_wine() {
    let scene = Scene::user();
    scene.write("real.EXE", "MZ");
    scene.host_sh("cp /bin/echo linux.exe").run();
    let run = |program| scene.cordon(["run", "--", program, "hello"]).env("PATH", "/nowhere");
    run("./linux.exe").run().shows("hello");
    run("./real.EXE").status(126).run().says("apt install wine");
    run("real.EXE").status(127).run();
    scene
        .cordon(["doctor"])
        .env("PATH", "/nowhere")
        .any_status()
        .run()
        .shows("apt install wine")
        .shows("apt install xvfb");
}

#[test]
fn a_wineserver_that_is_slow_to_save_is_waited_for() {
    let scene = Scene::user();
    scene.write("wineserver", "#!/bin/sh\ntrap 'sleep 3; echo >saved; exit' TERM\necho\nwhile :; do sleep 1; done\n");
    scene.sh("b", "chmod +x wineserver; { ./wineserver & } | head -1").run();
    assert_eq!(scene.changes("b")["saved"], "added");
}

#[test]
fn a_recorded_program_replays_and_a_guarded_one_is_told_what_is_unchecked() {
    let wine = Wine::user();
    wine.build("peek");
    let run = |name, option: Option<&str>| wine.cordon(["run", "--box", name]).args(option).arg("./peek.exe").run();
    run("plain", None).shows("read its child");
    let recorded = run("recorded", Some("--record"));
    recorded.shows("was refused").says("ptrace cannot be recorded");
    assert_eq!(wine.cordon(["replay", "recorded"]).run().stdout, recorded.stdout);
    run("guarded", Some("--guard")).shows("was refused").says("Windows program");
}

#[test]
fn the_commands_of_the_docs_run() {
    let scene = Wine::user();
    scene.build("setup");
    let followed = scene.fit(scene.follow(include_str!("../../docs/windows.md"))).run();
    followed.shows("4 added, 1 risky");
    let query = r"wine reg query 'HKCU\Software\Microsoft\Windows\CurrentVersion\Run'";
    assert!(scene.on_host(query).contains(r"C:\example.exe"));
}
