//! What `diff` shows.

use cordon_testkit::{Scene, json, until};

#[test]
fn the_summary_says_what_changed_and_folds_big_folders() {
    let scene = Scene::user();
    scene.host_sh("echo 1 >edited; touch gone mode opened; mkdir d").run();
    let script = "echo 2 >edited; rm gone; chmod 700 mode; : >>opened; ln -s edited link; touch d/f
        mkdir big; cd big; for i in $(seq 40); do echo 12345 >$i; done; chmod u+s 7";
    scene.sh("b", script).run();
    let shown =
        |args: &[&str]| scene.cordon(["diff", "b"]).args(args).run().stdout.replace(scene.work.to_str().unwrap(), "");
    let expected = "\
+ /big/  (40 entries, 240 B)
+ /big/7
    ! risk: setuid or setgid: runs with its owner's privileges
+ /d/f
~ /edited
- /gone
+ /link  (link to edited)
~ /mode  (mode 700, was 644)
43 added, 2 modified, 1 deleted, 1 risky
";
    assert_eq!(shown(&[]), expected);
    assert_eq!(shown(&["d", "gone"]), "+ /d/f\n- /gone\n1 added, 1 deleted\n");
    assert!(shown(&["big"]).contains("/big/40\n") && shown(&["--all"]).contains("/big/40\n"));
    assert_eq!(shown(&["opened"]), "no changes\n");
    scene.cordon(["diff", "b"]).env("CLICOLOR_FORCE", "1").run().shows("\x1b[32m+ ");
}

#[test]
fn a_patch_applies() {
    let scene = Scene::user();
    scene.host_sh(r"seq 30 >long; echo x >gone; printf 'a\r\nb\r\n' >dos; echo x >'a b'").run();
    let edit = r"sed -i 's/^2$/two/; /^25$/d' long; rm gone; printf 'c\r\n' >>dos; printf 'no end' >'a b'; mkdir d; printf '\ta\\n\n' >d/new";
    let show = "tail -n 40 long dos 'a b' d/new; ls";
    let expected = scene.sh("b", &format!("{edit}; {show}")).run().stdout;
    let patch = scene.cordon(["diff", "b", "--patch"]).run();
    patch.shows("@@ -1,5 +1,5 @@\n 1\n-2\n+two\n");
    scene.host("patch").arg(format!("-p{}", scene.work.components().count())).arg("--binary").stdin(patch.bytes).run();
    assert_eq!(scene.host_sh(show).run().stdout, expected);
}

#[test]
fn names_and_contents_cannot_drive_the_terminal() {
    let scene = Scene::user();
    scene
        .sh(
            "b",
            r#"printf 'a\033[2Jb\r' >"$(printf 'x\033[1m\ny\377')"; ln -s "$(printf '\033c')" l; printf '\0' >binary"#,
        )
        .run();
    let patch =
        scene.host("script").args(["-qec", &format!("{} diff b --patch", scene.binary.display()), "/dev/null"]).run();
    patch.shows(r"x\x1b[1m\ny\xff").shows(r"+a\x1b[2Jb\r").shows(r"link to \x1bc").shows("a binary file");
    for output in [patch, scene.cordon(["diff", "b"]).run()] {
        assert!(
            output.bytes.iter().all(|byte| byte.is_ascii_graphic() || b" \r\n".contains(byte)),
            "{}",
            output.stdout
        );
    }
}

#[test]
fn json_lists_every_change() {
    for scene in Scene::everyone() {
        scene.write("old/f", "");
        scene.sh("b", r#"rm -r old; mkfifo p; touch "$(printf '\377')""#).run();
        let row = |path: &str, kind, change| json!({"path": scene.path(path), "kind": kind, "change": change, "risk": null, "conflict": false});
        let mut listed = scene.cordon(["diff", "b", "--json"]).json();
        let encoded = listed[3].as_object_mut().unwrap().remove("path_base64").unwrap();
        let rows = [
            row("old", "dir", "deleted"),
            row("old/f", "file", "deleted"),
            row("p", "fifo", "added"),
            row("\u{fffd}", "file", "added"),
        ];
        assert_eq!(listed, json!(rows));
        let decoded = scene.host("base64").arg("-d").stdin(encoded.as_str().unwrap()).run().bytes;
        assert_eq!(decoded, [scene.work.to_str().unwrap().as_bytes(), b"/\xff"].concat());
    }
}

#[test]
fn a_run_that_changes_nothing_has_no_changes() {
    for scene in Scene::everyone() {
        scene.sh("b", "ls / /usr /tmp ~ >/dev/null; touch /tmp/cordon-test-$$; rm /tmp/cordon-test-$$").run();
        assert_eq!(scene.cordon(["diff", "b", "--json"]).json(), json!([]));
    }
}

#[test]
fn a_running_box_shows_only_what_it_changed() {
    for scene in Scene::everyone() {
        let running = scene.sh_with("b", &["--root"], "touch f; echo ready; exec sleep 1000").spawn();
        until("the box has written", || running.stdout().contains("ready"));
        assert_eq!(scene.cordon(["diff", "b"]).run().stdout, format!("+ {}\n1 added\n", scene.path("f").display()));
    }
}

#[test]
fn much_work_shows_its_progress_on_a_terminal_only() {
    let scene = Scene::user();
    scene.sh("b", "mkdir d; cd d; seq 2100 | xargs touch").run();
    assert_eq!(scene.cordon(["diff", "b"]).run().stderr, "");
    let on_terminal = |verb| {
        let command = format!("{} {verb} b", scene.binary.display());
        scene.host("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm").run()
    };
    on_terminal("diff").shows("comparing");
    on_terminal("commit").shows("copying").shows("/2,10");
}

#[test]
fn in_a_pipe_a_patch_is_exact_whatever_the_bytes_and_names() {
    let scene = Scene::user();
    scene.host_sh(r#"printf 'caf\351\n\033[1mbold\n' >latin; echo 1 >"$(printf 'a"\tb\377')""#).run();
    let edit = r#"printf '\033[0m\377\342\200\256\r' >>latin; echo 2 >>a*"#;
    let expected = scene.sh("b", &format!("{edit}; cat latin a*")).run().bytes;
    let patch = scene.cordon(["diff", "b", "--patch"]).run().bytes;
    scene.host("patch").arg(format!("-p{}", scene.work.components().count())).arg("--binary").stdin(patch).run();
    assert_eq!(scene.host_sh("cat latin a*").run().bytes, expected);
}

#[test]
fn a_patch_shows_the_edit_of_the_box_and_not_that_of_the_host() {
    for scene in Scene::everyone() {
        scene.host_sh("seq 3 | tee edited >gone").run();
        scene.sh("b", "echo box | tee -a edited >>gone").run();
        scene.host_sh("echo host >edited; rm gone").run();
        let patch = scene.cordon(["diff", "b", "--patch"]).run().stdout;
        assert_eq!(patch.matches("@@ -1,3 +1,4 @@\n 1\n 2\n 3\n+box\n").count(), 2, "{patch}");
    }
}

fn summary(scene: &Scene) -> String {
    scene.cordon(["diff", "b"]).run().stdout.replace(scene.work.to_str().unwrap(), "")
}

#[test]
fn moves_rewrites_and_the_attributes_of_folders_are_told_as_such() {
    for scene in Scene::everyone() {
        scene.host_sh("mkdir big dated tagged; (cd big; seq 20 | xargs touch); seq 2 | tee a edited mode >both").run();
        let script =
            "mv a t; mv t z; mv edited y; echo 3 >>y; mv big large; echo 1 >large/7; chmod 700 mode both; echo 3 >both
            touch -d 2001-01-01 dated; setfattr -n user.a -v 1 tagged";
        scene.sh("b", script).run();
        let expected = "\
~ /both  (new content; mode 700, was 644)
~ /dated/  (only its time)
> /large/  (moved from /big; 20 entries, 2 B)
> /large/7  (moved from /big/7, and changed)
~ /mode  (mode 700, was 644)
~ /tagged/  (extended attributes)
> /y  (moved from /edited, and changed)
> /z  (moved from /a)
4 modified, 23 moved
";
        assert_eq!(summary(&scene), expected);
        let listed = scene.cordon(["diff", "b", "--json", "a", "z"]).json();
        assert_eq!(
            [&listed[0]["moved_to"], &listed[1]["moved_from"]],
            [&json!(scene.path("z")), &json!(scene.path("a"))]
        );
    }
}

#[test]
fn every_name_of_a_file_that_root_changes_in_place_is_listed() {
    let scene = Scene::caller();
    if scene.is_root() {
        scene.host_sh("mkdir -p far/away; echo 1 >f; ln f far/away/g; echo 1 >h; ln h i").run();
        scene.sh("b", "echo 2 | tee -a f >>h; rm h").run();
        let linked = "(with its other hard links)";
        assert_eq!(
            summary(&scene),
            format!("~ /f  {linked}\n~ /far/away/g  {linked}\n- /h\n~ /i  {linked}\n3 modified, 1 deleted\n")
        );
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.host_sh("cat far/away/g i").run().stdout, "1\n2\n1\n2\n");
    }
}
