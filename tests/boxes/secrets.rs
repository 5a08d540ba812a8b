//! The secrets that a box is not given, and what becomes of its edits to files that it could not see.

use cordon_testkit::{OWN_ERROR, Scene};

use crate::GIT;

const TOKEN: &str = "ghp_s3Kr1ts3Kr1ts3Kr1ts3Kr1ts3Kr1ts3Kr1t";

/// Writes the token at each of `paths` in the home.
fn plant(scene: &Scene, paths: &[&str]) {
    paths.iter().for_each(|path| drop(scene.write(scene.home.join(path), format!("{TOKEN}\n"))));
}

/// A script that lists the files in the scene that hold the token, relative to its top.
fn search(scene: &Scene) -> String {
    format!("cd {}; grep -rls s3Kr1t --exclude=cordon * | sort", scene.top.display())
}

#[test]
fn credentials_in_variables_reach_neither_the_box_nor_what_is_stored() {
    let scene = Scene::user();
    let variables =
        [("GITHUB_TOKEN", "s3Kr1t-1"), ("HARMLESS_NAME", TOKEN), ("DB", "postgres://u:s3Kr1t@h/d"), ("COLOUR", "red")];
    let run =
        |options: &[&str]| variables.iter().fold(scene.sh_with("b", options, "env"), |run, it| run.env(it.0, it.1));
    for options in [&[][..], &["--record"]] {
        let output = run(options).run();
        output.shows("COLOUR=red").says("withheld DB, GITHUB_TOKEN, HARMLESS_NAME").says("--env");
        assert!(!output.stdout.contains("s3Kr1t"));
    }
    scene.cordon(["export", "b.1", "sent"]).run();
    assert!(!scene.cordon(["replay", "b.1"]).run().stdout.contains("s3Kr1t"));

    let passed = run(&["--env", "GITHUB_TOKEN", "-e", "API_KEY=s3Kr1t-2", "-e", "SIZE=9"]).run();
    passed.shows("GITHUB_TOKEN=s3Kr1t-1").shows("API_KEY=s3Kr1t-2").shows("SIZE=9");
    assert!(!passed.stdout.contains(TOKEN));
    assert_eq!(scene.host_sh(&search(&scene)).run().stdout, "");
}

#[test]
fn a_service_is_given_its_credentials_at_each_start() {
    let scene = Scene::user();
    let script = "echo ${#API_KEY}; exec sleep 600";
    scene.sh_with("b", &["--detach", "--env", "API_KEY"], script).env("API_KEY", TOKEN).run();
    cordon_testkit::until("it has run", || scene.service_output("b") == "40\n");
    scene.cordon(["stop", "b"]).run();
    assert_eq!(scene.host_sh(&search(&scene)).run().stdout, "");
    scene.cordon(["start", "b"]).status(OWN_ERROR).run().says("needs the variable API_KEY");
    scene.cordon(["start", "b"]).env("API_KEY", "new").run();
    cordon_testkit::until("it has run again", || scene.service_output("b").ends_with("3\n"));
}

#[test]
fn stores_are_hidden_wherever_they_are() {
    for scene in Scene::everyone() {
        plant(
            &scene,
            &[".cargo/credentials.toml", ".codex/auth.json", ".pgpass", ".psql_history", ".bitcoin/wallet.dat"],
        );
        plant(&scene, &["snap/firefox/common/.mozilla/logins", ".var/app/org.signal.Signal/config/Signal/key"]);
        plant(&scene, &["moved/gh/hosts.yml", "kube.yaml", "vault/id", "far/down/in/a/project/.env.local", "notes"]);
        scene.write("app/.env", TOKEN);
        scene.host_sh("mkdir ~/.ssh; ln -s ../vault/id ~/.ssh/id").run();
        let run = scene.sh("b", &search(&scene)).env("XDG_CONFIG_HOME", scene.home.join("moved"));
        let output = run.env("KUBECONFIG", scene.home.join("kube.yaml")).run();
        assert_eq!(output.says("app/.env").says("--expose").stdout, "home/notes\n");
    }
}

#[test]
fn a_tracked_env_file_is_part_of_the_project() {
    let scene = Scene::user();
    for version in [2, 4] {
        let repo = format!("v{version}");
        let files = "echo tracked >.env; git add .; echo untracked >.env.local; echo example >.env.example";
        scene
            .host_sh(&format!("{GIT} init -q {repo}; cd {repo}; {files}; git update-index --index-version {version}"))
            .run();
        assert_eq!(scene.sh(&repo, "cat .env*").current_dir(scene.path(&repo)).run().stdout, "tracked\nexample\n");
    }
}

#[test]
fn an_env_file_that_git_tracks_only_since_the_home_was_searched_is_not_committed_as_empty() {
    let scene = Scene::user();
    // Too many folders for the quick search, so that what the thorough one finds is kept for a day.
    let make = format!("cd; mkdir $(seq 20); {GIT} init -q 9/far/app; cd 9/far/app; echo {TOKEN} >.env; touch .env0");
    scene.host_sh(&make).run();
    assert_eq!(scene.sh("a", "cat ~/9/far/app/.env").run().stdout, "");
    scene.host_sh(&format!("cd ~/9/far/app; git add .; {GIT} commit -qm first")).run();
    let commit = format!("cd ~/9/far/app; echo more >.env0; {GIT} commit -qam second; git show --format= --name-only");
    assert_eq!(scene.sh("b", &commit).run().stdout, ".env0\n");
}

#[test]
fn settings_are_shown_without_their_secrets() {
    let scene = Scene::user();
    let npmrc = format!("registry=https://r.example/\n//r.example/:_authToken={TOKEN}\n");
    scene.write(scene.home.join(".npmrc"), npmrc);
    scene.write(scene.home.join(".bashrc"), format!("alias l=ls\nexport GITHUB_TOKEN={TOKEN}\n"));
    let shown = scene.sh("b", "cat ~/.npmrc ~/.bashrc; echo 'alias m=more' >>~/.bashrc").run().stdout;
    assert_eq!(shown, "registry=https://r.example/\nalias l=ls\nexport GITHUB_TOKEN=withheld\n");
    scene.cordon(["commit", "b", "--accept-risks"]).run();
    assert_eq!(
        scene.read(scene.home.join(".bashrc")),
        format!("alias l=ls\nexport GITHUB_TOKEN={TOKEN}\nalias m=more\n")
    );
}

#[test]
fn settings_that_are_too_large_to_redact_are_hidden_whole() {
    let scene = Scene::user();
    scene.write(scene.home.join(".bashrc"), format!("export GITHUB_TOKEN={TOKEN}\n{}", "# padding\n".repeat(120_000)));
    let output = scene.sh("b", "wc -c <~/.bashrc").run();
    assert_eq!(output.says(".bashrc").says("--expose").stdout, "0\n");
}

#[test]
fn a_box_with_a_way_out_sees_of_the_home_only_its_work_and_tools() {
    for scene in Scene::everyone() {
        plant(
            &scene,
            &["project/f", "named/f", "other/f", ".unheard-of/key", ".aws/key", ".cache/pip/f", ".cargo/credentials"],
        );
        let seen = |name: &str, options: &[&str]| {
            let run = scene.sh_with(name, options, &search(&scene)).args(["sh", "../named", "../.aws/key"]);
            run.current_dir(scene.home.join("project")).run()
        };
        let (open, own) =
            (format!("0.0.0.0:{}:7", cordon_testkit::free_port()), format!("{}:7", cordon_testkit::free_port()));
        for (name, options) in [("a", &["--net"][..]), ("b", &["--allow", "192.0.2.1"]), ("c", &["-p", &open])] {
            assert_eq!(
                seen(name, options).says("--expose").stdout,
                "home/.cache/pip/f\nhome/named/f\nhome/project/f\n"
            );
        }
        seen("d", &["-p", &own]).shows("home/other/f");
        seen("e", &["--net", "--expose", "~/other"]).shows("home/other/f");
    }
}

#[test]
fn an_installer_in_the_home_works_and_opens_no_more_of_it() {
    for scene in Scene::everyone() {
        plant(&scene, &["Documents/tax", ".config/unheard-of/key", "top"]);
        scene.write(scene.home.join(".profile"), "old\n");
        let installer = "mkdir -p ~/.tool/bin ~/.config/tool; echo 1 >~/.tool/bin/tool; echo 2 >~/.config/tool/rc
                         echo new >>~/.profile; echo 3 >~/Documents.txt";
        scene.write(scene.home.join("install.sh"), format!("{installer}\n{}", search(&scene)));
        let run = scene.cordon(["run", "--box", "b", "--net", "--", "sh", "-e", "install.sh"]).current_dir(&scene.home);
        assert_eq!(run.run().stdout, "home/install.sh\n");
        assert_eq!(scene.sh("b", "cat ~/.tool/bin/tool ~/.config/tool/rc ~/.profile").run().stdout, "1\n2\nold\nnew\n");
        scene.cordon(["commit", "b", "--accept-risks"]).run();
        let kept =
            scene.host_sh("cd; cat .tool/bin/tool .config/tool/rc .profile .config/unheard-of/key Documents/tax top");
        assert_eq!(kept.run().stdout, format!("1\n2\nold\nnew\n{}", format!("{TOKEN}\n").repeat(3)));
    }
}

#[test]
fn what_a_box_could_not_see_it_cannot_destroy() {
    for scene in Scene::everyone() {
        plant(&scene, &["unseen", ".config/unseen/key", ".cache/pip/seen", ".cache/unseen"]);
        scene.sh_with("b", &["--net"], "echo mine >~/unseen; rm -rf ~/.config; rm -rf ~/.cache || true").run();
        scene.cordon(["commit", "b", "--accept-risks"]).any_status().run();
        for path in ["unseen", ".config/unseen/key", ".cache/unseen"] {
            assert_eq!(scene.read(scene.home.join(path)), format!("{TOKEN}\n"), "{path}");
        }
    }
}

#[test]
fn hide_takes_patterns_and_expose_opens_any_part() {
    for scene in Scene::everyone() {
        plant(&scene, &[".ssh/id", ".ssh/deep/known_hosts"]);
        for path in ["a.pem", "sub/deep/b.pem", "odd[1]", "vault/x", "vault/y", "plain"] {
            scene.write(path, TOKEN);
        }
        let hide = ["--hide", "**/*.pem", "--hide", "odd[1]", "--hide", "vault", "--hide", "*.key"];
        let options = [&hide[..], &["--expose", "vault/y", "--expose", "~/.ssh/deep/known_*"]].concat();
        let output = scene.sh_with("b", &options, &search(&scene)).run();
        assert_eq!(output.says("matches nothing").stdout, "home/.ssh/deep/known_hosts\nwork/plain\nwork/vault/y\n");
        scene.sh_with("c", &["--hide", "[z"], "true").status(OWN_ERROR).run().says("cannot read the pattern");
    }
}

#[test]
fn appending_to_a_hidden_file_adds_to_the_real_one() {
    for scene in Scene::everyone() {
        plant(&scene, &[".ssh/known_hosts", ".bash_history", ".netrc"]);
        scene.write(".env", "KEY=1\n");
        scene.sh("b", "echo new >>~/.ssh/known_hosts; echo ls >~/.bash_history; echo MORE=2 >>.env").run();
        assert!(!scene.cordon(["diff", "b", "--patch"]).run().stdout.contains("-KEY"));
        scene.cordon(["commit", "b", "--accept-risks"]).run();
        let all = scene.host_sh("cat .env ~/.ssh/known_hosts ~/.bash_history").run().stdout;
        assert_eq!(all, format!("KEY=1\nMORE=2\n{TOKEN}\nnew\n{TOKEN}\nls\n"));

        scene.sh("c", "echo replaced >~/.netrc").run();
        scene.cordon(["commit", "c", "--accept-risks"]).any_status().run().says("hidden");
        assert_eq!(scene.read(scene.home.join(".netrc")), format!("{TOKEN}\n"));
    }
}

#[test]
fn git_in_a_box_leaves_a_hidden_tracked_file_as_it_is() {
    for scene in Scene::everyone() {
        for path in ["key", "vault/a b", "code"] {
            scene.write(path, "real\n");
        }
        scene.host_sh(&format!("{GIT} init -q; git add .; {GIT} commit -qm one")).run();
        let script = format!("cat key vault/*; echo new >code; {GIT} commit -qam two; git add -A; git status --short");
        assert_eq!(scene.sh_with("b", &["--hide", "key", "--hide", "vault"], &script).run().stdout, "");
        scene.cordon(["commit", "b"]).run();
        let after = scene.host_sh("git status --short; git show HEAD:key 'HEAD:vault/a b' HEAD:code; cat key").run();
        assert_eq!(after.stdout, "real\nreal\nnew\nreal\n");
    }
}

#[test]
fn root_with_a_way_out_reads_no_hash_and_useradd_loses_none() {
    if !crate::can_act_as_root("root_with_a_way_out_reads_no_hash_and_useradd_loses_none") {
        return;
    }
    let scene = Scene::caller();
    // All that follows happens to a copy of /etc.
    let script = "cp -a /etc etc; mount --bind etc /etc; mkdir -p /etc/ssh; echo s3Kr1t >/etc/ssh/ssh_host_ed25519_key
        useradd --no-log-init --password '$y$s3Kr1t' before
        $CORDON run --box b --net -- sh -ec 'grep -rls s3Kr1t /etc || true; useradd --no-log-init after'
        $CORDON commit b --accept-risks /etc >&2; grep -hE '^(before|after):' /etc/shadow /etc/shadow- | cut -d: -f1,2";
    let run = scene.host("unshare").args(["--mount", "sh", "-ec", script]).env("CORDON", &scene.binary);
    assert_eq!(run.run().stdout, "before:$y$s3Kr1t\nafter:!\nbefore:$y$s3Kr1t\n");
}
