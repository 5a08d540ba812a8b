//! Sound programs act as one, and raise no alarm.

use cordon_testkit::Scene;

use crate::{THREE, TWO, run, source, with_program};

fn settled(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with("= ")).collect()
}

#[test]
fn effects_happen_once_and_all_get_the_same_inputs() {
    let scene = Scene::user();
    let script = "read word; { echo $word $$; date +%N; od -An -N8 -x /dev/urandom; echo $RANDOM; } >>log; wc -l <log";
    for options in [TWO, &["--variants", "6"], &["--variants", "2", "--strict"]] {
        assert_eq!(run(&scene, options, &["bash", "-ec", script]).stdin("hi\n").run().stdout, "4\n");
        scene.cordon(["rm", "b"]).run();
    }
}

#[test]
fn pointers_that_the_kernel_keeps_or_lists_are_each_variants_own() {
    for options in [THREE, &["--variants", "2", "--guard"]] {
        assert_eq!(run(&with_program("own_memory"), options, &["./program"]).run().stdout, "sound\n");
    }
}

#[test]
fn a_file_that_becomes_executable_long_after_it_was_mapped_gives_all_the_same_chance() {
    let scene = with_program("late_code");
    scene.host_sh("cp program twin; mkdir files; for name in $(seq 600); do echo $name >files/$name; done").run();
    run(&scene, TWO, &["./program"]).run().shows("drew ");
}

#[test]
fn a_runtime_lets_its_compiler_go_first() {
    let done = run(&with_program("compiled"), TWO, &["./program"]).run();
    assert_eq!(done.stdout, "7\n");
    assert!(!done.stderr.contains("while another waited"), "{}", done.stderr);
}

#[test]
fn everyday_tools_give_what_they_give_alone() {
    let script = "
        seq 30000 >numbers; sort -r numbers | uniq | gzip | gunzip | tr 1 2 | cut -c2- | md5sum
        mkdir -p a/b; cp numbers a/b; ln -s b a/c; tar cf - a | tar tf - | sort; find a -type f; du -s --apparent-size a/b/*
        grep -c 7 numbers; sed -i s/1/one/ numbers; diff numbers a/b/numbers | wc -l; awk '{n += $1} END {print n}' numbers
        seq 300000 | xz -1 -T3 --block-size=256KiB | xz -d -T2 | md5sum
        echo 'int main(void) { return 3; }' >three.c; gcc -O2 three.c -o three; ./three || echo $?
        timeout 0.1 sleep 9 || echo $?; rm -r a";
    let (scene, alone) = (Scene::user(), Scene::user().host_sh(script).run().stdout);
    assert_eq!(scene.sh_with("b", TWO, script).run().stdout, alone);
}

/// One of the scripts that replay is tested on.
fn script(name: &str) {
    let scene = Scene::caller();
    scene.write("case.sh", source(&format!("replay/programs/{name}.sh")));
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    scene.host("bash").args(["-ec", "prepare() { :; }; . ./case.sh; prepare"]).run();
    let argv = ["bash", "-ec", ". ./case.sh; main"];
    let led = run(&scene, TWO, &argv).env("PATH", &path).run().stdout;
    assert!(!led.is_empty());
    assert_eq!(settled(&led), settled(&scene.host(argv[0]).args(&argv[1..]).env("PATH", &path).run().stdout));
}

/// One of the C programs that replay is tested on, of those that show neither an address nor how far a race has got.
fn case(name: &str) {
    let scene = Scene::user();
    scene.write("case.h", source("replay/cases/case.h"));
    scene.write("case.c", source(&format!("replay/cases/{name}.c")));
    for flags in [&["-O0"][..], &["-O2", "-static-pie"]] {
        scene.host("gcc").args(["-w", "-pthread", "-fexceptions", "case.c", "-o", "program"]).args(flags).run();
        let led = run(&scene, &["--variants", "3", "--rm"], &["./program"]).any_status().run();
        let alone = scene.host("./program").any_status().run();
        assert_eq!((led.status, settled(&led.stdout)), (alone.status, settled(&alone.stdout)), "{}", led.stderr);
    }
}

macro_rules! each {
    ($test:ident: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            $test(stringify!($name));
        }
    )*};
}

each!(script: bash git java make nginx postgres python redis sqlite vim);
each!(case: alternate_stack cancelled_thread event_descriptors exec_and_vfork interrupted_calls kernel_copies own_filter);
each!(case: poll_resumed posix_queue processor_chance shared_output terminal);
