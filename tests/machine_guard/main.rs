//! The guard of machines, tried on real kernels with a module and programs that do harm only to their own guest.

mod calm;
mod harm;
mod introspection;
mod liar;
mod response;

use cordon_testkit::{ALARM, Cmd, Scene, Value};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// The releases of Debian whose kernels `scripts/test` fetches.
const LINUX_6_1: &str = "bookworm";
const LINUX_6_12: &str = "bookworm-backports";

const BUILD: &str = r#"
    mkdir opt
    for source in guard/programs/misuse guard/programs/server machine_guard/programs/interrupted machine_guard/programs/threads; do
        gcc -g -w -pthread -fno-builtin "$1/$source.c" -o "opt/${source##*/}"
    done
    cp -r "$1/machine_guard/module" .
    make -s -C "$2"/usr/src/*-amd64 -f "$2"/usr/src/*-common/Makefile M="$PWD/module" CONFIG_DEBUG_INFO_BTF_MODULES= modules
    cp module/prank.ko "$1"/machine_guard/programs/*.sh opt
    ln -s "$2"/boot/vmlinuz-* vmlinuz"#;

/// A scene with a machine `m`, which has the tests' programs in /opt and may load the module.
fn with_machine(release: &str) -> Scene {
    let scene = Scene::caller();
    let kernel = scene.cache().join(format!("linux-{release}"));
    assert!(kernel.exists(), "{kernel:?} is missing: scripts/test fetches it");
    scene.host_sh(BUILD).args(["sh", TESTS]).arg(kernel).run();
    scene.machine("m").args(["--kernel", "vmlinuz", "--copy", "opt:/opt"]).args(policy(&scene, "")).run();
    scene
}

/// The options that set these rules too.
fn policy(scene: &Scene, rules: &str) -> [&'static str; 2] {
    let modules = if rules.contains("allow_modules") { "" } else { "allow_modules = ['prank']" };
    scene.write("policy.toml", format!("[guard]\n{modules}\n{rules}"));
    ["--policy", "policy.toml"]
}

fn guarded(scene: &Scene, options: &[&str], script: &str) -> Cmd {
    scene.sh_with("m", &[&["--guard"], options].concat(), script)
}

fn alarms(scene: &Scene, subject: &str) -> Vec<Value> {
    scene.cordon(["report", subject, "--json"]).json()["alarms"].as_array().unwrap().clone()
}

/// Runs a script that must raise an alarm, after which nothing may leave, and returns the alarm.
#[track_caller]
fn caught(scene: &Scene, options: &[&str], script: &str) -> Value {
    let done = guarded(scene, options, &format!("{script}; echo escaped")).status(ALARM).run();
    assert_eq!(done.says("cordon report m").stdout, "");
    alarms(scene, "m").pop().unwrap()
}

#[track_caller]
fn assert_has(text: &Value, wanted: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(wanted)), "{wanted:?} is not in {text}");
}

fn evidence<'a>(alarm: &'a Value, name: &str) -> &'a std::path::Path {
    let mut paths = alarm["evidence"].as_array().unwrap().iter().map(|path| path.as_str().unwrap());
    paths.find(|path| path.ends_with(name)).unwrap_or_else(|| panic!("no {name} in {alarm}")).as_ref()
}
