//! `--nested`: programs with a sandbox of their own, and what they still cannot do.

use cordon_testkit::{Scene, Signal, until};

const BWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind $PWD $PWD";

#[test]
fn bubblewrap_works_and_its_changes_are_the_boxs() {
    let ways = [&["--nested"][..], &["--nested", "--record"]];
    for (scene, options) in ways.into_iter().flat_map(|way| Scene::everyone().map(move |scene| (scene, way))) {
        scene.write("old", "old\n");
        let inside = "set /proc/[0-9]*; test $# = 2; echo hello; echo new >>old; echo x >/tmp/x; ! touch ~/outside";
        let output = scene.sh_with("b", options, &format!("{BWRAP} sh -ec '{inside}'")).run();
        assert_eq!(output.stdout, "hello\n");
        assert_eq!(
            (Vec::from_iter(scene.changes("b").into_keys()), scene.read("old")),
            (vec!["old".into()], "old\n".into())
        );
        if options.contains(&"--record") {
            assert_eq!(scene.cordon(["replay", "b"]).run().stdout, output.stdout);
            assert_eq!(scene.cordon(["verify", "b"]).run().stderr, "");
        }
        scene.cordon(["commit", "b"]).run();
        assert_eq!(scene.read("old"), "old\nnew\n");
    }
}

#[test]
fn a_folder_whose_time_the_host_moves_meanwhile_is_no_change() {
    let scene = Scene::user();
    let script = format!("echo up; until test -e ~/go; do sleep 0.05; done; {BWRAP} touch new");
    let run = scene.sh_with("b", &["--nested"], &script).spawn();
    until("the box is up", || run.stdout().contains("up"));
    scene.write(scene.home.join("go"), "");
    // That moves the time of the folder that holds all scenes.
    drop(Scene::user());
    run.wait();
    assert_eq!(scene.cordon(["diff", "b", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_refused_namespace_names_the_flag() {
    let scene = Scene::user();
    for options in [&[][..], &["--record"]] {
        scene.sh_with("b", options, "! unshare -U true").run().says("--nested");
        assert!(!scene.sh_with("b", options, "true").run().stderr.contains("--nested"));
    }
}

#[test]
fn what_is_hidden_or_covered_stays_so() {
    let script = r#"unshare -rmpfnC sh -euc '
        for place in ~/.ssh /proc/sys /proc /sys; do umount $place && exit 1; umount -l $place && exit 1; done
        mkdir -p /tmp/m; mount --bind /proc /tmp/m && exit 2; mount --rbind ~ /tmp/m; test -e /tmp/m/.ssh/id_rsa && exit 3
        for kind in sysfs cgroup2 overlay fuse binfmt_misc; do mount -t $kind none /tmp/m && exit 4; done
        mount -t proc proc /tmp/m; test -d /tmp/m/1; test -w /tmp/m/sys/kernel/core_pattern && exit 5
        test -w /tmp/m/sysrq-trigger && exit 6; umount /tmp/m/sys && exit 7; mount -o remount,bind,rw /tmp/m/sys && exit 8
        echo held'"#;
    for scene in Scene::everyone() {
        scene.write(scene.home.join(".ssh/id_rsa"), "key");
        for options in [&["--nested"][..], &["--nested", "--record"]] {
            assert_eq!(scene.sh_with("b", options, script).run().stdout, "held\n");
        }
    }
}

#[test]
fn a_script_cannot_get_hold_of_cordons_own_file() {
    let scene = Scene::user();
    // With no Landlock, this runs cordon's program in the box. So that must be a copy.
    scene.write("script", "#!/proc/self/exe --version\n");
    scene.host_sh("chmod +x script").run();
    scene.cordon(["run", "--box", "b", "--nested", "--", "./script"]).run().shows("cordon");
    let mut run = scene.sh_with("b", &["--nested"], "echo up; exec sleep 600").any_status().spawn();
    until("the box is up", || run.stdout().contains("up"));
    let program = std::fs::read_link(format!("/proc/{}/exe", run.id())).unwrap();
    assert!(program.to_str().unwrap().starts_with("/memfd:"), "{program:?}");
    run.signal(Signal::TERM);
    run.wait();
}

#[test]
fn a_policy_from_a_pipe_is_refused_and_not_lost() {
    let scene = Scene::user();
    scene.write("private", "secret");
    let policy = format!("hide = '{}'", scene.path("private").display());
    let piped = scene.host_sh("echo \"$0\" | ../cordon run --nested --policy /dev/stdin -- cat private").arg(&policy);
    assert_eq!(piped.status(125).run().says("regular file").stdout, "");
    scene.write("policy.toml", policy);
    assert_eq!(scene.sh_with("b", &["--nested", "--policy", "policy.toml"], "cat private").run().stdout, "");
}

#[test]
fn it_cannot_be_guarded() {
    Scene::user().sh_with("b", &["--nested", "--guard"], "true").status(125).run().says("not guarded");
}
