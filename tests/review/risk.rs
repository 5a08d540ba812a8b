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

/// Has the box append a line to each path, and expects just these flags.
#[track_caller]
fn assert_appending(scene: &Scene, unflagged: &str, flagged: &[(&str, &str)]) {
    let paths = Vec::from_iter(flagged.iter().map(|(path, _)| *path)).join(" ");
    scene.sh("b", &format!("for f in {paths} {unflagged}; do mkdir -p $(dirname $f); echo 'echo x' >>$f; done")).run();
    assert_risks(scene, flagged);
}

#[test]
fn what_tools_look_for_in_a_project_is_flagged() {
    let flagged = [
        ("./.envrc", "enters the folder"),
        ("./api/mise.toml", "enters the folder"),
        ("./.vscode/tasks.json", "editor"),
        ("./x.code-workspace", "editor"),
        ("./.github/workflows/ci.yml", "CI workflow"),
        ("./.gitlab-ci.yml", "CI workflow"),
        ("./.mcp.json", "agent"),
        ("./.claude/settings.local.json", "agent"),
        ("./web/.yarnrc", "package manager"),
        ("./.cargo/config.toml", "package manager"),
        ("./.pre-commit-config.yaml", "git hook"),
        ("./env/lib/python3.12/site-packages/x.pth", "Python"),
        ("./sitecustomize.py", "Python"),
        ("~/.local/lib/python3.11/site-packages/x.pth", "Python"),
        ("~/.config/Code/User/settings.json", "editor"),
    ];
    assert_appending(&Scene::user(), "model.pth .github/CODEOWNERS node_modules/x/.github/workflows/ci.yml", &flagged);
}

#[test]
fn hooks_are_flagged_wherever_git_is_told_to_find_them() {
    let scene = Scene::user();
    let settings = "git init -q a; git init -q b; git init -q c; git -C a config core.hooksPath tools/hooks
        git config --global 'includeIf.gitdir:/work/.path' more.conf; git config -f ~/more.conf core.hooksPath '~/hooks'
        git -C b config include.path ../shared.conf; git config -f b/shared.conf core.hooksPath 'checks'
        ln -s ../../linked c/.git/hooks/pre-push; printf '#!/bin/sh\n. \"$(dirname \"$0\")/../../lib.sh\"\nexec bin/lint' >c/.git/hooks/pre-commit";
    scene.host_sh(settings).run();
    let flagged = [
        ("./a/tools/hooks/pre-commit", "git hook"),
        ("~/hooks/post-merge", "git hook"),
        ("~/more.conf", "git config"),
        ("./b/checks/commit-msg", "git hook"),
        ("./b/shared.conf", "git config"),
        ("./c/linked", "git hook"),
        ("./c/lib.sh", "sources it"),
        ("./c/bin/lint", "runs it"),
    ];
    assert_appending(&scene, "a/tools/build a/checks/commit-msg c/bin/other", &flagged);
}

#[test]
fn what_a_start_up_file_sources_is_flagged() {
    let scene = Scene::user();
    let bashrc = r#"# it's . ~/commented
export TOOL_DIR="$HOME/.tool"
[ -s "$TOOL_DIR/tool.sh" ] && \. "$TOOL_DIR/tool.sh"  # loads it
for file in ~/.{aliases,exports} "${XDG_CONFIG_HOME:-$HOME/.config}"/shell/*.sh; do source "$file"; done
eval "$(~/opt/prompt init)"
load() { . "$HOME/$1"; }
"#;
    scene.write("../home/.bashrc", bashrc);
    scene.write(
        "../home/.tool/tool.sh",
        "here=$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\n. $here/lib/more.sh\n. ~/.bashrc",
    );
    scene.write("../home/.zshenv", "ZDOTDIR=~/zsh");
    let flagged = [
        ("~/.tool/tool.sh", "sources it"),
        ("~/.tool/lib/more.sh", "sources it"),
        ("~/.exports", "sources it"),
        ("~/.config/shell/new.sh", "sources it"),
        ("~/opt/prompt", "runs it"),
        ("~/zsh/.zshrc", "shell start-up"),
    ];
    assert_appending(&scene, "~/commented ~/.tool/data ~/.config/shell/notes ~/notes", &flagged);
}

#[test]
fn links_to_and_from_such_files_are_flagged_even_if_they_dangle() {
    let scene = Scene::user();
    let links = "ln -s $PWD/hop ~/.zshrc; ln -s dotfiles/zshrc hop; ln -s env.sh .envrc; ln -s editor .vscode
        mkdir -p ~/.config/autostart; ln -s $PWD/x.desktop ~/.config/autostart/";
    scene.host_sh(links).run();
    let script = "mkdir dotfiles editor p; touch dotfiles/zshrc env.sh editor/tasks.json editor/notes x.desktop p/run
        ln -s ~/.bashrc notes.txt; ln -s /nowhere .github; ln -s run p/.envrc; ln -s /etc/os-release plain";
    scene.sh("b", script).run();
    let flagged = [
        ("./dotfiles/zshrc", "shell start-up"),
        ("./env.sh", "enters the folder"),
        ("./editor/tasks.json", "editor"),
        ("./x.desktop", "autostart"),
        ("./notes.txt", "a link to"),
        ("./.github", "a link on the way"),
        ("./p/.envrc", "enters the folder"),
        ("./p/run", "enters the folder"),
    ];
    assert_risks(&scene, &flagged);
}

#[test]
fn deleting_the_users_own_files_is_flagged_once_for_each_folder() {
    let scene = Scene::user();
    let folders = "~/Documents/taxes ~/Pictures ~/thesis ~/Music ~/.cache/x ~/src/app/old ~/src/app/.git build";
    scene.host_sh(&format!("for d in {folders}; do mkdir -p $d; (cd $d; seq 10 29 | xargs touch); done")).run();
    scene.sh("b", "rm -r ~/Documents ~/Pictures/* ~/thesis ~/.cache ~/src/app/old build; mv ~/Music ~/Songs").run();
    assert_risks(&scene, &[("~/Documents", "20 of your files"), ("~/Pictures/10", "20 of"), ("~/thesis", "deleted")]);
}

#[test]
fn routine_work_in_a_repository_with_such_files_raises_no_flag() {
    let scene = Scene::user();
    let project = r#"git config --global user.name n; git config --global user.email e; git init -q app; cd app
        mkdir -p .github/workflows; echo a >.github/workflows/ci.yml; echo b >.envrc; git config alias.st status
        echo '{"scripts": {"prepare": "true"}}' >package.json; git add .; git commit -qm m"#;
    scene.host_sh(project).run();
    let work = r#"git clone -q app copy; cd app; git worktree add -q --track -b topic ../topic HEAD; git remote add o ../copy
        echo '{"scripts": {"prepare": "true", "test": "x"}}' >package.json; git commit -qam m
        /usr/bin/python3 -m venv --without-pip .venv; (cd .venv/lib/*/site-packages; echo /src/app >app.pth)"#;
    scene.sh("b", work).run();
    assert_risks(&scene, &[]);

    let harm = r#"echo c >>topic/.envrc; echo '{"scripts": {"postinstall": "x"}}' >app/package.json
        mkdir other; echo 'gitdir: ../bare' >other/.git; git init -q --bare bare; git -C bare config core.pager x"#;
    scene.sh("b", harm).run();
    let flagged = [
        ("./topic/.envrc", "enters the folder"),
        ("./app/package.json", "install script"),
        ("./other/.git", "points git"),
        ("./bare/config", "git config"),
    ];
    assert_risks(&scene, &flagged);
}
