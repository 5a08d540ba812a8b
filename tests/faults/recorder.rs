//! A recorded run either fails with a message or gives a recording that verifies. No wrong recording is ever sealed.

use cordon_log::Reader;
use cordon_log::schema::Fact;
use cordon_testkit::{Errno, Fault, Scene, Trace, sweep};

use crate::{assert_explained, remove_box};

/// It forks, executes, reads a file of the host's and writes one of its own.
const SCRIPT: &str = "cat input >copy; read line <copy; echo $line";
const INPUT: &str = "what was read\n";

#[track_caller]
fn run(scene: &Scene, faults: &[Fault]) -> Trace {
    let trace = scene.cordon_with_faults(["run", "--box", "b", "--record", "--", "sh", "-ec", SCRIPT], faults);
    let listed = scene.cordon(["ls", "--json"]).json();
    let recording = &listed["recordings"][0];
    let name = recording["name"].as_str();
    let verified =
        name.filter(|_| recording["sealed"] == true).map(|name| scene.cordon(["replay", name]).any_status().run());
    if let Some(name) = name {
        scene.cordon(["rm", name]).run();
    }
    remove_box(scene);

    if let Some(replayed) = &verified {
        // A run that cordon had to stop is sealed too, with the reason. Its replay must still be faithful.
        assert!(replayed.status != cordon_testkit::UNFAITHFUL, "a sealed recording is wrong: {}", replayed.stderr);
        assert!(INPUT.starts_with(&replayed.stdout), "{replayed:?}");
    }
    if trace.output.status == 0 {
        assert_eq!(trace.output.stdout, INPUT, "{}", trace.output.stderr);
        let replayed = verified.unwrap_or_else(|| panic!("it succeeded with no seal: {}", trace.output.stderr));
        assert_eq!((replayed.status, &*replayed.stdout), (0, INPUT), "{}", replayed.stderr);
    } else {
        assert_explained(&trace);
    }
    trace
}

#[test]
fn whatever_fails() {
    let scene = Scene::user();
    scene.write("input", INPUT);
    // The first run also fills the store.
    run(&scene, &[]);
    let survey = run(&scene, &[]);
    assert_eq!(survey.output.status, 0);
    sweep(&survey, 24, |fault| run(&scene, std::slice::from_ref(fault)));
}

/// Once its main thread has ended, it connects to itself and prints the address.
const OUTLIVES_MAIN: &str = r#"
import ctypes, os, socket, threading
def talk():
    while open("/proc/self/stat").read().split()[2] != "Z": os.sched_yield()
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    server.accept(), socket.socketpair()
    print(client.getsockname()[1], server.getsockname()[1], os.getpid(), flush=True)
    os._exit(0)
threading.Thread(target=talk).start()
ctypes.CDLL(None).syscall(60, 0)
"#;

#[test]
fn sockets_have_addresses_without_a_main_thread_or_pidfds_of_threads() {
    const PIDFD_THREAD: u64 = 0o200;
    let scene = Scene::user();
    let old_kernel = Fault::fail("pidfd_open", Errno::INVAL).with_argument(1, PIDFD_THREAD);
    let run = ["run", "--box", "b", "--record", "--", "/usr/bin/python3", "-ISc", OUTLIVES_MAIN];
    let trace = scene.cordon_with_faults(run, &[old_kernel]);
    assert!(trace.has_struck() && trace.output.status == 0, "{:?}", trace.output);
    let told = Vec::from_iter(trace.output.stdout.split_whitespace().map(|it| it.parse::<u32>().unwrap()));

    let port = |address: &[u8]| address.get(2..4).map_or(0, |it| u16::from_be_bytes([it[0], it[1]]).into());
    let mut logged = Vec::new();
    for event in Reader::open(&scene.state.join("recordings/b.1")).unwrap().map(Result::unwrap) {
        let sockets = event.facts().filter_map(|fact| if let Fact::Socket(it) = fact { Some(it) } else { None });
        logged.extend(sockets.filter(|it| it.is_stream).map(|it| [port(&it.local), port(&it.remote), it.peer]));
    }
    assert_eq!(logged, [[told[0], told[1], 0], [told[1], told[0], 0], [0, 0, told[2]], [0, 0, told[2]]]);
    scene.cordon(["replay", "b"]).run();
}
