//! What variants catch, and what the report says of it.

use std::time::Duration;

use cordon_testkit::{Scene, Value};

use crate::{THREE, TWO, build, caught, each, run, source, with_program};

fn bytes(value: &Value) -> Vec<u8> {
    value.as_array().unwrap().iter().map(|byte| byte.as_u64().unwrap() as u8).collect()
}

fn has_frame(stack: &Value, function: &str) -> bool {
    stack.as_array().unwrap().iter().any(|frame| frame["function"] == function)
}

#[test]
fn a_leaked_address_is_withheld_and_explained() {
    let scene = with_program("harm");
    let alarm = caught(&scene, run(&scene, THREE, &["./program", "leak"]), "before\n");
    assert_eq!(each(&alarm, "call"), ["write"; 3]);
    assert_eq!((&alarm["difference"]["argument"], &alarm["difference"]["is_address"]), (&"buf".into(), &true.into()));
    assert!(each(&alarm, "stack").into_iter().all(|stack| has_frame(stack, "leak")));
    let versions = Vec::from_iter(each(&alarm, "bytes").into_iter().map(bytes));
    assert!(versions.iter().all(|it| it.starts_with(b"main is at 0x")) && versions[1] != versions[2]);
    scene.cordon(["report", "b"]).run().shows("Variant 3 called write").shows("fd: 1").shows("is an address");

    let file = |name: &str| {
        alarm["evidence"].as_array().unwrap().iter().find_map(|it| it.as_str().filter(|it| it.ends_with(name)))
    };
    for core in ["variant-1.core", "variant-3.core"] {
        let files = [file("program").unwrap(), file(core).unwrap()];
        scene.host("gdb").args(["-nx", "-batch", "-ex", "backtrace"]).args(files).run().shows("in leak ()");
    }
}

#[test]
fn a_function_pointer_that_is_overwritten_leads_nowhere() {
    let scene = with_program("harm");
    assert_eq!(scene.cordon(["run", "--rm", "./program", "pointer"]).run().stdout, "before\nunlocked\n");
    let alarm = caught(&scene, run(&scene, THREE, &["./program", "pointer"]), "before\n");
    assert_eq!(each(&alarm, "did"), ["called creat", "faulted with SIGSEGV", "faulted with SIGSEGV"]);
    assert_eq!(each(&alarm, "is_odd_one"), [true, false, false]);
    assert!(scene.changes("b").is_empty(), "the call was made");
}

#[test]
fn a_buffer_at_an_absolute_address_is_caught() {
    let scene = with_program("harm");
    assert_eq!(scene.cordon(["run", "--rm", "./program", "buffer"]).run().stdout, "before\nread\n");
    let alarm = caught(&scene, run(&scene, TWO, &["./program", "buffer"]), "before\n");
    assert!(alarm["summary"].as_str().unwrap().contains("variant 2 had no memory"), "{alarm}");
}

#[test]
fn unset_memory_that_holds_a_pointer_is_not_sent() {
    let scene = with_program("harm");
    let alarm = caught(&scene, run(&scene, TWO, &["./program", "unset"]), "before\n");
    assert!((32..40).contains(&alarm["difference"]["offset"].as_u64().unwrap()));
    assert_eq!(alarm["difference"]["is_address"], true);
}

#[test]
fn a_read_that_differs_is_caught_before_the_next_effect() {
    let scene = with_program("harm");
    for options in [THREE, &["--variants", "3", "--strict"]] {
        let alarm = caught(&scene, run(&scene, options, &["./program", "name"]), "before\n");
        assert_eq!(
            (each(&alarm, "call"), &alarm["difference"]["argument"]),
            (vec![&"access".into(); 3], &"path".into())
        );
    }
}

/// The recipe of docs/lockstep.md. The builds are at fixed addresses, so their layout alone would catch nothing.
#[test]
fn a_stack_overflow_is_caught_between_a_plain_build_and_a_safe_stack() {
    let scene = Scene::user();
    scene.write("overflow.c", source("lockstep/programs/overflow.c"));
    let script = "
        clang -w -c overflow.c -o plain.o
        clang -w -c overflow.c -o safe.o -fsanitize=safe-stack
        for build in plain safe; do clang $build.o -o $build -fsanitize=safe-stack -no-pie; done
        nm plain | sed -n 's/ T unlock//p'";
    let unlock = u64::from_str_radix(scene.host_sh(script).run().stdout.trim(), 16).unwrap();
    let (attack, builds) = (unlock.to_le_bytes().repeat(4), ["--variant", "plain", "--variant", "safe"]);
    assert_eq!(scene.host("./plain").stdin(attack.clone()).run().stdout, "unlocked\n");
    assert_eq!(run(&scene, &builds, &["greeter"]).stdin("ada\n").run().says("position-independent").stdout, "hello\n");
    let alarm = caught(&scene, run(&scene, &builds, &["greeter"]).stdin(attack), "");
    assert_eq!(each(&alarm, "bytes").into_iter().map(bytes).collect::<Vec<_>>(), [&b"unlocked\n"[..], b"hello\n"]);
}

#[test]
fn the_odd_one_out_is_named() {
    let scene = Scene::user();
    build(&scene, "differs", "usual", &["-DWORD=\"tea\""]);
    build(&scene, "differs", "odd", &["-DWORD=\"tee\""]);
    let builds = ["--variant", "usual", "--variant", "odd", "--variant", "usual"];
    let alarm = caught(&scene, run(&scene, &builds, &["differs"]), "before\n");
    assert_eq!(each(&alarm, "is_odd_one"), [false, true, false]);
    assert_eq!((&alarm["difference"]["offset"], &alarm["difference"]["is_address"]), (&14.into(), &false.into()));
    scene.cordon(["report", "b"]).run().shows("odd), the odd one out, called write").shows("depends on its addresses");
}

#[test]
fn a_variant_that_never_reaches_its_call_is_non_complying() {
    let scene = Scene::user();
    build(&scene, "differs", "sound", &["-DWORD=\"\""]);
    build(&scene, "differs", "stuck", &["-DWORD=\"\"", "-DSTUCK"]);
    build(
        &scene,
        "differs",
        "maps",
        &["-DWORD=\"\"", "-DSTUCK=munmap(mmap(0, 1, 0, MAP_PRIVATE | MAP_ANON, -1, 0), 1)"],
    );
    for (first, second, late) in
        [("sound", "stuck", 2), ("stuck", "sound", 1), ("sound", "maps", 2), ("maps", "sound", 1)]
    {
        let command = run(&scene, &["--variant", first, "--variant", second, "--window", "100ms"], &["differs"]);
        // Less than the default window.
        let alarm = caught(&scene, command.timeout(Duration::from_secs(9)), "before\n");
        assert!(alarm["summary"].as_str().unwrap().starts_with(&format!("variant {late} is non-complying")), "{alarm}");
        assert!(has_frame(each(&alarm, "stack")[late - 1], "main"));
    }
}

#[test]
fn a_timer_does_not_hide_a_variant_that_never_reaches_its_call() {
    let scene = Scene::user();
    build(&scene, "lagging", "sound", &["-DLAG=0"]);
    build(&scene, "lagging", "stuck", &["-DLAG=INT_MAX"]);
    for handler in ["counts", "reads", "writes", "ahead"] {
        for (first, second, late) in [("sound", "stuck", 2), ("stuck", "sound", 1)] {
            let options = ["--variant", first, "--variant", second, "--window", "100ms"];
            let command = run(&scene, &options, &["lagging", handler, "0"]).timeout(Duration::from_secs(30));
            let summary = caught(&scene, command, "before\n")["summary"].to_string();
            assert!(summary.contains(&format!("variant {late} is non-complying")), "{handler}: {summary}");
        }
    }
}

#[test]
fn a_slow_variant_keeps_its_allowance_across_the_calls_of_handlers() {
    let scene = Scene::user();
    build(&scene, "lagging", "quick", &["-DLAG=0"]);
    build(&scene, "lagging", "slow", &["-DLAG=8"]);
    for handler in ["counts", "reads", "writes"] {
        for (first, second) in [("quick", "slow"), ("slow", "quick")] {
            let options = ["--variant", first, "--variant", second, "--window", "50ms"];
            assert_eq!(run(&scene, &options, &["lagging", handler, "200"]).run().stdout, "before\nafter\n");
        }
    }
}

#[test]
fn a_busy_senders_messages_go_once_and_a_leak_among_them_does_not() {
    let scene = with_program("sending");
    for options in [TWO, &["--variants", "3", "--record"]] {
        assert_eq!(run(&scene, options, &["./program"]).run().stdout, "-1\n");
        let alarm = caught(&scene, run(&scene, options, &["./program", "leak"]), "");
        assert!(each(&alarm, "call").iter().all(|call| *call == "write"), "{alarm}");
        assert!(each(&alarm, "stack").into_iter().all(|stack| has_frame(stack, "reply")), "{alarm}");
    }
    assert_eq!(scene.cordon(["replay", "b.1"]).run().stdout, "-1\n");
}
