//! Every row of the call table, tried with odd arguments: see `calls/odd.h`.
//!
//! The reference is a box that is not recorded, which has the same ids, files and network as one that is.

use std::collections::BTreeSet;

use cordon_abi::{COMMANDS, Command, ROWS, Support, errno, nr, row};
use cordon_log::schema::{Event, Point};
use cordon_testkit::Scene;
use libtest_mimic::Trial;

use crate::{compile, events, folder, trial};

/// The rows that have no case, and why.
const WITHOUT_CASE: &[(&str, &[&str])] = &[
    ("it does not return once; `cases/` has many", &["clone", "fork", "vfork", "exit", "exit_group", "rt_sigreturn"]),
    ("only the kernel makes it; see `cases/poll_resumed.c`", &["restart_syscall"]),
    ("it takes no memory, and would wait for the host's disks", &["sync", "syncfs"]),
    ("every program makes it, and none survives an odd one", &["arch_prctl ARCH_SET_FS"]),
    ("it needs --nested; see `tests/boxes/nested.rs`", &["mount", "umount2", "pivot_root", "setns"]),
    ("a box has no such device", &["ioctl BLKSSZGET", "ioctl BLKGETSIZE64", "ioctl MTIOCGET"]),
    (
        "it changes all later calls; see `cases/own_filter.c`",
        &["prctl PR_SET_SECCOMP", "seccomp SECCOMP_SET_MODE_STRICT", "seccomp SECCOMP_SET_MODE_FILTER"],
    ),
    (
        "it needs a tracee; see `cases/stopping_the_world.c`",
        &["ptrace PTRACE_ATTACH", "ptrace PTRACE_DETACH", "ptrace PTRACE_GETREGS", "ptrace PTRACE_GETREGSET"],
    ),
];

pub fn trials() -> Vec<Trial> {
    vec![trial("calls::every_row_does_with_odd_arguments_what_it_does_unrecorded", every_row)]
}

fn full_name(command: &Command) -> String {
    format!("{} {}", row(command.call).unwrap().name, command.name)
}

/// The calls and commands that are not refused, as the program names them.
fn recorded_rows() -> BTreeSet<String> {
    let calls = ROWS.iter().filter(|it| matches!(it.support, Support::Recorded(_))).map(|it| it.name.into());
    let commands = COMMANDS.iter().filter(|it| it.support.is_ok());
    calls.chain(commands.map(full_name)).collect()
}

/// The table's numbers for C, since the system's headers may be older than the kernel.
fn header() -> String {
    let calls = ROWS.iter().map(|it| format!("#define NR_{} {}\n", it.name, it.number));
    let commands = COMMANDS.iter().map(|it| format!("{{\"{}\", {}}},\n", full_name(it), it.code));
    let (calls, commands) = (String::from_iter(calls), String::from_iter(commands));
    format!("{calls}static const struct {{ const char *name; unsigned code; }} COMMANDS[] = {{\n{commands}}};\n")
}

fn every_row() {
    let (scene, seed) = (Scene::user(), std::env::var("CALLS_SEED").unwrap_or("1".into()));
    scene.write("table.h", header());
    compile(&scene, &folder().join("calls/main.c"), &["-I", scene.path("").to_str().unwrap()]);
    let run = |options: &[&str], thread: &[&str]| {
        let run = scene.cordon(["run", "--rm", "--box", "b"]).args(options);
        run.args(["--", "./program", &seed]).args(thread).run().stdout
    };
    let unrecorded = run(&[], &[]);

    let mut covered = BTreeSet::from_iter(unrecorded.lines().map(|line| line.split(':').next().unwrap().to_owned()));
    for (reason, names) in WITHOUT_CASE {
        assert!(names.iter().all(|name| covered.insert(name.to_string())), "there is a case, although {reason}");
    }
    assert_eq!(Vec::from_iter(recorded_rows().symmetric_difference(&covered)), [""; 0], "rows without a case");

    let settled = |line: &str| line.split('#').next().unwrap().to_owned();
    let ways: [(&str, &[&str], &[&str]); 3] = [
        ("by the agent", &["--record"], &[]),
        ("by the monitor", &["--record", "--strict"], &[]),
        ("through scratch memory", &["--record", "--strict"], &["thread"]),
    ];
    for (way, options, thread) in ways {
        let recorded = run(options, thread);
        let pairs = unrecorded.lines().map(settled).zip(recorded.lines().map(settled));
        let differences: String = pairs.filter(|(a, b)| a != b).map(|(a, b)| format!("- {a}\n+ {b}\n")).collect();
        assert!(
            differences.is_empty() && unrecorded.lines().count() == recorded.lines().count(),
            "{way}:\n{differences}"
        );
        assert!(scene.cordon(["replay", "b"]).run().stdout == recorded, "{way}");
    }

    // Odd arguments give the witnesses no cause to contradict the agent.
    scene.cordon(["verify", "b.1"]).run();

    // The first way is no test of the agent unless that made the calls.
    let faults = BTreeSet::from_iter(events(&scene, "b.1").iter().filter_map(fault_in_agent));
    assert!(faults.is_superset(&[nr::read, nr::recvfrom, nr::recvmsg, nr::getsockopt].into()), "{faults:?}");
}

/// The number of the event's call, if the agent made it and it ran into bad memory.
fn fault_in_agent(event: &Event) -> Option<u32> {
    let Some(Point::Call(call)) = &event.point else { return None };
    (call.fast && event.outcome?.result == errno::result(errno::EFAULT)).then_some(call.number)
}
