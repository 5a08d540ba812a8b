//! Recordings that no recorder made.

use std::fs::{self, File};

use cordon_log::schema::{Act, Event, Fact, Point, Seal};
use cordon_log::{Catalog, Recording, Writer};
use cordon_testkit::{OWN_ERROR, Scene, UNFAITHFUL};
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::record;

fn recording(scene: &Scene) -> Recording {
    let catalog = Catalog::in_state_directory(&scene.state);
    catalog.get(&catalog.find("b").unwrap())
}

/// Replaces a recording's events, with every hash in order.
fn forge(scene: &Scene, events: Vec<Event>) {
    let old = recording(scene);
    let header = old.read().unwrap().header().clone();
    let writer = Writer::new(File::create(&old.log).unwrap(), old.log, old.store, header, None).unwrap();
    assert!(writer.append(events, u64::MAX));
    writer.finish(Some(Seal::default())).unwrap();
}

fn events(scene: &Scene) -> Vec<Event> {
    recording(scene).read().unwrap().map(Result::unwrap).collect()
}

fn names_in(event: &mut Event) -> impl Iterator<Item = &mut Vec<u8>> {
    event.notes.iter_mut().filter_map(|note| match note.fact.as_mut()? {
        Fact::Path(path) | Fact::Directory(path) => Some(path),
        Fact::Descriptor(descriptor) => Some(&mut descriptor.path),
        Fact::Original(original) => Some(&mut original.path),
        _ => None,
    })
}

#[test]
fn forged_names_write_nothing_outside_the_folder() {
    let scene = Scene::user();
    let outside = scene.mkdir("outside");
    record(&scene, &format!("ln -s {} link; mkdir real; echo 1 >real/a; echo 2 >real/b", outside.display()));
    let mut forged = events(&scene);
    for name in forged.iter_mut().flat_map(names_in) {
        match &name[..] {
            path if path.ends_with(b"real/a") => *name = format!("{}/link/a", scene.work.display()).into(),
            path if path.ends_with(b"real/b") => *name = format!("{}{}/b", "/..".repeat(30), outside.display()).into(),
            _ => {}
        }
    }
    forge(&scene, forged);
    scene.cordon(["files", "b", "--to", "out"]).run();
    assert_eq!(scene.read(format!("out{}/b", outside.display())), "2\n");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn a_damaged_log_is_not_hidden_by_its_index() {
    let scene = Scene::user();
    record(&scene, "echo x >f");
    scene.cordon(["timeline", "b"]).run();
    let log = recording(&scene).log;
    let mut bytes = fs::read(&log).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(log, bytes).unwrap();
    for command in [&["timeline", "b"][..], &["why", "b", "f"], &["files", "b", "--to", "out"], &["pcap", "b", "-ox"]] {
        scene.cordon(command).status(UNFAITHFUL).run().says("damaged");
    }
    assert!(!scene.path("x").exists());
}

/// Changes one thing that an investigator reads.
fn garble(events: &mut [Event], chance: &mut TestRng) {
    let telling = Vec::from_iter((0..events.len()).filter(|index| {
        let event = &events[*index];
        !event.notes.is_empty() || event.outcome.is_some_and(|it| it.offset.is_some())
    }));
    let [one, other] = [(); 2].map(|()| telling[chance.random_range(0..telling.len())]);
    let number = [0, 1, 3, 4096, 1 << 31, 1 << 62, u64::MAX][chance.random_range(0..7)];
    let name =
        ["", "/", ".", "..", "d", "d/e", "d/e/d", "l", "l/l", "a\0b", "/proc/self/fd/3"][chance.random_range(0..11)];
    let copy = events[other].clone();
    let event = &mut events[one];
    match chance.next_u32() % 8 {
        0 => event.notes = copy.notes,
        1 => event.point = copy.point,
        2 => event
            .outcome
            .iter_mut()
            .for_each(|it| (it.result, it.offset) = (number as i64 >> 1 & i64::MAX, Some(number))),
        3 => event.actions.extend(copy.actions.into_iter().filter(|it| !matches!(it.act, Some(Act::Write(_))))),
        4 => *event = Event { time: event.time, ..copy },
        5 if matches!(event.point, Some(Point::Call(_))) => {
            let Some(Point::Call(call)) = &mut event.point else { return };
            call.args.iter_mut().filter(|_| chance.random()).for_each(|arg| *arg = number);
        }
        _ => names_in(event).filter(|_| chance.random()).for_each(|it| *it = name.into()),
    }
}

#[test]
fn nonsense_gets_an_answer_or_an_error() {
    let scene = Scene::user();
    scene.write("host/file", "text");
    record(&scene, "mkdir -p d/e; ln -s d l; cp host/file l/f; ln l/f g; mv host d/e; mv d m; cat g | cat >h; rm -r m");
    let (honest, mut chance) = (events(&scene), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    for round in 0..25 {
        let mut forged = honest.clone();
        (0..60).for_each(|_| garble(&mut forged, &mut chance));
        forge(&scene, forged);
        let folder = format!("out{round}");
        let questions: [&[&str]; _] = [
            &["timeline", "b"],
            &["why", "b", "h"],
            &["why", "b", "g", "--forward"],
            &["files", "b", "--to", &folder],
            &["report", "b", "-o", "page"],
        ];
        for question in questions {
            let answer = scene.cordon(question).any_status().run();
            let is_sane =
                [0, UNFAITHFUL, OWN_ERROR].contains(&answer.status) && !answer.stderr.contains("internal error");
            assert!(is_sane, "round {round}, {question:?}: {}", answer.stderr);
        }
    }
}
