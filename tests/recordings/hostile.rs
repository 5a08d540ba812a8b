//! Recordings whose hashes are all in order, and whose events are meant to do harm.

use cordon_abi::agent::{DATA, ZONE};
use cordon_abi::nr;
use cordon_log::schema::*;
use cordon_testkit::{OWN_ERROR, Output, Scene, UNFAITHFUL};
use cordon_tracee::Register::{self, Cs, FsBase, Rip};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::{events, forge, record, recording};

const CODE: u64 = 0x1000_0000;
/// A terabyte of address space.
const VAST: u64 = 1 << 40;
/// `jmp .`
const ENDLESS: &[u8] = &[0xeb, 0xfe];
/// `movabs rax, VAST; again: mov [rax], al; add rax, 4096; jmp again`
const TOUCH_ALL: &[u8] = &[0x48, 0xb8, 0, 0, 0, 0, 0, 1, 0, 0, 0x88, 0x00, 0x48, 0x05, 0, 0x10, 0, 0, 0xeb, 0xf6];

fn event(point: Option<Point>, acts: impl IntoIterator<Item = Act>) -> Event {
    Event { stream: 1, task: 1, point, actions: acts.into_iter().map(Into::into).collect(), ..Event::default() }
}

fn map(address: u64, length: u64) -> Map {
    Map { address, length, protection: 7, ..Map::default() }
}

fn set(register: Register, value: u64) -> Act {
    Act::Registers(Registers { which: 1 << register as u32, general: vec![value], extended: Vec::new() })
}

fn fork(stream: u32) -> Act {
    Act::Spawn(Spawn { task: 1, pid: 1, stream, ..Spawn::default() })
}

/// A process that has `code`, takes more actions, and is then to run to a call.
fn process(code: &[u8], more: impl IntoIterator<Item = Act>) -> Vec<Event> {
    let start =
        [Act::Begin(Begin::default()), Act::Map(map(CODE, 4096)), Act::write(CODE, code.to_vec()), set(Rip, CODE)];
    vec![event(None, start.into_iter().chain(more)), event(Some(Point::Call(Call::default())), [])]
}

/// A scene with a recording `b` to forge.
fn scene() -> Scene {
    let scene = Scene::user();
    record(&scene, "b", "true").run();
    scene
}

#[track_caller]
fn replay(scene: &Scene, forged: Vec<Event>, status: i32) -> Output {
    forge(scene, "b", |_, events| *events = forged);
    scene.cordon(["replay", "b", "--memory", "200M", "--patience", "2"]).status(status).run()
}

#[test]
fn an_endless_loop_is_given_up_on_whatever_time_the_log_claims() {
    let mut events = process(ENDLESS, []);
    events[1].time = u64::MAX;
    let scene = scene();
    replay(&scene, events, OWN_ERROR).says("towards event 2").says("--patience");

    // Nor do its times earn it more patience than usual once it has travelled.
    scene.cordon(["export", "b", "run.cordon"]).run();
    scene.cordon(["import", "run.cordon"]).run();
    assert!(recording(&scene, "b.2").time_taken().is_zero());
}

#[test]
fn memory_is_bounded_however_it_is_asked_for() {
    let scene = scene();
    let content = recording(&scene, "b").inventory().unwrap().contents[0];
    let length = recording(&scene, "b").store.size(content).unwrap();
    let data = Data { content: content.0.to_vec(), length, ..Data::default() };
    let places = || (0..50_000).map(move |index| index * length);
    let object = || Act::Resize(Resize { object: 1, size: VAST });
    let private = Act::Map(map(VAST, VAST));
    let shared = Act::Map(Map { object: 1, shared: true, ..map(VAST, VAST) });
    let threads = (2..60_000).map(|task| Act::Spawn(Spawn { task, stream: 1, ..Spawn::default() }));
    let full =
        Act::Registers(Registers { extended: [vec![7], vec![0; 671], vec![1]].concat(), ..Registers::default() });
    let attempts = [
        process(TOUCH_ALL, [private.clone()]),
        process(TOUCH_ALL, [object(), shared]),
        process(ENDLESS, [private].into_iter().chain(places().map(|at| Act::write(VAST + at, data.clone())))),
        process(
            ENDLESS,
            [object()]
                .into_iter()
                .chain(places().map(|offset| Act::Amend(Amend { object: 1, offset, data: data.clone() }))),
        ),
        process(ENDLESS, [full].into_iter().chain(threads)),
    ];
    for forged in attempts {
        forge(&scene, "b", |_, events| *events = forged);
        scene.cordon(["replay", "b", "--memory", "50M"]).status(OWN_ERROR).run().says("more than 50M of memory");
    }
}

#[test]
fn a_fork_bomb_is_refused() {
    let scene = scene();
    forge(&scene, "b", |_, events| *events = process(ENDLESS, (2..100_000).map(fork)));
    scene.cordon(["replay", "b", "--memory", "100M"]).status(OWN_ERROR).run().says("more than 100M of memory");
}

#[test]
fn impossible_events_are_named() {
    let scene = scene();
    let landmark = |address: u64, pages: Vec<u64>| {
        let mut events = process(ENDLESS, []);
        let (general, checksums) = (vec![address; 27], vec![0; pages.len()]);
        events[1].point =
            Some(Point::Landmark(Box::new(Landmark { general, pages, checksums, ..Landmark::default() })));
        events
    };
    let stray = Event { stream: 9, ..event(Some(Point::Call(Call::default())), []) };
    let attempts = [
        (process(ENDLESS, [set(Cs, 0x10)]), "impossible registers"),
        (process(ENDLESS, [set(FsBase, u64::MAX)]), "impossible registers"),
        (process(ENDLESS, [Act::Map(map(VAST, 1 << 60))]), "fails here"),
        (process(ENDLESS, [Act::Map(map(ZONE - 4096, 8192))]), "cordon's own memory"),
        (process(ENDLESS, [Act::write(ZONE, ENDLESS.to_vec())]), "cordon's own memory"),
        (process(ENDLESS, [Act::write(DATA, vec![1])]), "cordon's own memory"),
        (process(ENDLESS, [Act::write(VAST, vec![1])]), "nothing is mapped"),
        (process(ENDLESS, [Act::Resize(Resize { object: 1, size: u64::MAX })]), "impossible size"),
        (process(ENDLESS, [Act::Map(Map { object: 7, ..map(VAST, 4096) })]), "does not exist"),
        (process(ENDLESS, [fork(2), fork(2)]), "two processes have one stream"),
        (landmark(ZONE - 2, vec![]), "cordon's own memory"),
        (landmark(CODE, vec![1, 0, 0]), "an impossible event"),
        (vec![stray], "belongs to no process"),
    ];
    for (events, what) in attempts {
        replay(&scene, events, UNFAITHFUL).says(what);
    }
}

#[test]
fn a_call_cannot_make_replay_read_all_that_can_be_mapped() {
    let scene = Scene::user();
    crate::compile(&scene, "vast", "#include <unistd.h>\nint main(void) { write(1, \"\", 1L << 46); }");
    scene.cordon(["run", "--box", "b", "--record", "--strict", "--", "./vast"]).any_status().run();
    let mut forged = events(&scene, "b");
    let write = forged.iter_mut().find(|it| matches!(&it.point, Some(Point::Call(call)) if call.number == nr::write));
    write.unwrap().outcome = Some(Outcome { result: 1 << 46, ..Outcome::default() });
    replay(&scene, forged, UNFAITHFUL).says("more than any call can");
}

/// Overwrites one number in an event, or moves, repeats or drops the event.
fn mutate(events: &mut Vec<Event>, (which, choice, value): (prop::sample::Index, usize, u64)) {
    let index = which.index(events.len());
    let Event { stream, task, after, point, outcome, actions, .. } = &mut events[index];
    let mut numbers: Vec<&mut u64> = Vec::new();
    if let Some(Point::Call(call)) = point {
        numbers.extend(&mut call.args);
    }
    for act in actions.iter_mut().filter_map(|action| action.act.as_mut()) {
        match act {
            Act::Write(Write { address, data }) => numbers.extend([address, &mut data.offset, &mut data.length]),
            Act::Map(Map { address, length, offset, .. }) => numbers.extend([address, length, offset]),
            Act::Unmap(span) | Act::Protect(span) => numbers.extend([&mut span.address, &mut span.length]),
            Act::Registers(registers) | Act::Spawn(Spawn { registers, .. }) => numbers.extend(&mut registers.general),
            Act::StackLimit(limit) => numbers.push(limit),
            _ => {}
        }
    }
    match choice % 12 {
        0 => *stream = value as u32 % 5,
        1 => *task = value as u32 % 5,
        2 => after.push(value as u32 % 5),
        3 => *outcome = Some(Outcome { result: value as i64, ..Outcome::default() }),
        4 => *point = None,
        5 => actions.reverse(),
        6 => events.insert(index, events[value as usize % events.len()].clone()),
        7 => drop(events.remove(index)),
        _ => {
            let count = numbers.len().max(1);
            numbers.into_iter().skip(choice / 12 % count).take(1).for_each(|number| *number = value);
        }
    }
}

#[test]
fn no_change_to_a_real_recording_makes_replay_panic_or_hang() {
    let scene = Scene::user();
    record(&scene, "b", "echo one | cat").run();
    let real = events(&scene, "b");
    let value = prop_oneof![any::<u64>(), 0..5000u64, (0..64u32).prop_map(|bit| 1 << bit), Just(u64::MAX), Just(ZONE)];
    let changes = prop::collection::vec((any::<prop::sample::Index>(), any::<usize>(), value), 1..6);
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, failure_persistence: None, ..Default::default() };
    let outcome = TestRunner::new(config).run(&changes, |changes| {
        let mut forged = real.clone();
        changes.into_iter().for_each(|change| mutate(&mut forged, change));
        forge(&scene, "b", |_, events| *events = forged);
        let Output { status, stderr, .. } = scene.cordon(["replay", "b", "--patience", "2"]).any_status().run();
        prop_assert!([0, UNFAITHFUL, OWN_ERROR].contains(&status) && !stderr.contains("internal error"), "{stderr}");
        Ok(())
    });
    outcome.unwrap();
}
