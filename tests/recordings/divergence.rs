//! A replay that goes astray says where and how. These are made to, by changing what the log expects.

use cordon_abi::nr;
use cordon_log::schema::{Act, Call, Event, Point};
use cordon_testkit::{Scene, UNFAITHFUL};

use crate::{compile, forge};

/// Counts until a timer rings, reads some chance, and writes that to a file.
const PROGRAM: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>
static volatile long rung, count;
static void ring(int signal) { rung = 1; }
int main(void) {
    char bytes[77];
    signal(SIGVTALRM, ring);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 20000}, 0);
    while (!rung && count < 1000000000) count++;
    int from = open("/dev/urandom", O_RDONLY), to = creat("file", 0600);
    for (int round = 0; round < 5; round++) write(to, bytes, read(from, bytes, sizeof bytes));
}"#;

/// Changes an event, with and without the agent, and expects a divergence at the event that `change` returns.
fn expect(what: &str, change: impl Fn(&mut [Event]) -> usize) {
    let scene = Scene::user();
    compile(&scene, "program", PROGRAM);
    for (name, options) in [("fast", &[][..]), ("strict", &["--strict"])] {
        scene.cordon(["run", "--record", "--box", name]).args(options).args(["--", "./program"]).run();
        let (index, pid) = forge(&scene, name, |_, events| (change(events), events[0].task));
        let place = format!("diverged at event {}, in process {pid} (program)", index + 1);
        scene.cordon(["replay", name]).status(UNFAITHFUL).run().says(&place).says(what);
    }
}

/// The last call but one of this kind, which is among the agent's if there is one.
fn late_call(events: &mut [Event], number: u32) -> (usize, &mut Call) {
    let calls = events.iter_mut().enumerate().filter_map(|(index, event)| match &mut event.point {
        Some(Point::Call(call)) if call.number == number => Some((index, call)),
        _ => None,
    });
    calls.rev().nth(1).unwrap()
}

#[test]
fn an_argument() {
    expect("the argument `count` of write is 0x4c, and was 0x4d", |events| {
        let (read, _) = late_call(events, nr::read);
        events[read].outcome.as_mut().unwrap().result -= 1;
        late_call(events, nr::write).0
    });
}

#[test]
fn another_call() {
    expect("a call of write instead of a call of getpid", |events| {
        let (index, call) = late_call(events, nr::write);
        call.number = nr::getpid;
        index
    });
}

#[test]
fn the_registers() {
    expect("its registers differ at a call of write", |events| {
        let (index, call) = late_call(events, nr::write);
        call.registers ^= 1;
        index
    });
}

#[test]
fn the_data_that_is_sent() {
    expect("it gave write other data", |events| {
        let (read, _) = late_call(events, nr::read);
        events[read].data_mut().next().unwrap().bytes[40] ^= 1;
        assert!(matches!(events[read].acts().next(), Some(Act::Write(_))));
        late_call(events, nr::write).0
    });
}

#[test]
fn a_landmark() {
    expect("at its nearest to the state recorded at", |events| {
        let index = events.iter().position(|event| matches!(event.point, Some(Point::Landmark(_)))).unwrap();
        let Some(Point::Landmark(landmark)) = &mut events[index].point else { unreachable!() };
        landmark.checksums[0] ^= 1;
        index
    });
}
