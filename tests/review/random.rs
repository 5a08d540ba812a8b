//! Random edits, made natively and in a box, give equal trees, however the commits are split. Made on both sides at
//! once, they lose nothing.

use std::collections::BTreeSet;

use cordon_testkit::{OWN_ERROR, Scene};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::beside::Paused;
use cordon_testkit::tree::{differences, tree, twins, twins_differ};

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

/// Edits by the side `who`. Each line that they write is unique.
fn work(who: &'static str) -> impl Strategy<Value = String> {
    let templates = [
        "echo L >P",
        "echo L >>P",
        "sed -i 1iL P",
        "echo L >t; mv -T t P",
        "rm -rf P",
        "mkdir -p P",
        "mv -T P Q",
        "chmod 750 P",
    ];
    let edit = (prop::sample::select(templates.to_vec()), path(), path(), any::<u32>());
    let edit = edit.prop_map(move |(template, p, q, number)| {
        let edit = template.replace('P', &p).replace('Q', &q).replace('L', &format!("{who}{number}"));
        format!("({edit}) 2>/dev/null || true")
    });
    prop::collection::vec(edit, 1..7).prop_map(|edits| edits.join("\n"))
}

/// Prints every line of every file.
const LINES: &str = "find . -type f -exec cat {} + 2>/dev/null || true";

fn lines_by(who: &str, printed: &str) -> BTreeSet<String> {
    printed.lines().filter(|line| line.starts_with(who)).map(String::from).collect()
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
                    let excused = ["has no change at", "the box renamed", "half of a move"].iter().any(|excuse| done.stderr.contains(excuse));
                    prop_assert!(done.status == 0 || excused, "{}", done.stderr);
                }
            }
            scene.cordon(["commit", "b"]).run();
            let differences = twins_differ(&scene);
            prop_assert!(differences.is_empty(), "as uid {}\n{differences}", scene.uid);
        }
    }

    /// The box edits, the host edits while it still runs, and again afterwards.
    #[test]
    fn nothing_vanishes_without_a_conflict_and_all_can_be_undone(in_box in work("box"), during in work("host"), after in work("host")) {
        for scene in Scene::everyone() {
            scene.host_sh(START).run();
            let run = Paused::new(&scene, &[], &in_box, "true");
            scene.host_sh(&during).run();
            run.finish();
            scene.host_sh(&after).run();

            let in_box = || lines_by("box", &scene.sh("b", LINES).run().stdout);
            let (before, boxs, hosts) = (tree(&scene.work), in_box(), lines_by("host", &scene.host_sh(LINES).run().stdout));
            let has_conflict = !crate::conflicts::conflicts(&scene).is_empty();
            let status = scene.cordon(["commit", "b", "--merge"]).any_status().run().status;
            if status == 0 {
                let left = scene.host_sh(LINES).run().stdout;
                prop_assert_eq!((lines_by("host", &left), lines_by("box", &left)), (hosts, boxs.clone()), "as uid {}", scene.uid);
            } else {
                prop_assert!(status == OWN_ERROR && has_conflict);
                prop_assert_eq!(differences(&tree(&scene.work), &before), "");
                scene.cordon(["commit", "b", "--force"]).run();
                prop_assert_eq!(&lines_by("box", &scene.host_sh(LINES).run().stdout), &boxs);
            }
            scene.cordon(["undo"]).run();
            prop_assert_eq!(differences(&tree(&scene.work), &before), "", "as uid {}", scene.uid);
            prop_assert_eq!(in_box(), boxs, "as uid {}", scene.uid);
        }
    }
}
