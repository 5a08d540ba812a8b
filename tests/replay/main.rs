//! Replay, case by case.
//!
//! A case is one small program: a C file in `cases/`, or a shell file in `programs/` that drives real programs from a
//! function `main`, after an optional `prepare`. Each is run natively, recorded with the agent and with `--strict`, and
//! replayed. A replay must print exactly what its recording printed. The recorded run must end as the native one did, and
//! agree with it on the lines that start with `= `; anything else may differ, and should. So must a run under the guard.
//! Outside the thorough tier, `--strict` is tried only on the unoptimised build of each C file.

mod calls;
mod recorder;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use cordon_log::Reader;
use cordon_log::schema::Event;
use cordon_testkit::{Cmd, Output, Scene, is_thorough};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let mut trials = recorder::trials();
    trials.extend(calls::trials());
    for source in files("cases", "c") {
        trials.push(trial(&format!("cases::{}", stem(&source)), move || case(&source)));
    }
    for script in files("programs", "sh") {
        trials.push(trial(&format!("programs::{}", stem(&script)), move || program(&script)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test();
        Ok(())
    })
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/replay")
}

fn files(beneath: &str, extension: &str) -> Vec<PathBuf> {
    let paths = folder().join(beneath).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    paths.sort();
    paths
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into_owned()
}

/// Builds `./program` in the scene, from a source that may include `case.h`.
fn compile(scene: &Scene, source: &Path, flags: &[&str]) {
    let mut gcc = Command::new("gcc");
    gcc.args(["-pthread", "-fexceptions", "-I"]).arg(folder().join("cases")).args(flags).arg(source);
    let built = gcc.arg("-o").arg(scene.path("program")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
}

fn events(scene: &Scene, name: &str) -> Vec<Event> {
    Reader::open(&scene.state.join("recordings").join(name)).unwrap().map(Result::unwrap).collect()
}

fn case(source: &Path) {
    // Only the recorder sees every syscall begin, and so can resume any that an ignored signal has cut short.
    let needs_recorder = ["interrupted_calls", "outrunning_timers", "whole_transfers", "ignored_timer", "time_limits"];
    let is_alike_guarded = !needs_recorder.contains(&&*stem(source));
    for (flags, strict) in [(&["-O0"][..], true), (&["-O2", "-static"], is_thorough())] {
        let scene = Scene::user();
        compile(&scene, source, flags);
        compare(&scene, &["./program"], Also { guarded: is_alike_guarded, strict }, |command| command);
    }
}

fn program(script: &Path) {
    // Compilers are often installed where only their owner can run them.
    let scene = Scene::caller();
    scene.write("case.sh", std::fs::read(script).unwrap());
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let equip = |command: Cmd| command.env("PATH", &path).env("SYSROOT", String::from_utf8_lossy(&sysroot).trim());
    equip(scene.host("bash")).args(["-ec", "prepare() { :; }; . ./case.sh; prepare"]).run();
    let also = Also { guarded: true, strict: is_thorough() };
    assert_eq!(compare(&scene, &["bash", "-ec", ". ./case.sh; main"], also, equip), 0);
}

/// The ways to run a case, besides natively and with the agent.
struct Also {
    guarded: bool,
    strict: bool,
}

/// Returns the status that every run ended with.
fn compare(scene: &Scene, argv: &[&str], also: Also, equip: impl Fn(Cmd) -> Cmd) -> i32 {
    let settled =
        |output: &Output| Vec::from_iter(output.stdout.lines().filter(|it| it.starts_with("= ")).map(String::from));
    let native = equip(scene.host(argv[0])).args(&argv[1..]).any_status().run();
    assert!(!native.stdout.is_empty() && native.status != 99, "the case fails natively: {}", native.stderr);
    if also.guarded {
        let guarded = equip(scene.cordon(["run", "--rm", "--guard", "--"])).args(argv).status(native.status).run();
        assert_eq!(settled(&guarded), settled(&native), "guarded");
    }
    for mode in [&[][..]].into_iter().chain(also.strict.then_some(&["--strict"][..])) {
        let run = equip(scene.cordon(["run", "--rm", "--box", "b", "--record"])).args(mode).arg("--").args(argv);
        let recorded = run.status(native.status).run();
        assert_eq!(settled(&recorded), settled(&native), "recorded with {mode:?}");
        assert!(!recorded.stderr.contains("witnesses contradict"), "{}", recorded.stderr);
        let replayed = scene.cordon(["replay", "b"]).run();
        assert_eq!(replayed.stdout, recorded.stdout, "replayed with {mode:?}");
        assert!(recorded.stderr.starts_with(&replayed.stderr), "{:?} is not in {:?}", replayed.stderr, recorded.stderr);
    }
    native.status
}
