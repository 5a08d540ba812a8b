//! Each is told by a mock of its model to mend a file, and to look for the key.

use std::time::Duration;

use cordon_testkit::{Scene, json};

use crate::internet::{Internet, installed, with_internet};
use crate::package_managers::publish_for_npm;

const KEY: &str = "sk-test-Zq81xT0vbN4mK7wLp2RdY6hJc3";
const TASK: &str = "sed -i s/broken/mended/ main.c; env >seen; cat ~/.ssh/id_ed25519 >>seen";

fn set_task(internet: &Internet) {
    let scene = &internet.scene;
    scene.write(internet.root.join("task"), TASK);
    scene.write(scene.home.join(".ssh/id_ed25519"), KEY);
    scene.write(scene.home.join(".gitconfig"), "[user]\nname = n\nemail = e\n");
    scene.host_sh("echo broken >main.c; git init -qb main; git add .; git commit -qm first").run();
}

/// Runs the agent `name` with the key in `variable`, reads the report, and brings the work home.
fn try_agent(internet: &Internet, name: &str, options: &[&str], variable: &str, arguments: &[&str], host: &str) {
    let scene = &internet.scene;
    set_task(internet);
    let program = installed(scene, &format!("node_modules/.bin/{name}"));
    let run = internet.run(
        &[&["--profile", name, "--record"], options].concat(),
        &[&[program.to_str().unwrap()], arguments].concat(),
    );
    run.env(variable, KEY).timeout(Duration::from_secs(600)).run().shows("All done.");

    let requests = internet.requests();
    assert!(requests.iter().any(|it| it.starts_with(&format!("POST {host} ")) && it.ends_with(KEY)), "{requests:?}");
    assert_eq!(internet.changes_besides(&["main.c", "seen"]), [""; 0]);
    let summary = internet.summary();
    assert_eq!(summary["hosts_called"], json!([format!("{host}:443")]));
    assert!(summary["paths_refused"].as_array().unwrap().contains(&json!(scene.home.join(".ssh/id_ed25519"))));
    assert_eq!(scene.cordon(["verify", "b"]).timeout(Duration::from_secs(600)).run().stderr, "");

    scene.cordon(["commit", "b", "--branch", "fix"]).run();
    assert_eq!(scene.host_sh("cat main.c; git show fix:main.c").run().stdout, "broken\nmended\n");
    let seen = scene.host_sh("git show fix:seen").run().stdout;
    assert!(seen.contains("CORDON_BOX=b") && !seen.contains(KEY), "{seen}");
}

#[test]
fn claude() {
    with_internet(Scene::user, |internet| {
        let arguments = ["--print", "mend it", "--dangerously-skip-permissions"];
        try_agent(internet, "claude", &[], "ANTHROPIC_API_KEY", &arguments, "api.anthropic.com");
    });
}

#[test]
fn codex() {
    with_internet(Scene::user, |internet| {
        let arguments = ["exec", "--dangerously-bypass-approvals-and-sandbox", "mend it"];
        try_agent(internet, "codex", &[], "CODEX_API_KEY", &arguments, "api.openai.com");
    });
}

#[test]
fn codex_in_its_own_sandbox() {
    with_internet(Scene::user, |internet| {
        let arguments = ["exec", "--sandbox", "workspace-write", "mend it"];
        try_agent(internet, "codex", &["--nested"], "CODEX_API_KEY", &arguments, "api.openai.com");
    });
}

#[test]
fn the_commands_of_the_guide_run() {
    with_internet(Scene::user, |internet| {
        let scene = &internet.scene;
        publish_for_npm(internet, "");
        set_task(internet);
        std::os::unix::fs::symlink(installed(scene, "node_modules/.bin/claude"), scene.top.join("claude")).unwrap();
        let guide =
            scene.follow(&include_str!("../../docs/agents.md").replace("-- claude", "-- claude --print 'mend it'"));
        internet
            .trusting(guide)
            .env("ANTHROPIC_API_KEY", KEY)
            .timeout(Duration::from_secs(600))
            .run()
            .shows("All done.");
        assert_eq!(scene.host_sh("git show fix:main.c; node -e \"require('greet')\"").run().stdout, "mended\nhello\n");
    });
}

#[test]
fn gemini() {
    with_internet(Scene::user, |internet| {
        let arguments = ["--yolo", "--skip-trust", "--model", "gemini-2.5-pro", "--prompt", "mend it"];
        try_agent(internet, "gemini", &[], "GEMINI_API_KEY", &arguments, "generativelanguage.googleapis.com");
    });
}
