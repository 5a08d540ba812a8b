//! cordon on systems other than the one that builds it. This tier is slow and needs root: run `scripts/test systems`.
//!
//! A topic is a shell file in `topics/`, and each function in it that is named `as_user_*` or `as_root_*` is a check. Most
//! topics run under systemd, in an emulated guest, on the kernels of three suites of Debian. `newest` runs on this kernel,
//! among the programs of Debian unstable.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use cordon_abi::agent::{CONTROL, RING, UNTRACED_CALL};
use cordon_machine::{Cache, Qemu};
use cordon_testkit::Scene;
use libtest_mimic::{Arguments, Trial};

/// The first has the oldest kernel that the README names.
const SUITES: [&str; 3] = ["bookworm", "trixie", "sid"];
const TOPICS: [&str; 3] = ["boxes", "guard", "replay"];

const PATIENCE: Duration = Duration::from_secs(3600);

fn main() -> ExitCode {
    let mut trials = vec![trial("newest".into(), || check("newest", in_newest_root))];
    for (suite, topic) in SUITES.into_iter().flat_map(|suite| TOPICS.map(|topic| (suite, topic))) {
        trials.push(trial(format!("{suite}::{topic}"), move || check(topic, |scene| in_guest(scene, suite))));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test();
        Ok(())
    })
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Puts cordon, the topic and the programs that it needs in `kit/`, and has `run` return what `run-checks` prints there.
fn check(topic: &str, run: impl FnOnce(&Scene) -> String) {
    let scene = Scene::caller();
    assert!(scene.is_root(), "this tier needs root, to build its systems");
    let gather = r#"mkdir -p kit/bin kit/cases; strip -o kit/bin/cordon "$0"; cd kit
        cp "$1/systems/run-checks" .; cp "$1/systems/topics/$2.sh" topic.sh
        for source in "$1"/systems/programs/*.c "$1/guard/programs/misuse.c"; do
            gcc -g -w "$source" -o "bin/$(basename "$source" .c)"
        done
        gcc $3 -pthread -Wl,-z,now "$1/witnesses/liar.c" -o bin/liar
        [ "$2" != replay ] || for source in "$1"/replay/cases/*.c; do
            gcc -O2 -pthread -fexceptions "$source" -o "cases/$(basename "$source" .c)"
        done"#;
    let addresses = format!("-DCONTROL={CONTROL:#x} -DRING={RING:#x} -DUNTRACED_CALL={UNTRACED_CALL:#x}");
    scene.host_sh(gather).args([&scene.binary, &project("tests")]).args([topic, &addresses]).run();
    let report = run(&scene);
    println!("{report}");
    assert!(report.trim_end().ends_with("all checks passed"));
}

/// A part that `scripts/fetch-system` builds.
fn part(scene: &Scene, name: &str) -> PathBuf {
    let folder = scene.cache().join("systems").join(name);
    scene.host(project("scripts/fetch-system")).arg(&folder).arg(name).timeout(PATIENCE).run();
    folder
}

fn in_guest(scene: &Scene, suite: &str) -> String {
    let qemu = Qemu::find(&Cache::at(scene.cache())).unwrap();
    let boot = scene.host(project("tests/systems/boot")).args([part(scene, "guest"), part(scene, suite)]);
    boot.arg(qemu.program()).timeout(PATIENCE).run().stdout
}

fn in_newest_root(scene: &Scene) -> String {
    let enter = scene.host("unshare").args(["--mount", "--net", "--pid", "--fork", "--kill-child"]);
    enter
        .args([project("tests/systems/enter"), part(scene, "newest"), part(scene, "trixie")])
        .timeout(PATIENCE)
        .run()
        .stdout
}
