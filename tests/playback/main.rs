//! The plain replay driver, started at a checkpoint. No command does that, so these tests call the library.
//!
//! Replay needs a process with one thread, so they have their own harness and run one at a time.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use cordon_log::{Catalog, CheckpointPosition, Recording};
use cordon_replay::{Limits, Options, ReplayHooks, Replayed, Scope, replay};
use cordon_testkit::{Scene, UNFAITHFUL, until};
use libtest_mimic::{Arguments, Trial};

fn main() {
    let tests: [(&str, fn()); 3] = [
        ("the_rest_of_the_output_comes_without_reading_the_log_before", the_rest_of_the_output_comes),
        ("other_processes_join_at_their_own_checkpoint_or_exec", other_processes_join),
        ("threads_signals_and_shared_memory_go_on", threads_signals_and_shared_memory_go_on),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials.into()).exit()
}

struct Output(Vec<u8>);

impl ReplayHooks for Output {
    fn on_output(&mut self, _channel: u32, bytes: &[u8]) -> io::Result<()> {
        self.0.extend(bytes);
        Ok(())
    }
}

struct Run {
    scene: Scene,
    stdout: String,
    recording: Recording,
    checkpoints: Vec<CheckpointPosition>,
}

impl Run {
    /// Builds `./program` from a file under `tests/`, and records a shell command.
    fn new(source: &str, command: &str) -> Self {
        let (scene, source) = (Scene::caller(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(source));
        scene.host("gcc").args(["-O1", "-pthread", "-DROUNDS=24", "-o", "program"]).arg(source).run();
        let record = ["run", "--box", "b", "--record", "--checkpoint-every", "10ms", "--", "sh", "-c", command];
        let stdout = scene.cordon(record).run().stdout;
        let catalog = Catalog::in_state_directory(&scene.state);
        let recording = catalog.get(&catalog.find("b").unwrap());
        Self { checkpoints: recording.checkpoints().unwrap(), scene, stdout, recording }
    }

    fn replay_from(&self, checkpoint: usize) -> (Replayed, String) {
        until("other threads have ended", || fs::read_dir("/proc/self/task").unwrap().count() == 1);
        let scope = Scope::FromCheckpoint(self.checkpoints[checkpoint]);
        let (options, mut output) =
            (Options { limits: Limits::usual(Duration::ZERO), scope, until: None }, Output(vec![]));
        (replay(&self.recording, options, &mut output).unwrap(), String::from_utf8(output.0).unwrap())
    }
}

fn the_rest_of_the_output_comes() {
    let run = Run::new("debug/programs/tides.c", "exec ./program");
    let whole = run.recording.inventory().unwrap();
    File::options().write(true).open(&run.recording.log).unwrap().write_all_at(&[0xff; 1000], 6000).unwrap();
    run.scene.cordon(["verify", "b"]).status(UNFAITHFUL).run();

    let middle = run.checkpoints.len() / 2;
    let (replayed, output) = run.replay_from(middle);
    assert!((1..30).contains(&output.lines().count()) && run.stdout.ends_with(&output), "{output}");
    assert_eq!((replayed.skipped, replayed.head, replayed.seal.is_some()), (0, whole.head, true));
    assert_eq!(replayed.events, whole.events - run.checkpoints[middle].events);
}

fn other_processes_join() {
    let run = Run::new("debug/programs/tides.c", "./program & ./program; wait; /bin/echo child; echo shell");
    let (replayed, output) = run.replay_from(run.checkpoints.len() / 5);
    assert!(replayed.skipped > 0 && output.contains("child\n"), "{replayed:?} {output}");
    let last_sums = Vec::from_iter(run.stdout.lines().rev().skip(2).take(2));
    assert!(last_sums.iter().all(|sum| output.lines().any(|line| line == *sum)), "{output}");
    assert!(output.lines().count() > 30, "only one program was replayed: {output}");
}

fn threads_signals_and_shared_memory_go_on() {
    for case in ["racing_threads", "spinning_processes", "timer_in_float_loops"] {
        let run = Run::new(&format!("replay/cases/{case}.c"), "exec ./program");
        let (_, output) = run.replay_from(run.checkpoints.len() / 2);
        assert!(!output.is_empty() && run.stdout.ends_with(&output), "{case}: {output}");
    }
}
