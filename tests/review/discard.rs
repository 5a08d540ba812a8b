//! Paths whose changes stay in the box.

use cordon_testkit::Scene;

#[test]
fn what_is_discarded_stays_in_the_box_and_the_hosts_stays_too() {
    for scene in Scene::everyone() {
        scene
            .host_sh("mkdir -p build/cache real; echo old | tee build/cache/x >build/o; ln -s ../work/real ~/link")
            .run();
        let policy =
            scene.write("p.toml", r#"discard = ["~/.cache/tool", "~/.state*", "~/link", "$PROJECT/**/cache"]"#);
        let script = "mkdir -p ~/.cache/tool src/cache; rm -r build
            echo 1 | tee ~/.cache/tool/x ~/.state.json ~/link/x src/cache/x >src/f";
        scene.sh_with("b", &["--policy", policy.to_str().unwrap()], script).run();
        assert_eq!(scene.sh("b", "cat ~/.cache/tool/x ~/.state.json").run().stdout, "1\n1\n");
        scene.cordon(["diff", "b"]).run().shows("2 added, 1 deleted\n");
        scene.cordon(["commit", "b"]).run();
        let left = scene.host_sh("ls -A ~; find build real src ! -type d | sort").run().stdout;
        assert_eq!(left, "link\nbuild/cache/x\nsrc/f\n");
    }
}
