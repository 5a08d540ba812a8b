//! Real tools, doing real work in a box.

use std::path::Path;

use cordon_testkit::Scene;

use crate::{GIT, PYTHON};

#[test]
fn python_makes_a_venv_and_pip_installs_into_it() {
    for scene in Scene::everyone() {
        scene.write("wheel/greet.py", "print('hello')");
        scene.write("wheel/greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n");
        scene.write("wheel/greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
        scene.write("wheel/greet-1.dist-info/RECORD", "");
        scene.host_sh(&format!("cd wheel; {PYTHON} -m zipfile -c ../greet-1-py3-none-any.whl *")).run();
        scene.sh("b", &format!("{PYTHON} -m venv env; env/bin/pip install -q --no-index *.whl")).run();
        assert_eq!(scene.sh("b", "env/bin/python -m greet").run().stdout, "hello\n");
        assert!(!scene.path("env").exists());
    }
}

#[test]
fn npm_replaces_a_package_that_the_host_installed() {
    for scene in Scene::everyone() {
        scene.write("app/package.json", "{}");
        let install = |version: u32| {
            scene.write("greet/package.json", format!(r#"{{"name": "greet", "version": "{version}.0.0"}}"#));
            scene.write("greet/index.js", format!("console.log({version})"));
            scene.host("tar").args(["czf", &format!("greet{version}.tgz"), "greet"]).run();
            format!(
                "cd app; npm install --offline --no-audit --silent ../greet{version}.tgz; node -e 'require(\"greet\")'"
            )
        };
        assert_eq!(scene.host_sh(&install(1)).run().stdout, "1\n");
        assert_eq!(scene.sh("b", &install(2)).run().stdout, "2\n");
        assert_eq!(scene.read("app/node_modules/greet/index.js"), "console.log(1)");
    }
}

#[test]
fn cargo_builds_on_what_the_host_built() {
    let toolchain = Path::new(env!("CARGO")).parent().and_then(Path::parent).unwrap();
    for scene in Scene::everyone() {
        scene.write("greet/Cargo.toml", "[package]\nname = 'greet'\nversion = '1.0.0'\n");
        scene.write("greet/src/lib.rs", "pub const WORD: &str = \"host\";");
        scene.write(
            "app/Cargo.toml",
            "[package]\nname = 'app'\nversion = '1.0.0'\n[dependencies]\ngreet.path = '../greet'",
        );
        scene.write("app/src/main.rs", "fn main() { println!(\"{}\", greet::WORD) }");
        let mounted = scene.mkdir(scene.top.join("toolchain"));
        // The toolchain may be in a home that is closed to the scene's user.
        let script = format!(
            "mount --bind {} {1}; export PATH={1}/bin:$PATH; cd app; user cargo run -q --offline
             box 'sed -i s/host/box/ ../greet/src/lib.rs; cargo run -q --offline'; target/debug/app",
            toolchain.display(),
            mounted.display()
        );
        assert_eq!(crate::mounts::with_mounts(&scene, &script).stdout, "host\nbox\nhost\n");
    }
}

#[test]
fn git_clones_a_local_repository_and_moves_a_folder() {
    for scene in Scene::everyone() {
        scene.write("repo/src/deep/main.c", "int main;\n");
        scene.host_sh(&format!("cd repo; {GIT} init -q; git add .; {GIT} commit -qm one")).run();
        let script = format!(
            "git clone -q repo copy; git -C copy fsck; cat copy/src/deep/main.c
             cd repo; git mv src lib; {GIT} commit -qm two; git gc -q; git status --short; git ls-files"
        );
        assert_eq!(scene.sh("b", &script).run().stdout, "int main;\nlib/deep/main.c\n");
        assert!(scene.path("repo/src/deep/main.c").exists());
    }
}

#[test]
fn sqlite_writes_a_host_database_from_several_processes() {
    for scene in Scene::everyone() {
        scene.host("sqlite3").args(["db", "pragma journal_mode=wal; create table t(x); insert into t values(1)"]).run();
        let script = "for n in 2 3 4; do sqlite3 -cmd '.timeout 60000' db \"insert into t values($n)\" & done; wait";
        scene.sh("b", script).run();
        let query = "sqlite3 db 'pragma integrity_check; select sum(x) from t'";
        assert_eq!(scene.sh("b", query).run().stdout, "ok\n10\n");
        assert_eq!(scene.host_sh(query).run().stdout, "ok\n1\n");
    }
}

#[test]
fn tmux_keeps_a_session_from_one_run_to_the_next() {
    for scene in Scene::everyone() {
        scene.cordon(["create", "b"]).run();
        scene.cordon(["start", "b"]).run();
        scene.sh("b", "tmux new-session -d sh").env("SHELL", "/bin/sh").run();
        let script =
            "tmux send-keys 'echo $((6 * 7)); tmux wait-for -S done' Enter; tmux wait-for done; tmux capture-pane -p";
        scene.sh("b", script).run().shows("42");
    }
}

#[test]
fn dpkg_installs_and_purges_a_package_without_privilege() {
    let scene = Scene::user();
    let control =
        "Package: cordon-test\nVersion: 1\nArchitecture: all\nMaintainer: n <e@example.org>\nDescription: a test\n";
    scene.write("package/DEBIAN/control", control);
    scene.write("package/DEBIAN/conffiles", "/etc/cordon-test.conf\n");
    scene.write(
        "package/DEBIAN/postinst",
        "#!/bin/sh -e\nuseradd --system cordon-test\ninstall -d -o cordon-test -g adm /var/lib/cordon-test\nldconfig\n",
    );
    scene.write("package/etc/cordon-test.conf", "hello\n");
    scene.write("package/usr/bin/cordon-test", "#!/bin/sh\ncat /etc/cordon-test.conf\n");
    scene.write("package/usr/share/doc/dpkg/cordon-test", "in a folder that is already there\n");
    scene.host_sh("chmod 755 package/DEBIAN/postinst package/usr/bin/*; dpkg-deb -b package test.deb").run();
    scene.sh_with("b", &["--root"], "dpkg -i test.deb").run();
    scene.sh("b", "cordon-test; dpkg -s cordon-test").run().shows("hello").shows("install ok installed");
    scene.host("dpkg").args(["-s", "cordon-test"]).status(1).run();
    scene.sh("b", "dpkg -P cordon-test; test ! -e /usr/bin/cordon-test").run();
}

#[test]
fn an_installer_writes_system_folders_without_privilege() {
    let installer = "test $(id -u) = 0 -a -w /etc/passwd
        install -D -m 755 -o root -g root /bin/true /usr/local/libexec/cordon-test/tool
        ln -s ../libexec/cordon-test/tool /usr/local/bin/cordon-test
        mkdir /opt/cordon-test /cordon-test
        echo /usr/local/bin/cordon-test >>/etc/shells
        sed -i '1i # edited' /etc/profile
        cp -a /etc/skel /etc/cordon-test
        touch /var/cache/ldconfig/cordon-test
        chmod 700 /usr/bin/yes; mv /usr/bin/tac /usr/bin/tac.old; rm /usr/bin/nl";
    let scene = Scene::user();
    scene.sh_with("b", &["--root"], installer).run();
    let checks = "cordon-test; tail -1 /etc/shells; head -1 /etc/profile; stat -c '%a %u' /usr/bin/yes; seq 2 | tac.old; ! which nl";
    assert_eq!(scene.sh("b", checks).run().stdout, "/usr/local/bin/cordon-test\n# edited\n700 0\n2\n1\n");
    assert!(!Path::new("/usr/local/bin/cordon-test").exists() && Path::new("/usr/bin/nl").exists());
}
