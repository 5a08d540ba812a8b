//! Changes that would run by themselves are flagged, with the reason.

use std::collections::BTreeMap;

use cordon_testkit::{OWN_ERROR, Scene};

fn risks(scene: &Scene) -> BTreeMap<String, String> {
    let listed = scene.cordon(["diff", "b", "--json"]).json();
    let short = |path: &str| path.replace(scene.home.to_str().unwrap(), "~").replace(scene.work.to_str().unwrap(), ".");
    let risky = listed
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| Some((short(it["path"].as_str()?), it["risk"].as_str()?.into())));
    risky.collect()
}

#[track_caller]
fn assert_risks(scene: &Scene, expected: &[(&str, &str)]) {
    let mut found = risks(scene);
    for (path, reason) in expected {
        let risk = found.remove(*path);
        assert!(risk.as_ref().is_some_and(|risk| risk.contains(reason)), "{path}: {risk:?}");
    }
    assert_eq!(found, BTreeMap::new());
}

/// Only reviewed: this box is never committed.
#[test]
fn each_place_is_flagged_with_its_reason() {
    let places = [
        ("~/.bashrc", "shell start-up"),
        ("~/.config/fish/conf.d/x.fish", "shell start-up"),
        ("/etc/profile.d/cordon-test.sh", "shell start-up"),
        ("/etc/cron.d/cordon-test", "cron"),
        ("~/.config/systemd/user/x.service", "systemd"),
        ("/etc/systemd/system/cordon-test.service", "systemd"),
        ("~/.config/autostart/x.desktop", "autostart"),
        ("~/.ssh/authorized_keys", "SSH"),
        ("/etc/sudoers.d/cordon-test", "sudoers"),
        ("/etc/ld.so.preload", "loader"),
        ("~/.gitconfig", "git config"),
        ("./repo/.git/hooks/pre-commit", "git hook"),
        ("./decoy.git/refs/repo/.git/hooks/pre-push", "git hook"),
        ("./repo/.git/modules/m/hooks/post-merge", "git hook"),
    ];
    let scene = Scene::user();
    let paths = places.map(|(path, _)| path).join(" ");
    scene
        .sh_with(
            "b",
            &["--root"],
            &format!("for f in {paths} notes/.bashrc; do mkdir -p $(dirname $f); echo >>$f; done"),
        )
        .run();
    assert_risks(&scene, &places);
    scene.cordon(["diff", "b"]).run().shows("! risk: cron job");
}

#[test]
fn privileges_are_flagged() {
    for scene in Scene::everyone() {
        let script =
            "cp /bin/true u; cp u g; cp u c; chmod u+s u; chmod g+s g; setcap cap_net_raw+ep c; mkdir -m 2775 d";
        scene.sh_with("b", &["--root"], script).run();
        assert_risks(&scene, &[("./u", "setuid"), ("./g", "setgid"), ("./c", "capabilities")]);
    }
}

#[test]
fn a_program_that_shadows_another_is_flagged() {
    let scene = Scene::user();
    scene
        .sh("b", "mkdir -p ~/.local/bin; cd ~/.local/bin; touch ls cat novel; chmod +x ls novel; ln -s novel sed")
        .run();
    assert_risks(&scene, &[("~/.local/bin/ls", "shadows /usr/bin/ls"), ("~/.local/bin/sed", "shadows")]);
}

#[test]
fn links_hide_no_risk() {
    let scene = Scene::user();
    scene.host_sh("mkdir dotfiles; touch dotfiles/zshrc; ln -s $PWD/dotfiles/zshrc ~/.zshrc").run();
    scene.sh("b", "echo x >>~/.zshrc; mkdir -p c/autostart; touch c/autostart/x; ln -s $PWD/c ~/.config").run();
    assert_risks(&scene, &[("./dotfiles/zshrc", "shell start-up"), ("~/.config", "link")]);
}

#[test]
fn ordinary_work_with_git_is_no_risk_but_its_config_is() {
    let scene = Scene::user();
    let work = "git init -q a; git -C a -c user.name=n -c user.email=e commit -q --allow-empty -m m; git clone -q a b";
    scene.sh("b", &format!("{work}; git -C b branch hooks/config")).run();
    assert_risks(&scene, &[]);
    scene.sh("b", "git -C b config core.fsmonitor ./run-me").run();
    assert_risks(&scene, &[("./b/.git/config", "git config")]);
    scene.cordon(["commit", "b"]).status(OWN_ERROR).run().says("git config");
    assert!(!scene.path("a").exists());
    scene.cordon(["commit", "b", "a"]).run();
    scene.host_sh("git -C a fsck").run();
}
