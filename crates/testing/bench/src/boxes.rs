//! What a plain box costs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_testkit::{Cmd, Disk, Scene, Signal, until};

use crate::c_project;
use crate::figure::{Figure, Series, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] = &[
    Row {
        name: "startup",
        about: "`true` in a new box, against bubblewrap with like overlays",
        runs: 500,
        measure: startup,
    },
    Row { name: "home", about: "the same from a project in a home of 100,000 files", runs: 300, measure: home },
    Row { name: "end", about: "a small run, while another process dirties the disk", runs: 20, measure: end },
    Row { name: "build", about: "`make -j2` of zstd in a box, against native", runs: 5, measure: build },
    Row { name: "idle", about: "the memory of 200 idle boxes at once", runs: 1, measure: idle },
    Row { name: "review", about: "diff and commit of 100,000 new files, against 10,000", runs: 1, measure: review },
    Row { name: "pin", about: "`--pin` of 50,000 files, with and without shared blocks", runs: 3, measure: pin },
];

fn startup(runs: usize) -> Vec<Figure> {
    vec![against_bubblewrap("start-up", &Scene::user(), &[], runs)]
}

fn home(runs: usize) -> Vec<Figure> {
    let mut scene = Scene::user();
    let script =
        "cd; mkdir -p .ssh .aws .cache/pip .cargo .config/gh; touch .ssh/id .aws/credentials .bashrc .bash_history
        for p in $(seq 100); do git init -q src/$p
            for d in $(seq 10); do mkdir src/$p/$d; (cd src/$p/$d; touch $(seq 100)); done
        done; cd src/1; git add [0-9]*; sync";
    scene.host_sh(script).run();
    scene.work = scene.home.join("src/1");
    // That starts a network stack too, which bubblewrap has no like of.
    let veiled = against_bubblewrap("the large home with a way out", &scene, &["--allow", "192.0.2.1"], runs);
    let plain = against_bubblewrap("start-up in a large home", &scene, &[], runs);
    scene.host_sh("for p in ~/src/*; do touch $p/.env; done; rm $CORDON_HOME/searches.json; sync").run();
    let with_secrets = against_bubblewrap("the same with 100 .env files", &scene, &[], runs);
    vec![plain, with_secrets, Figure { limit: None, ..veiled }]
}

fn against_bubblewrap(name: &str, scene: &Scene, options: &[&str], runs: usize) -> Figure {
    let has_overlays = scene.host_sh("bwrap --help || true").run().stdout.contains("--overlay");
    assert!(has_overlays, "this row needs bubblewrap 0.11 or later, which can mount overlays");
    let boxed = |argv: &[&str]| scene.cordon(["run"]).args(options).arg("--").args(argv);
    let overlays = mount_points(&boxed(&["grep", " - overlay ", "/proc/self/mountinfo"]).run().stdout);
    let milliseconds = |command| 1000.0 * seconds(command);
    let series = alternate(
        runs,
        &[
            ("cordon", &|| milliseconds(boxed(&["true"]))),
            ("bwrap", &|| milliseconds(bubblewrap(scene, &overlays, true))),
            ("bwrap with layers in memory", &|| milliseconds(bubblewrap(scene, &overlays, false))),
        ],
    );
    Figure { name: format!("{name}, {} overlays", overlays.len()), unit: "ms", series, limit: Some(1.5) }
}

fn end(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    let small_run = || {
        let time = 1000.0 * seconds(scene.sh("b", "echo changed >note"));
        scene.cordon(["rm", "b"]).run();
        time
    };
    let beside_a_writer = || {
        let mut writer = scene
            .host_sh(
                "head -c 512M /dev/zero >dirt; touch ready; exec dd if=/dev/zero of=dirt bs=1M count=1000 conv=notrunc",
            )
            .any_status()
            .spawn();
        until("the disk is dirty", || scene.path("ready").exists());
        let time = small_run();
        if writer.is_running() {
            writer.signal(Signal::KILL);
        }
        writer.wait();
        scene.host_sh("rm dirt ready; sync").run();
        time
    };
    let series = alternate(runs, &[("beside a writer", &beside_a_writer), ("alone", &small_run)]);
    vec![Figure { name: "a run that changes one file".into(), unit: "ms", series, limit: None }]
}

fn mount_points(mountinfo: &str) -> BTreeSet<PathBuf> {
    mountinfo.lines().filter_map(|line| line.split(' ').nth(4)).map(PathBuf::from).collect()
}

/// `true` under bubblewrap, with an overlay wherever a box has one. The upper layers' folders are made beforehand, and
/// not timed. Rootless, a folder with mounts beneath it cannot be a lower layer, so an empty one stands in for it.
fn bubblewrap(scene: &Scene, overlays: &BTreeSet<PathBuf>, on_disk: bool) -> Cmd {
    let mounts = mount_points(&fs::read_to_string("/proc/self/mountinfo").expect("the mount table"));
    let layers = scene.top.join("layers");
    scene.host_sh("test ! -e layers || { chmod -R u+rwx layers; rm -r layers; }").current_dir(&scene.top).run();
    let mut command = scene.host("bwrap").args(["--unshare-all", "--die-with-parent", "--chdir", "/"]);
    for (number, at) in overlays.iter().enumerate() {
        let [empty, upper, work] =
            ["empty", "upper", "work"].map(|name| scene.mkdir(layers.join(format!("{number}/{name}"))));
        let holds_mounts = mounts.iter().any(|mount| mount != at && mount.starts_with(at));
        command = command.arg("--overlay-src").arg(if holds_mounts { &empty } else { at });
        command = if on_disk {
            command.arg("--overlay").args([&upper, &work, at])
        } else {
            command.arg("--tmp-overlay").arg(at)
        };
    }
    for link in ["/bin", "/lib", "/lib64"] {
        if let Ok(target) = fs::read_link(link) {
            command = command.arg("--symlink").arg(target).arg(link);
        }
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run", "true"])
}

fn build(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    c_project::unpack(&scene);
    let then = |time: f64, tidy: Cmd| {
        tidy.run();
        time
    };
    let boxed = || then(seconds(scene.cordon(["run", "--box", "b", "--", "make", "-j2"])), scene.cordon(["rm", "b"]));
    let native = || then(seconds(scene.host("make").arg("-j2")), scene.host("make").arg("clean"));
    let series = alternate(runs, &[("box", &boxed), ("native", &native)]);
    vec![Figure { name: "C build".into(), unit: "s", series, limit: Some(1.15) }]
}

fn idle(runs: usize) -> Vec<Figure> {
    const BOXES: usize = 200;
    let sample = |_| {
        let scene = Scene::user();
        for number in 0..BOXES {
            scene.cordon(["run", "--box", &format!("idle-{number}"), "--detach", "--", "sleep", "infinity"]).run();
        }
        let sleepers =
            || processes_of(&scene).filter(|it| fs::read(it.join("comm")).is_ok_and(|name| name == b"sleep\n"));
        until("every box is idle", || sleepers().count() == BOXES);
        processes_of(&scene).map(|process| pss(&process)).sum::<f64>() / BOXES as f64 / 1e6
    };
    let series = vec![Series { name: "PSS", samples: (0..runs).map(sample).collect() }];
    vec![Figure { name: format!("memory of each of {BOXES} idle boxes"), unit: "MB", series, limit: Some(2.0) }]
}

/// The `/proc` folder of every process that descends from one of the scene's commands: each inherits its state directory.
fn processes_of(scene: &Scene) -> impl Iterator<Item = PathBuf> {
    let variable = format!("CORDON_HOME={}\0", scene.state.display());
    let all = fs::read_dir("/proc").expect("/proc").flatten().map(|entry| entry.path());
    all.filter(move |process| {
        fs::read(process.join("environ")).is_ok_and(|it| String::from_utf8_lossy(&it).contains(&variable))
    })
}

fn pss(process: &Path) -> f64 {
    let rollup = fs::read_to_string(process.join("smaps_rollup")).expect("a process's memory");
    let kibibytes =
        rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    1024.0 * kibibytes.expect("a line for PSS")
}

fn review(runs: usize) -> Vec<Figure> {
    let boxed = |folders: usize| {
        let scene = Scene::user();
        let script =
            format!("for d in $(seq {folders}); do mkdir $d; for f in $(seq 100); do echo $d $f >$d/$f; done; done");
        scene.sh("b", &script).run();
        scene
    };
    let (large, small) = (boxed(1000), boxed(100));
    let diff = |scene: &Scene| seconds(scene.cordon(["diff", "b"]));
    // The small diff is over too soon for one sample to say much.
    let diffs = alternate(9 * runs, &[("100,000", &|| diff(&large)), ("10,000", &|| diff(&small))]);
    let commit = |folders| {
        let scene = boxed(folders);
        // A commit waits for the disk, so it must not find others' writes waiting.
        scene.host("sync").run();
        seconds(scene.cordon(["commit", "b"]))
    };
    let commits = alternate(runs, &[("100,000", &|| commit(1000)), ("10,000", &|| commit(100))]);
    let figure = |name: &str, series| Figure { name: name.into(), unit: "s", series, limit: Some(12.0) };
    vec![figure("diff, by number of files", diffs), figure("commit, by number of files", commits)]
}

fn pin(runs: usize) -> Vec<Figure> {
    let figure = |name: &str, scene: &Scene, limit| {
        scene
            .host_sh("for d in $(seq 500); do mkdir $d; head -c 500000 /dev/urandom | split -b 5000 - $d/; done")
            .run();
        let sample = || {
            // A pin waits for the disk, so it must not find others' writes waiting.
            scene.host("sync").run();
            let taken = seconds(scene.cordon(["create", "b", "--pin", "."]));
            scene.cordon(["rm", "b"]).run();
            taken
        };
        Figure { name: name.into(), unit: "s", series: alternate(runs, &[("pin", &sample)]), limit }
    };
    // The disk's mount namespace ends with its thread.
    let on_xfs =
        || Some(figure("pin 50,000 files on XFS", &Disk::with_xfs(Scene::user(), 2 << 30)?.with_work(), Some(1.0)));
    let shared = std::thread::scope(|scope| scope.spawn(on_xfs).join()).expect("a figure for XFS");
    shared.into_iter().chain([figure("pin 50,000 files in /var/tmp", &Scene::user(), None)]).collect()
}
