//! Untrusted code stays confined after it is committed.

use cordon_testkit::{OWN_ERROR, Scene};

use cordon_testkit::tree::xattr;

const TOOL: &str = "#!/bin/sh\necho \"ran $*\"; touch effect; exit 3\n";

#[test]
fn committed_files_name_their_box() {
    for scene in Scene::everyone() {
        scene.write("edited", "old");
        scene.write("untouched", "old");
        scene.sh("try", "echo x >edited; mkdir d; echo x >d/new; chmod 444 d/new; touch forged; setfattr -n user.cordon.box -v other forged").run();
        scene.cordon(["commit", "try"]).run();
        let marks = ["edited", "d/new", "forged", "untouched"].map(|path| xattr(&scene.path(path), "user.cordon.box"));
        assert_eq!(marks.each_ref().map(Option::as_deref), [Some("try"), Some("try"), Some("try"), None]);
    }
}

#[test]
fn a_confined_program_always_runs_in_a_box() {
    for scene in Scene::everyone() {
        let install = r#"mkdir "it's"; cat >"it's/tool"; printf '#!/bin/sh\n"./it'"'"'s/tool" inner' >outer; chmod +x outer */tool; echo x >data"#;
        scene.sh("b", install).stdin(TOOL).run();
        scene.cordon(["commit", "b", "--confined"]).run().says("2 programs confined");
        assert_eq!(scene.read("data"), "x\n");
        assert_eq!(scene.host("./it's/tool").args(["a b", "--help"]).status(3).run().stdout, "ran a b --help\n");
        assert_eq!(scene.host("./outer").status(3).run().stdout, "ran inner\n");
        assert!(!scene.path("effect").exists());

        scene.cordon(["wrap", "--remove", "./it's/tool"]).run();
        assert_eq!(scene.read("it's/tool"), TOOL);
    }
}

#[test]
fn a_confined_program_keeps_its_name_and_can_be_upgraded() {
    let scene = Scene::user();
    for program in ["/bin/true", "/bin/sh"] {
        scene.sh("b", &format!("rm -f tool; cp {program} tool")).run();
        scene.cordon(["commit", "b", "--confined"]).run();
    }
    scene.sh("b", "touch tool").run();
    scene.cordon(["commit", "b", "--confined"]).run();
    assert_eq!(scene.host("./tool").stdin("echo $0").run().stdout, format!("{}\n", scene.path("tool").display()));
}

#[test]
fn a_system_program_is_wrapped_ahead_of_itself_on_the_path() {
    for scene in Scene::everyone() {
        let path = format!("{}/.local/bin:/usr/bin", scene.home.display());
        scene.cordon(["wrap", "touch"]).run().says("first on PATH");
        scene
            .cordon(["wrap", "touch", "--box", "touching", "--memory", "300M"])
            .env("PATH", &path)
            .run()
            .shows(".local/bin/touch");
        scene.host_sh("touch boxed").env("PATH", &path).run();
        assert_eq!(scene.changes("touching").keys().collect::<Vec<_>>(), ["boxed"]);

        scene.cordon(["wrap", "touch", "--remove"]).run();
        scene.host_sh("touch free").env("PATH", &path).run();
        assert!(scene.path("free").exists() && !scene.path("boxed").exists());
        scene.cordon(["wrap", "touch", "--remove"]).status(OWN_ERROR).run().says("no launcher");
    }
}

#[test]
fn a_viewer_is_boxed_only_for_marked_files() {
    let scene = Scene::user();
    scene.write("viewer", TOOL);
    scene.host_sh("chmod +x viewer; touch own").run();
    scene.sh("b", "touch 'a download'").run();
    scene.cordon(["commit", "b"]).run();
    scene.host_sh("ln -s 'a download' link").run();
    for _ in 0..2 {
        scene.cordon(["wrap", "./viewer", "--marked-only"]).run();
    }
    for arguments in ["'a download'", "own link", "--file=link", "file://$PWD/a%20download", "<link"] {
        scene.host_sh(&format!("./viewer {arguments}")).status(3).run().shows("ran");
        assert!(!scene.path("effect").exists(), "{arguments}");
    }
    scene.host_sh("./viewer own").status(3).run();
    assert!(scene.path("effect").exists());
}

#[test]
fn wrap_overwrites_nothing() {
    let scene = Scene::user();
    let own = scene.write(scene.home.join(".local/bin/touch"), "mine");
    scene.cordon(["wrap", "/usr/bin/touch"]).status(OWN_ERROR).run().says("in the way");
    assert_eq!(scene.read(own), "mine");
    scene.cordon(["wrap", "no-such-program"]).status(OWN_ERROR).run().says("no-such-program");
}

#[test]
fn confining_a_program_overwrites_nothing() {
    let scene = Scene::user();
    scene.write(".tool.confined", "precious\n");
    scene.sh("b", "echo '#!/bin/sh' >tool; chmod +x tool").run();
    scene.cordon(["commit", "b", "--confined", "--force"]).status(cordon_testkit::OWN_ERROR).run().says("in the way");
    assert_eq!(scene.read(".tool.confined"), "precious\n");
}
