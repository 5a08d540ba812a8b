//! The canary heap: what it finds, and what it lets be.

use cordon_testkit::{ALARM, Scene, is_thorough};

use crate::{BOTH_TRACERS, assert_has, caught, guarded, with_program};

/// Both ends of each kind of slot, and cells that do and do not end with a page.
const SIZES: [u64; 9] = [1, 8, 24, 4088, 8185, 100_000, 262_136, 262_137, 1 << 20];

#[test]
fn each_error_is_found_at_each_size() {
    let scene = with_program(Scene::user(), "misuse.c");
    let errors = [
        ("overflow", "overflow of"),
        ("overflow-then-free", "overflow of"),
        ("overflow-then-realloc", "overflow of"),
        ("after-free", "after free"),
        ("after-free-and-malloc", "after free"),
        ("after-free-and-reuse", "after free"),
        ("double-free", "double free of"),
    ];
    for (index, (size, (error, summary))) in SIZES.iter().flat_map(|size| errors.map(|it| (*size, it))).enumerate() {
        let command = guarded(&scene, &[], &["./program", error, &size.to_string()]);
        let alarm = caught(&scene, if index % 2 == 0 { command } else { command.env("WARM", "1") });
        assert_has(&alarm["summary"], summary);
        assert_eq!((&alarm["scanner"], &alarm["object"]["size"]), (&"heap".into(), &size.into()), "{error}");
        assert_eq!(alarm["object"]["allocated_at"][0]["function"], "make");
    }
}

#[test]
fn stray_writes_and_frees_are_found() {
    let scene = with_program(Scene::user(), "misuse.c");
    for (error, size, summary) in [
        ("underflow", "40", "just before"),
        ("wild-free", "40", "no object begins"),
        ("wild-free", "1000000", "no object begins"),
        ("overflow-of-shrunk", "40", "39 bytes"),
        ("overflow-of-shrunk", "1000000", "999999 bytes"),
        ("after-all-is-freed", "100", "has freed them all"),
        ("after-all-is-freed", "50000", "has freed them all"),
    ] {
        assert_has(&caught(&scene, guarded(&scene, &[], &["./program", error, size]))["summary"], summary);
    }
}

#[test]
fn damage_is_found_however_its_process_goes_on_or_ends() {
    for scene in Scene::everyone().map(|scene| with_program(scene, "misuse.c")) {
        for tracer in BOTH_TRACERS {
            for how in
                ["in-thread", "in-child", "before-exec", "before-crash", "before-kill", "in-silence", "in-a-spin"]
            {
                assert_has(&caught(&scene, guarded(&scene, tracer, &["./program", how]))["summary"], "overflow");
            }
            let bare = ["env", "-i", "./program", "overflow"];
            assert_has(&caught(&scene, guarded(&scene, tracer, &bare))["summary"], "overflow");
        }
    }
}

#[test]
fn random_overflows_are_found_and_nothing_escapes() {
    let try_seeds = |seeds: std::ops::Range<u32>| {
        let scene = with_program(Scene::user(), "random_overflow.c");
        for seed in seeds {
            let output = guarded(&scene, &[], &["./program", &seed.to_string()]).status(ALARM).run();
            scene.cordon(["rm", "b"]).run();
            output.says("alarm (heap)").says("overflow of");
            assert!(!output.stdout.contains('!') && !output.stderr.contains('!'), "seed {seed}: {output:?}");
        }
    };
    let half = if is_thorough() { 500 } else { 50 };
    std::thread::scope(|scope| [0..half, half..2 * half].map(|seeds| drop(scope.spawn(move || try_seeds(seeds)))));
}

#[test]
fn the_allocator_does_all_that_programs_expect_and_raises_no_alarm() {
    let scene = with_program(Scene::user(), "allocator.cc");
    for tracer in BOTH_TRACERS {
        assert!(guarded(&scene, tracer, &["./program"]).run().stdout.ends_with(".done\n"));
    }
    assert!(scene.cordon(["replay", "b"]).run().stdout.ends_with(".done\n"));
}

#[test]
fn the_call_site_of_new_is_the_programs() {
    let scene = Scene::user();
    scene.write("p.cc", "int *three() { return new int[3]; }\nint main() { three()[3] = 0; }");
    scene.host("g++").args(["-g", "-w", "p.cc"]).run();
    assert_has(&caught(&scene, guarded(&scene, &[], &["./a.out"]))["object"]["allocated_at"][0]["function"], "three");
}

#[test]
fn a_program_on_musl_is_covered() {
    let scene = Scene::user();
    scene.write("p.c", "#include <stdlib.h>\nint main(int count) { ((char *)malloc(5))[3 + count] = 0; }");
    scene.host("musl-gcc").args(["-w", "p.c"]).run();
    guarded(&scene, &["--rm"], &["./a.out"]).run();
    assert_has(&caught(&scene, guarded(&scene, &[], &["./a.out", "more"]))["summary"], "5 bytes");
}

#[test]
fn a_program_that_cannot_be_covered_is_named_once_and_runs() {
    let scene = Scene::user();
    scene.write("plain.c", "int main() { return !malloc(1); }");
    scene.write("own.c", "char pool[99]; void *malloc() { return pool; } void free() {} int main() {}");
    scene
        .host_sh("gcc -w -static plain.c -o static; gcc -w own.c -o own; gcc -w -fsanitize=address plain.c -o asan")
        .run();
    let script = "export ASAN_OPTIONS=detect_leaks=0; for i in 1 2; do ./static; ./own; ./asan; done; rm /run/cordon/heap.so; /bin/true";
    let output = scene.sh_with("b", &["--guard"], script).run();
    let named = Vec::from_iter(output.stderr.lines().filter(|line| line.contains("is not checked")));
    let reasons = ["static\" is not checked: it is linked statically", "own\"", "asan\"", "heap.so"];
    assert!(named.len() == 4 && named.iter().zip(reasons).all(|(line, reason)| line.contains(reason)), "{named:#?}");
    scene.cordon(["report", "b"]).run().shows("No alarm").shows("linked statically");
}

#[test]
fn a_program_sees_the_environment_that_it_was_given() {
    let scene = Scene::user();
    for tracer in BOTH_TRACERS {
        for script in
            ["env", "env -i env", "env -i A=1 LD_PRELOAD=libm.so.6 B=2 sh -c 'env; grep -c libm /proc/self/maps'"]
        {
            let plain = scene.sh("b", script).run().stdout;
            assert_eq!(guarded(&scene, tracer, &["sh", "-ec", script]).run().stdout, plain);
        }
    }
}
