use cordon_testkit::{OWN_ERROR, Scene, Signal, UNFAITHFUL, until, until_some};

use crate::{compile, debug, line, printed, record, tests};

/// Enough for a stretch that has several snapshots in it.
const MANY: &str = "60000000";

fn orchard(scene: &Scene, flags: &[&str], args: &[&str]) -> String {
    compile(scene, "orchard.c", flags);
    let felled = record(scene, &[], &[&["./program"], args].concat()).stdout;
    // Symbols must come from the recording.
    std::fs::remove_file(scene.path("program")).unwrap();
    felled.trim().to_owned()
}

#[test]
fn a_watchpoint_leads_back_to_a_write_in_a_long_stretch() {
    for scene in Scene::everyone() {
        let felled = orchard(&scene, &[], &[MANY]);
        let script = "break rest \n continue \n watch felled \n reverse-continue \n print tree \n print felled \n\
                      continue \n print felled";
        let shown = debug(&scene, &["b"], script);
        assert_eq!(printed(&shown), [&felled, "-1", &felled]);
        shown.shows("/* FELL */");
    }
}

#[test]
fn every_reverse_command_works_in_a_hot_loop() {
    let scene = Scene::user();
    orchard(&scene, &["-no-pie"], &[MANY]);
    let script = "break rest \n continue \n delete \n\
                  tbreak pick \n reverse-continue \n print tree \n\
                  reverse-finish \n print $_caller_is(\"main\", 0) \n\
                  watch apples \n reverse-continue \n print tree \n reverse-continue \n print tree \n delete \n\
                  reverse-step \n print $_caller_is(\"pick\", 0) \n reverse-finish \n\
                  reverse-next \n reverse-next \n reverse-next \n reverse-next \n reverse-next \n print tree";
    assert_eq!(printed(&debug(&scene, &["b"], script)), ["59999999", "1", "59999998", "59999997", "1", "59999996"]);
}

/// From the end of the run, which takes it through system calls, their stubs and the loader's lazy binding.
#[test]
fn stepping_back_retraces_every_instruction() {
    let scene = Scene::user();
    orchard(&scene, &["-O2"], &["1000"]);
    let steps = |command: &str| {
        format!("{command} \n print/x {{$pc, $sp, $rbx, $rdi}} \n")
            .replace("{$pc, $sp", "{(long) $pc, (long) $sp")
            .repeat(400)
    };
    let script = format!(
        "break rest \n continue \n break write \n continue \n delete \n {} {}",
        steps("stepi"),
        steps("reverse-stepi")
    );
    let shown = debug(&scene, &["b"], &script);
    let all = printed(&shown);
    let (forward, backward) = all.split_at(400);
    let forward = Vec::from_iter(forward.chunk_by(|one, next| one == next).map(|same| same[0]).rev().skip(1));
    assert!(forward.len() > 20, "{forward:?}");
    assert_eq!(forward, backward[..forward.len()]);
    // A place in a library may have no name, but it has a file.
    assert!(!shown.stdout.contains("?? ()\n"), "{}", shown.stdout);
}

#[test]
fn history_ends_at_a_crash_and_starts_at_the_first_instruction() {
    let scene = Scene::user();
    orchard(&scene, &["-static"], &["1000", "crash"]);
    let script = "print $pc \n continue \n continue \n reverse-next \n reverse-next \n reverse-continue \n print $pc";
    let shown = debug(&scene, &["b"], script);
    shown.shows("SIGSEGV").shows("/* CRASH */").shows("rest();").shows("No more reverse-execution history");
    assert!(matches!(printed(&shown)[..], [first, last] if first == last && first.ends_with("<_start>")));
}

#[test]
fn a_process_that_was_killed_can_be_followed_into_its_last_stretch() {
    let scene = Scene::user();
    compile(&scene, "orchard.c", &[]);
    record(&scene, &[], &["sh", "-c", "ulimit -t 1; exec ./program 99000000000"]);
    let first = debug(&scene, &["b"], "");
    let event = first.stderr.split_once("--at ").unwrap().1.split(' ').next().unwrap();
    let script = "continue \n break pick \n reverse-continue \n set $last = tree \n reverse-continue \n\
                  print $last - tree \n print tree > 100000";
    assert_eq!(printed(&debug(&scene, &["b", "--at", event], script)), ["1", "1"]);
}

/// Counting the visits to an instruction patches it, and this program reads and rewrites the ones that it loops in.
#[test]
fn code_that_rewrites_itself_is_followed_both_ways() {
    let scene = Scene::user();
    compile(&scene, "rewriter.c", &[]);
    let marked = record(&scene, &[], &["./program"]).stdout;
    let script = "break rest \n continue \n delete \n\
                  watch marked \n reverse-continue \n print lap \n continue \n print marked \n delete \n\
                  break *(code + 9) \n reverse-continue \n print $rsi \n reverse-continue \n print $rsi \n delete \n\
                  reverse-stepi \n print (char *) $pc - code \n continue";
    let shown = debug(&scene, &["b"], script);
    assert_eq!(printed(&shown), ["60", marked.trim(), "1", "2", "3"]);
    shown.shows("/* MARK */").shows("No more reverse-execution history");
}

#[test]
fn landmarks_are_found_in_code_that_rewrites_itself() {
    let scene = Scene::user();
    scene.host("gcc").args(["-g", "-o", "program"]).arg(tests().join("replay/cases/rewritten_code.c")).run();
    record(&scene, &[], &["./program"]);
    let script = "continue \n print ticks >= 10 \n break tick \n reverse-continue \n set $last = ticks \n\
                  reverse-continue \n print $last - ticks";
    assert_eq!(printed(&debug(&scene, &["b"], script)), ["1", "1"]);
}

#[test]
fn threads_are_followed_both_ways() {
    let scene = Scene::user();
    compile(&scene, "relay.c", &[]);
    record(&scene, &[], &["./program"]);
    let script = format!(
        "break {} \n continue \n print $_thread \n delete \n\
         watch baton \n reverse-continue \n print $_thread \n print baton \n thread apply all backtrace \n delete \n\
         watch heard \n reverse-continue \n print heard \n backtrace \n delete \n\
         break program.c:{} \n reverse-continue \n print lap \n delete \n next \n next \n next \n next \n print lap",
        line(&scene, "FINISH"),
        line(&scene, "PASS")
    );
    let shown = debug(&scene, &["b"], &script);
    assert_eq!(printed(&shown), ["1", "2", "49", "48", "48", "49"]);
    shown.shows(" in main () at").shows(" in second_runner (unused=0x0) at program.c");
}

#[test]
fn the_selected_thread_is_the_one_that_steps_back() {
    let scene = Scene::user();
    compile(&scene, "relay.c", &[]);
    record(&scene, &[], &["./program"]);
    let step = |before: &str| format!("{before} \n reverse-stepi \n print $_thread \n");
    let steps =
        ["info threads", "thread 1", "info threads \n thread 2", "thread apply all backtrace"].map(step).concat();
    let shown =
        debug(&scene, &["b"], &format!("break {} if lap == 9 \n continue \n delete \n {steps}", line(&scene, "PASS")));
    assert_eq!(printed(&shown), ["2", "1", "2", "2"]);
    assert!(!shown.stdout.contains("SIGTRAP"), "{}", shown.stdout);
}

#[test]
fn any_process_can_be_debugged_from_any_event_of_an_export() {
    let scene = Scene::user();
    compile(&scene, "relay.c", &[]);
    let child = record(&scene, &[], &["sh", "-c", "./program; true"]).stdout;
    scene.cordon(["export", "b", "./sent"]).run();
    let shown = debug(&scene, &["./sent", "--pid", child.trim()], "break spectator \n continue \n monitor event");
    shown.shows("spectator (seat=7)");

    let event = shown.stderr.rsplit_once("after event ").unwrap().1.trim_end_matches(['.', '\n']);
    debug(&scene, &["./sent", "--at", event], "backtrace \n info sharedlibrary")
        .says(&format!("process {}, after event {event}", child.trim()))
        .shows(" in main () at program.c")
        .shows("libc.so.6");
}

#[test]
fn the_past_cannot_be_changed() {
    let scene = Scene::user();
    let felled = orchard(&scene, &[], &["1000"]);
    let commands = ["break rest", "continue", "set var felled = 3", "set $rax = 3", "watch *(long (*)[4]) &apples"];
    let commands = commands.into_iter().chain(["continue", "delete", "continue", "print felled"]);
    let shown = scene.cordon(["debug", "b", "--", "-nx", "-batch"]).args(commands.flat_map(|it| ["-ex", it])).run();
    shown.says("Cannot access memory").says("Could not write register").says("Could not insert hardware");
    assert_eq!(printed(&shown), [felled]);
}

#[test]
fn a_debugger_can_connect_and_interrupt() {
    let scene = Scene::user();
    compile(&scene, "orchard.c", &[]);
    record(&scene, &[], &["./program", "600000000"]);
    let server = scene.cordon(["debug", "b", "--listen", "0"]).spawn();
    let target =
        until_some("it listens", || Some(server.stderr().split_once("type: ")?.1.strip_suffix('\n')?.to_owned()));
    if let Some(other) = Scene::everyone().find(|other| other.uid != scene.uid) {
        other.host("gdb").args(["-nx", "-batch", "-ex", &target]).status(1).run();
        until("it says why", || server.stderr().contains("refused a connection from another user"));
    }
    let commands = [&target, "tbreak pick", "continue", "watch felled", "continue", "reverse-stepi", "print felled"];
    let mut gdb = scene.host("gdb").args(["-nx", "-batch"]).args(commands.iter().flat_map(|it| ["-ex", it])).spawn();
    until("gdb has set the watchpoint", || gdb.stdout().contains("watchpoint 2"));
    // One that comes before the program is running again only makes gdb say "Quit".
    until("gdb is waiting", || {
        std::fs::read_to_string(format!("/proc/{}/wchan", gdb.id())).is_ok_and(|it| it.contains("poll"))
    });
    gdb.signal(Signal::INT);
    assert_eq!(printed(gdb.wait().shows("SIGINT")), ["-1"]);
    server.wait();
}

#[test]
fn what_cannot_be_debugged_is_explained() {
    let scene = Scene::user();
    record(&scene, &[], &["true"]);
    scene.cordon(["debug", "b", "--pid", "999"]).status(OWN_ERROR).run().says("no process 999");
    scene.cordon(["debug", "b", "--at", "99999"]).status(OWN_ERROR).run().says("no process at event 99999");
    scene.cordon(["debug", "b"]).env("PATH", "/nowhere").status(OWN_ERROR).run().says("gdb is not installed");
    scene.cordon(["debug", "b", "--", "-batch", "-ex", "quit 7"]).status(7).run();

    let log = scene.state.join("recordings/b.1");
    let mut bytes = std::fs::read(&log).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(log, bytes).unwrap();
    scene.cordon(["debug", "b", "--", "-batch"]).status(UNFAITHFUL).run().says("does not match its hash");
}
