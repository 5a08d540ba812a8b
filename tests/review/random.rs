//! Random edits, made natively and in a box, give equal trees, however the commits are split.

use cordon_testkit::Scene;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::tree::{twins, twins_differ};

const START: &str = "mkdir -p a/a a/b b; for f in a/a/a a/a/b a/c b/a c; do echo $f >$f; done; ln -s nowhere b/b";

/// Few enough that edits meet.
fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..=3).prop_map(|names| names.join("/"))
}

fn edit() -> impl Strategy<Value = String> {
    let templates = [
        "echo N >P",
        "echo N >>P",
        ": >>P",
        "truncate -c -s N P",
        "rm -rf P",
        "rm -rf P; mkdir P",
        "rm -rf P; echo N >P",
        "mkdir -p P",
        "mv -T P Q",
        "mv -T P a/N",
        "mv -T a Q",
        "ln -TfP P Q",
        "ln -Tsf /nowhere/N P",
        "cp -aT P Q",
        "chmod 7N5 P",
        "touch -c -h -d 200N-01-01 P",
        "setfattr -h -n user.N -v N P",
    ];
    let parts = (prop::sample::select(templates.to_vec()), path(), path(), 0..8u8);
    // How far such a copy gets depends on the order in which a folder is listed.
    let is_certain = |(template, p, q, _): &(&str, String, String, u8)| {
        !(template.starts_with("cp") && (q.starts_with(p) || p.starts_with(q)))
    };
    parts.prop_filter("a copy into itself", is_certain).prop_map(|(template, p, q, n)| {
        let words = template.split(' ').map(|word| match word.trim_start_matches('>').trim_end_matches(';') {
            "P" => word.replace('P', &p),
            "Q" => word.replace('Q', &q),
            _ => word.replace('N', &n.to_string()),
        });
        format!("({}) 2>/dev/null && echo ok || echo failed", words.collect::<Vec<_>>().join(" "))
    })
}

/// The edits of one run, and a path to commit after it.
fn run() -> impl Strategy<Value = (Vec<String>, Option<String>)> {
    (prop::collection::vec(edit(), 1..14), prop::option::of(path()))
}

fn config() -> Config {
    let usual = Config::default();
    // PROPTEST_CASES and PROPTEST_RNG_SEED ask for a longer search.
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { usual.cases } else { 24 };
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    Config { cases, rng_seed, max_shrink_iters: 150, failure_persistence: None, ..usual }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_commit_gives_the_native_tree(runs in prop::collection::vec(run(), 1..4)) {
        for scene in Scene::everyone() {
            twins(&scene, START);
            for (edits, path) in &runs {
                let script = edits.join("\n");
                let native = scene.host_sh(&format!("cd native\n{script}")).run();
                prop_assert_eq!(scene.sh("b", &format!("cd boxed\n{script}")).run().stdout, native.stdout);
                if let Some(path) = path {
                    let done = scene.cordon(["commit", "b", &format!("boxed/{path}")]).any_status().run();
                    let excused = ["has no change at", "the box renamed"].iter().any(|excuse| done.stderr.contains(excuse));
                    prop_assert!(done.status == 0 || excused, "{}", done.stderr);
                }
            }
            scene.cordon(["commit", "b"]).run();
            let differences = twins_differ(&scene);
            prop_assert!(differences.is_empty(), "as uid {}\n{differences}", scene.uid);
        }
    }
}
