//! `--profile`, and what `inspect` and `ls` say of a box.

use cordon_testkit::{OWN_ERROR, Scene, Value, json};

fn options(scene: &Scene, name: &str) -> Value {
    scene.cordon(["inspect", name, "--json"]).json()["options"].take()
}

fn write_profile(scene: &Scene, name: &str, text: impl AsRef<[u8]>) {
    scene.write(scene.home.join(format!(".config/cordon/profiles/{name}.toml")), text);
}

#[test]
fn each_built_in_profile_makes_a_box_and_prints_as_a_policy_that_makes_the_same() {
    let scene = Scene::user();
    let listed = scene.cordon(["profile"]).run().stdout;
    let names = Vec::from_iter(listed.lines().skip(1).filter_map(|line| line.split(' ').next()));
    assert!(
        ["apt", "cargo", "claude", "codex", "gemini", "git", "go", "maven", "npm", "pip", "uv"]
            .iter()
            .all(|it| names.contains(it))
    );
    for name in names {
        scene.write("policy.toml", scene.cordon(["profile", name]).run().stdout);
        scene.cordon(["create", name, "--profile", name]).run();
        scene.cordon(["create", "copy", "--policy", "policy.toml"]).run();
        let [by_name, by_file] = [name, "copy"].map(|name| {
            let mut options = options(&scene, name);
            options["profile"].take();
            options
        });
        assert_eq!(by_name, by_file, "{name}");
        scene.cordon(["rm", "copy"]).run();
    }
}

#[test]
fn profiles_add_up_with_each_other_with_flags_and_with_what_the_box_has() {
    let scene = Scene::user();
    write_profile(&scene, "one", "allow = 'one.test'\nmemory = '1G'\nprofile = ['two']");
    write_profile(&scene, "two", "\u{feff}allow = 'two.test'\r\nmemory = '2G'\r\nprofile = ['one']\r\n");
    write_profile(&scene, "pip", "profile = 'pip'\nallow = 'mirror.test:443'");
    scene.cordon(["create", "b", "--profile", "one", "--allow", "flag.test"]).run();
    assert_eq!(options(&scene, "b")["allow"], json!(["two.test", "one.test", "flag.test"]));
    assert_eq!(options(&scene, "b")["quotas"]["memory"], 1 << 30);
    for _ in 0..2 {
        scene.sh_with("b", &["--profile", "pip"], "true").run();
    }
    let hosts = ["two.test", "one.test", "flag.test", "pypi.org:443", "files.pythonhosted.org:443", "mirror.test:443"];
    assert_eq!(options(&scene, "b")["allow"], json!(hosts));
    scene.sh_with("b", &["--allow", "only.test"], "true").run();
    assert_eq!(options(&scene, "b")["allow"], json!(["only.test"]));
}

#[test]
fn the_default_profile_lies_beneath_each_new_box() {
    let scene = Scene::user();
    scene.write(scene.home.join("diary"), "private");
    scene.sh("old", "true").run();
    write_profile(&scene, "default", "hide = '~/diary'\nenv = ['A=default', 'B=default']");
    assert_eq!(scene.sh_with("new", &["--env", "B=flag"], "cat ~/diary; echo $A $B").run().stdout, "default flag\n");
    assert_eq!(scene.sh("old", "cat ~/diary").run().stdout, "private");
    write_profile(&scene, "default", "record = true");
    scene.cordon(["create", "other"]).status(OWN_ERROR).run().says("only box options");
    write_profile(&scene, "default", "\nhied = '~/diary'");
    scene.sh("other", "true").status(OWN_ERROR).run().says("default.toml:2").says("`hide`");
}

#[test]
fn no_profile_comes_from_the_working_directory() {
    let scene = Scene::user();
    for file in ["mine.toml", "cordon/profiles/mine.toml", ".config/cordon/profiles/mine.toml"] {
        scene.write(file, "net = true");
    }
    let create = |name| scene.cordon(["create", "b", "--profile", name]);
    create("mine").env("XDG_CONFIG_HOME", ".").status(OWN_ERROR).run().says("no profile \"mine\"");
    create("./mine.toml").any_status().run().says("--policy");
    create("nmp").status(OWN_ERROR).run().says("cordon profile");
    create("cluade").status(OWN_ERROR).run().says("did you mean \"claude\"");
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"], json!([]));
}

#[test]
fn a_cache_is_discarded_wherever_its_variable_puts_it() {
    let scene = Scene::user();
    let script = "mkdir -p ~/.cache/pip $PIP_CACHE_DIR; touch ~/.cache/pip/a $PIP_CACHE_DIR/b work";
    scene.sh_with("b", &["--profile", "pip"], script).env("PIP_CACHE_DIR", scene.home.join("moved")).run();
    assert_eq!(Vec::from_iter(scene.changes("b").into_keys()), ["work"]);
}

#[test]
fn ls_and_inspect_tell_age_size_changes_and_protection() {
    let scene = Scene::user();
    let row = || scene.cordon(["ls", "--json"]).json()["boxes"][0].take();
    scene.sh("b", "head -c 3000000 /dev/zero >large; touch small").run();
    assert!((3_000_000..4_000_000).contains(&row()["size"].as_u64().unwrap()));
    assert!(row()["created"].as_str().unwrap().ends_with('Z'));
    assert_eq!([&row()["changes"], &row()["protection"]], [&json!(2), &json!([])]);
    scene.cordon(["commit", "b", "small"]).run();
    assert_eq!(row()["changes"], 1);
    scene.sh_with("b", &["--detach", "--record", "--nice", "3"], "touch more; echo up; sleep 600").run();
    cordon_testkit::until("it is up", || scene.service_output("b").contains("up"));
    assert_eq!([&row()["changes"], &row()["protection"]], [&json!(2), &json!(["record"])]);
    scene.cordon(["ls"]).run().shows("record");
    scene.cordon(["inspect", "b"]).run().shows("running").shows("--nice=3").shows("b.1").shows("sleep 600");
    scene.cordon(["stop", "b"]).run();
}
