//! The culprit search, on programs that say which byte they are about to spoil. A new case is one file in `cases/`.
//!
//! The search needs a process with one thread, so these tests have their own harness and run one at a time.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_debug::culprit::{self, Culprit, Damage};
use cordon_log::schema::{Act, Event, Fact, Part, Saved};
use cordon_log::{Catalog, Recording, Writer};
use cordon_replay::Limits;
use cordon_testkit::{Scene, until};
use libtest_mimic::{Arguments, Trial};

const RIGHT: u8 = 0x5a;

fn main() {
    let mut trials = Vec::new();
    for entry in fs::read_dir(cases()).unwrap() {
        let Some(name) = entry.unwrap().file_name().to_str().unwrap().strip_suffix(".c").map(str::to_owned) else {
            continue;
        };
        trials.push(trial(name.clone(), move || is_traced_to_its_line(&name)));
    }
    trials.extend([
        trial("inputs", the_last_inputs_leave_out_the_loaders),
        trial("cores", the_cores_show_the_byte_before_the_write),
        trial("unknown_value", with_no_right_value_the_last_change_is_the_culprit),
        trial("innocence", a_byte_that_nothing_spoiled_has_no_culprit),
        trial("checkpoints", the_search_reads_nothing_before_the_checkpoint_that_it_needs),
        trial("forgeries", a_forged_checkpoint_ends_the_search_in_good_order),
        trial("unsealed", a_log_that_stops_short_will_do),
    ]);
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit()
}

fn trial(name: impl Into<String>, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/culprit/cases")
}

/// A recorded run of a case, with the alarm at its very end.
struct Run {
    scene: Scene,
    source: String,
    recording: Recording,
    damage: Damage,
}

impl Run {
    fn new(case: &str, optimisation: &str, options: &[&str]) -> Self {
        let (scene, source) = (Scene::caller(), cases().join(case).with_extension("c"));
        scene.host("gcc").args(["-g", optimisation, "-pthread", "-o", "case"]).arg(&source).run();
        let run =
            scene.cordon(["run", "--box", "b", "--record"]).args(options).args(["--", "./case"]).any_status().run();
        let (pid, address) = run.stdout.trim().split_once(" 0x").expect(&run.stderr);
        let catalog = Catalog::in_state_directory(&scene.state);
        let recording = catalog.get(&catalog.find("b").unwrap());
        let events = Vec::from_iter(recording.read().unwrap().map(Result::unwrap));
        let damage = Damage {
            pid: pid.parse().unwrap(),
            address: u64::from_str_radix(address, 16).unwrap(),
            expected: Some(RIGHT),
            clean_at: events.iter().find(|event| event.acts().any(|act| matches!(act, Act::Output(_)))).unwrap().time,
            alarm_at: events[events.len() - 1].time,
        };
        Self { scene, source: fs::read_to_string(source).unwrap(), recording, damage }
    }

    fn events(&self) -> Vec<Event> {
        self.recording.read().unwrap().map(Result::unwrap).collect()
    }

    /// Replaces the log with an unsealed one.
    fn rewrite(&self, events: Vec<Event>) {
        let (header, Recording { log, store }) =
            (self.recording.read().unwrap().header().clone(), self.recording.clone());
        let writer = Writer::new(File::create(&log).unwrap(), log, store, header, None).unwrap();
        assert!(writer.append(events, u64::MAX));
        writer.finish(None).unwrap();
    }

    fn try_search(&self, damage: Damage, limits: Limits) -> cordon_debug::Result<Option<Culprit>> {
        until("other threads have ended", || fs::read_dir("/proc/self/task").unwrap().count() == 1);
        culprit::find(&self.recording, damage, &self.scene.work, limits)
    }

    fn search(&self, damage: Damage) -> Option<Culprit> {
        self.try_search(damage, Limits::usual(Duration::ZERO)).unwrap()
    }

    /// The number of the line with `text`, and what follows that there.
    fn line_with(&self, text: &str) -> (u32, &str) {
        (1..).zip(self.source.lines()).find_map(|(number, line)| Some((number, line.split_once(text)?.1))).unwrap()
    }
}

/// The innermost line that is the case's own.
fn line_of(culprit: &Culprit) -> Option<u32> {
    culprit.stack.iter().find(|frame| frame.module.ends_with("/case"))?.line
}

fn is_traced_to_its_line(case: &str) {
    for (optimisation, options) in [("-O0", &[][..]), ("-O2", &["--strict"]), ("-O1", &["--checkpoint-every", "10ms"])]
    {
        let run = Run::new(case, optimisation, options);
        let culprit = run.search(run.damage).expect("a culprit");
        let (line, instruction) = run.line_with("/* CULPRIT");
        assert_eq!(line_of(&culprit), Some(line), "{optimisation} {options:?}: {culprit:#?}");
        assert!(culprit.instruction.starts_with(instruction.trim_matches([' ', '*', '/'])), "{culprit:#?}");
        assert_eq!(culprit.call, instruction.contains("syscall").then_some("read"));
        assert_eq!(culprit.pid != run.damage.pid, case == "by_an_ancestor");
    }
}

fn the_last_inputs_leave_out_the_loaders() {
    let run = Run::new("read_past_the_end", "-O1", &[]);
    let Culprit { inputs, event, .. } = run.search(run.damage).unwrap();
    let read = Vec::from_iter(inputs.iter().map(|it| (it.call, it.source.as_str(), &it.bytes[..])));
    assert_eq!(read, [("read", "pipe", &b"one"[..]), ("read", "pipe", b"two"), ("read", "pipe", b"three and")]);
    assert_eq!(inputs[2].event, event);
}

fn the_cores_show_the_byte_before_the_write() {
    let run = Run::new("racing_threads", "-O0", &[]);
    let Culprit { clean_core, culprit_core, .. } = run.search(run.damage).unwrap();
    let gdb = |core: &Path| {
        let commands = ["-nx", "-batch", "-ex", "p/x byte", "-ex", "p counts[1]", "-ex", "thread apply all bt", "case"];
        run.scene.host("gdb").args(commands).arg(core).run()
    };
    gdb(&clean_core).shows("$1 = 0x5a\n$2 = 0\n").shows(" in announce ");
    gdb(&culprit_core).shows("$1 = 0x5a\n$2 = 15000000\n").shows("/* CULPRIT */").shows("Thread 2 ").shows(" in main ");
}

fn with_no_right_value_the_last_change_is_the_culprit() {
    let run = Run::new("last_of_many_owners", "-O0", &[]);
    let culprit = run.search(Damage { expected: None, ..run.damage }).unwrap();
    assert_eq!(line_of(&culprit), Some(run.line_with("byte = 3").0));
}

fn a_byte_that_nothing_spoiled_has_no_culprit() {
    let run = Run::new("long_copy", "-O0", &[]);
    assert!(run.search(Damage { address: run.damage.address + 9, expected: Some(0), ..run.damage }).is_none());
    assert!(run.search(Damage { address: 8, ..run.damage }).is_none());
}

fn a_log_that_stops_short_will_do() {
    let run = Run::new("killed_in_mid_stretch", "-O0", &[]);
    run.rewrite(run.events().into_iter().take_while(|event| event.time <= run.damage.clean_at).collect());
    assert_eq!(line_of(&run.search(run.damage).unwrap()), Some(run.line_with("/* CULPRIT").0));
}

fn the_search_reads_nothing_before_the_checkpoint_that_it_needs() {
    let run = Run::new("late_in_a_long_run", "-O0", &["--checkpoint-every", "20ms"]);
    File::options().write(true).open(&run.recording.log).unwrap().write_all_at(&[0xff; 500], 6000).unwrap();
    assert!(run.recording.inventory().is_err());
    let culprit = run.search(run.damage).unwrap();
    assert_eq!(line_of(&culprit), Some(run.line_with("/* CULPRIT").0));
    // It was opened before the checkpoint.
    assert_eq!(culprit.inputs.last().unwrap().source, "/dev/zero");
}

fn a_forged_checkpoint_ends_the_search_in_good_order() {
    let run = Run::new("late_in_a_long_run", "-O0", &["--checkpoint-every", "20ms"]);
    let forgeries: [fn(&mut Part); 7] = [
        |part| {
            if let Part::Space(space) = part {
                space.stream += 1
            }
        },
        |part| {
            if let Part::Task(task) = part {
                task.task = 0
            }
        },
        |part| {
            if let Part::Task(task) = part {
                task.registers.general.fill(u64::MAX)
            }
        },
        |part| {
            if let Part::Task(task) = part {
                task.registers.extended = vec![0xff; 9000]
            }
        },
        |part| {
            if let Part::Action(action) = part {
                action.act = Some(Act::Release(1))
            }
        },
        |part| {
            if let Part::Action(action) = part
                && let Some(Act::Map(map)) = &mut action.act
            {
                map.address = 0x7000_0000
            }
        },
        |part| {
            if let Part::Action(action) = part
                && let Some(Act::Write(write)) = &mut action.act
            {
                write.data.offset = u64::MAX
            }
        },
    ];
    let honest = run.events();
    for (index, forge) in forgeries.into_iter().enumerate() {
        let mut events = honest.clone();
        for note in events.iter_mut().flat_map(|event| &mut event.notes) {
            if let Some(Fact::Saved(Saved { part: Some(part) })) = &mut note.fact {
                forge(part);
            }
        }
        run.rewrite(events);
        let outcome =
            run.try_search(run.damage, Limits { patience: Duration::from_secs(5), ..Limits::usual(Duration::ZERO) });
        assert!(!matches!(outcome, Ok(Some(_))), "forgery {index}: {outcome:?}");
    }
}
