//! Each way in which cordon resumes a machine gives it a new generation, and so does a reset of its host.

use std::os::unix::fs::FileExt;

use cordon_testkit::{Cmd, Scene, until};

use crate::{distinct, write_page};

const PROGRAM: &str = include_str!("programs/resets.pl");

/// Runs the program in `m`, until it has seen so many resets.
fn watch(scene: &Scene, options: &[&str], resets: u32) -> Cmd {
    scene.cordon(["run", "--box", "m"]).args(options).args(["--", "perl", "-e", PROGRAM, &resets.to_string()])
}

#[test]
fn starts_and_clones_and_replays_brought_to_life_all_differ_but_a_replay_does_not() {
    let scene = Scene::caller();
    scene.write("resets.pl", PROGRAM);
    scene.machine("m").args(["--copy", "resets.pl:/"]).run();
    scene.cordon(["clone", "m", "twin"]).run();
    let script = "perl /resets.pl 0";
    let recorded = scene.sh_with("m", &["--record"], script).run().stdout;
    assert_eq!(scene.cordon(["replay", "m"]).run().stdout, recorded);
    let started = ["m", "m", "twin"].map(|name| scene.sh(name, script).run().stdout);
    let revived = [(); 2].map(|()| scene.cordon(["shell", "m.1", "--at", "1"]).stdin(script).run().stdout);
    assert_eq!(distinct(&[recorded, started.concat(), revived.concat()].concat()), [6, 6]);
}

#[test]
fn no_program_draws_a_random_byte_between_a_restore_and_the_kernels_reseeding() {
    let scene = Scene::caller();
    // This kernel has no driver for vmgenid.
    let kernel = scene.host_sh("ls \"$0\"/linux-bookworm/boot/vmlinuz-*").arg(scene.cache()).run().stdout;
    scene.machine("m").args(["--kernel", kernel.trim()]).run();
    watch(&scene, &["--detach"], 2).run();
    let logs = || scene.service_output("m");
    until("it has begun", || logs().lines().count() == 1);
    scene.cordon(["snapshot", "m", "s"]).run();
    for restores in 1..=3 {
        scene.cordon(["restore", "m", "s"]).run();
        until("it has seen the reset", || logs().lines().count() == 1 + restores);
    }
    assert_eq!(distinct(&logs()), [4, 4]);
}

#[test]
fn a_host_that_is_restored_passes_that_on_to_its_guests() {
    let scene = Scene::caller();
    let page = std::fs::File::options().write(true).open(write_page(&scene)).unwrap();
    scene.machine("m").run();
    for options in [&[][..], &["--record"]] {
        let run = watch(&scene, options, 2).env("CORDON_RESET_PAGE", scene.path("page")).spawn();
        for (seen, is_suspended) in [(1, false), (2, true)] {
            until("the guest has shown its generation", || run.stdout().lines().count() == seen);
            is_suspended.then(|| scene.cordon(["suspend", "m"]).run());
            page.write_all_at(&[seen as u8], 104).unwrap();
            is_suspended.then(|| scene.cordon(["resume", "m"]).run());
        }
        let shown = run.wait().stdout;
        assert_eq!(distinct(&shown), [3, 3]);
        if !options.is_empty() {
            assert_eq!(scene.cordon(["replay", "m"]).run().stdout, shown);
        }
    }
}
