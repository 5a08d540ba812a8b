//! What the recorder promises beyond a faithful replay.

use cordon_log::Reader;
use cordon_log::schema::{Act, Event, Fact, Point};
use cordon_testkit::{Cmd, OWN_ERROR, Output, Scene, UNFAITHFUL};
use libtest_mimic::Trial;
use rustix::fs::FileType;

use crate::{compile, events, folder, trial};

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<Trial> {
            vec![$(trial(concat!("recorder::", stringify!($test)), $test)),*]
        }
    };
}

trials![
    races_and_timers_are_interrupted_between_calls,
    a_task_that_gets_no_cpu_for_a_whole_slice_is_stopped_in_the_next,
    even_the_first_landmark_has_the_counter_of_an_outer_loop,
    output_is_regenerated_not_stored,
    a_file_is_stored_once_however_it_is_read,
    replay_needs_neither_the_box_nor_the_host,
    the_log_can_rebuild_what_was_done_to_files,
    no_read_comes_before_its_write,
    what_the_table_lacks_is_refused_with_one_warning,
    every_refusal_is_named_but_the_routine_ones,
    what_cannot_be_recorded_is_said_plainly,
    address_sanitizer_finds_what_it_finds_natively,
    the_holes_of_a_file_cost_nothing,
    a_thread_that_opens_and_maps_files_is_not_starved_by_one_that_spins,
    what_a_container_refuses_is_done_without_and_logged,
    the_baseline_processor_has_no_extensions,
    the_agent_takes_the_common_calls_of_static_programs_too,
    bypassing_the_agent_harms_only_the_programs_own_replay,
    scribbling_on_the_ring_harms_only_the_programs_own_replay,
    hundreds_of_threads_or_processes_fit_the_usual_limit_on_descriptors,
    a_recorder_that_runs_out_of_descriptors_stops_the_run_and_says_why,
];

fn build(main: &str, flags: &[&str]) -> Scene {
    let scene = Scene::user();
    compile(&scene, &scene.write("program.c", format!("#include \"case.h\"\nint main(void) {{ {main} }}")), flags);
    scene
}

fn record(scene: &Scene, options: &[&str], script: &str) -> Output {
    scene.sh_with("b", &[&["--record"], options].concat(), script).run()
}

/// For each logged call of one kind, whether the agent logged it.
fn calls(events: &[Event], number: u32) -> Vec<bool> {
    let fast = |event: &Event| match &event.point {
        Some(Point::Call(call)) if call.number == number => Some(call.fast),
        _ => None,
    };
    events.iter().filter_map(fast).collect()
}

fn state_bytes(scene: &Scene) -> u64 {
    let sizes = scene.host("du").args(["-sbc", "recordings", "content"]).current_dir(&scene.state).run().stdout;
    sizes.lines().last().unwrap().split('\t').next().unwrap().parse().unwrap()
}

fn races_and_timers_are_interrupted_between_calls() {
    for case in ["racing_threads", "spinning_processes", "timer_in_register_loop", "rewritten_code"] {
        let scene = Scene::user();
        compile(&scene, &folder().join(format!("cases/{case}.c")), &["-O1"]);
        assert_ne!(record(&scene, &[], "./program").stdout, record(&scene, &[], "./program").stdout);
        assert!(events(&scene, "b.1").iter().any(|event| matches!(event.point, Some(Point::Landmark(_)))), "{case}");
    }
}

fn a_task_that_gets_no_cpu_for_a_whole_slice_is_stopped_in_the_next() {
    let scene = Scene::caller();
    compile(&scene, &folder().join("cases/spinning_processes.c"), &["-O1"]);
    // The quota keeps a box off the CPU for 99 ms at a time. About one run in four is granted its turn just then.
    let start = |name| scene.sh_with(name, &["--record", "--cpus", "0.01"], "exec ./program").any_status().spawn();
    for running in ["a", "b", "c", "d", "e", "f", "g", "h"].map(start) {
        let output = running.wait();
        assert!(output.stdout.ends_with("= 0 1\n") || output.stderr.contains("needs a cgroup"), "{output:?}");
    }
}

fn even_the_first_landmark_has_the_counter_of_an_outer_loop() {
    let main = r#"static volatile long rounds, ticks; void tick(int signal) { ticks = signal; }
        say("%lu", (long)&rounds), every(5000, tick);
        asm volatile("1: mov $99, %%ecx; 2: test $0x12345678, %%edx; dec %%ecx; jnz 2b; incq %0; cmpq $0, %1; je 1b"
                     : "+m"(rounds) : "m"(ticks) : "rcx");"#;
    let scene = build(main, &["-static"]);
    let counter: u64 = record(&scene, &[], "exec ./program").stdout.parse().unwrap();
    let words = |event: Event| if let Some(Point::Landmark(it)) = event.point { Some(it.words) } else { None };
    assert!(events(&scene, "b.1").into_iter().find_map(words).unwrap().contains(&counter));
    scene.cordon(["replay", "b"]).run();
}

fn output_is_regenerated_not_stored() {
    let scene = build("srandom(chance()); for (int i = 0; i < 8 << 20; i++) putchar(random());", &["-O2", "-static"]);
    let recorded = scene.cordon(["run", "--box", "b", "--record", "--", "./program"]).run();
    assert!(state_bytes(&scene) < 2 << 20);
    assert!(scene.cordon(["replay", "b"]).run().bytes == recorded.bytes);
}

fn a_file_is_stored_once_however_it_is_read() {
    let scene = Scene::user();
    let script = "md5sum <data; cat data >/dev/null; dd if=data of=/dev/null bs=5000; cp data copy; cmp data data 7 7";
    scene.write("data", "x");
    record(&scene, &["--rm"], script);
    let before = state_bytes(&scene);
    scene.host_sh("head -c 6M /dev/urandom >data").run();
    for options in [&["--rm"][..], &["--rm", "--strict"], &["--rm"]] {
        let recorded = record(&scene, options, script);
        assert_eq!(scene.cordon(["replay", "b"]).run().stdout, recorded.stdout);
    }
    assert!((6 << 20..7 << 20).contains(&(state_bytes(&scene) - before)), "{}", state_bytes(&scene) - before);
}

fn replay_needs_neither_the_box_nor_the_host() {
    for scene in Scene::everyone() {
        scene.host_sh("cp /bin/cat reader; echo kept >input").run();
        let run =
            scene.sh_with("b", &["--record"], "./reader input -; echo once >>log; echo aside >&2").stdin("typed\n");
        assert_eq!(run.run().stdout, "kept\ntyped\n");
        scene.host_sh("cat /bin/false >reader; rm input").run();
        scene.cordon(["rm", "b"]).run();
        let replayed = scene.cordon(["replay", "b.1"]).run();
        assert_eq!((&*replayed.stdout, &*replayed.stderr), ("kept\ntyped\n", "aside\n"));
        assert!(!scene.path("log").exists());
    }
}

fn the_log_can_rebuild_what_was_done_to_files() {
    for options in [&[][..], &["--strict"]] {
        let scene = Scene::user();
        scene.host_sh("echo before >old; for n in 1 2 3; do echo source$n >in$n; done; mkdir out").run();
        record(&scene, options, "echo after >>old; cp in1 in2 in3 out");
        let events = events(&scene, "b.1");
        let facts = || events.iter().flat_map(Event::facts);
        let originals = facts().filter_map(|fact| if let Fact::Original(it) = fact { Some(it) } else { None });
        let originals = originals.filter(|it| FileType::from_raw_mode(it.mode).is_file());
        let originals: Vec<_> = originals.map(|it| (it.path.clone(), it.data.content.clone())).collect();
        let old = scene.path("old").into_os_string().into_encoded_bytes();
        assert_eq!(originals, [(old.clone(), cordon_log::Hash::of(b"before\n").0.to_vec())]);
        assert!(facts().any(|fact| matches!(fact, Fact::Descriptor(it) if it.path == old)));
        assert!(events.iter().any(|event| event.outcome.is_some_and(|it| (it.result, it.offset) == (6, Some(7)))));
        let copied =
            facts().filter_map(|fact| if let Fact::Copied(it) = fact { Some(&it.data.bytes[..]) } else { None });
        assert_eq!(copied.collect::<Vec<_>>(), [b"source1\n", b"source2\n", b"source3\n"]);
    }
}

fn no_read_comes_before_its_write() {
    let main = "int there[2], back[2]; char byte; pipe(there), pipe(back); int child = !fork();
        for (int i = 0; i < 500; i++)
            if (child) read(there[0], &byte, 1), write(back[1], &byte, 1);
            else write(there[1], &byte, 1), read(back[0], &byte, 1);";
    let scene = build(main, &["-static"]);
    scene.cordon(["run", "--box", "b", "--record", "--", "./program"]).run();
    let (mut in_flight, mut moves) = (0, 0);
    for event in events(&scene, "b.1").iter().filter(|event| event.outcome.is_some_and(|it| it.result == 1)) {
        let Some(Point::Call(call)) = &event.point else { continue };
        in_flight += i32::from(call.number == cordon_abi::nr::write) - i32::from(call.number == cordon_abi::nr::read);
        moves += 1;
        assert!(in_flight >= 0, "move {moves} reads what is not yet written");
    }
    assert!(moves >= 2000);
}

fn what_the_table_lacks_is_refused_with_one_warning() {
    let main = r#"for (int i = 0; i < 3; i++) check(syscall(999) == -1 && errno == ENOSYS && ioctl(1, 0x7777) == -1 && errno == ENOTTY);
        check(syscall(SYS_ptrace, 0) == -1 && errno == EPERM);
        check(pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)main) == -1);
        say("went on\n");"#;
    let scene = build(main, &[]);
    let recorded = record(&scene, &[], "./program");
    for warning in ["system call 999", "ioctl with command 0x7777", "ptrace cannot be recorded", "/proc/PID/mem"] {
        assert_eq!(recorded.stderr.matches(warning).count(), 1, "{}", recorded.stderr);
    }
    scene.cordon(["replay", "b"]).run().shows("went on");
}

fn every_refusal_is_named_but_the_routine_ones() {
    let main = r#"syscall(SYS_clone3, 0, 0), syscall(SYS_rseq, 0, 0, 0, 0), ioctl(1, /* FICLONE */ 0x40049409, 1);
        syscall(SYS_io_setup, 0, 0), syscall(SYS_vmsplice, -1, 0, 0, 0), syscall(SYS_prctl, /* PR_SET_TSC */ 26, 1);
        mmap(0, 4096, PROT_READ, MAP_SHARED, socket(AF_UNIX, SOCK_STREAM, 0), 0), munmap((void *)0x70000000, 4096);
        int ends[2]; pipe(ends), write(ends[1], "x", 1), splice(ends[0], 0, 1, 0, 1, 0);
        for (int i = 0; i < 2; i++) check(getsockopt(1, 6, /* TCP_ZEROCOPY_RECEIVE */ 35, 0, 0) && errno == ENOPROTOOPT);
        syscall(/* futex_waitv */ 449, (long[]){0, 0, 2, 0, 0, /* FUTEX2_NUMA */ 6}, 2, 0, 0, 0);"#;
    let said = record(&build(main, &[]), &[], "./program").stderr;
    let named =
        ["io_setup", "vmsplice", "PR_SET_TSC", "mmap of a device", "munmap of", "splice or tee", "ZEROCOPY", "NUMA"];
    assert!(named.iter().all(|it| said.contains(it)) && said.matches("was told").count() == named.len(), "{said}");
}

fn address_sanitizer_finds_what_it_finds_natively() {
    let scene = Scene::user();
    compile(&scene, &folder().join("sanitized.c"), &["-O1", "-fsanitize=address"]);
    for (fault, status, report) in
        [("none", 0, ""), ("leak", 1, "77 byte(s) leaked"), ("overflow", 1, "buffer-overflow")]
    {
        let run = scene.cordon(["run", "--rm", "--box", "b", "--record", "--", "./program", fault]);
        let recorded = run.env("ASAN_OPTIONS", "symbolize=0").status(status).run();
        let replayed = scene.cordon(["replay", "b"]).run();
        assert!(replayed.stdout == recorded.stdout && recorded.stderr.starts_with(&replayed.says(report).stderr));
        assert!(!recorded.stderr.contains("was told"), "{}", recorded.stderr);
        let guarded = scene.cordon(["run", "--rm", "--guard", "--", "./program", fault]);
        guarded.env("ASAN_OPTIONS", "symbolize=0").status(status).run().says(report);
    }
}

fn the_holes_of_a_file_cost_nothing() {
    // Reading any of these terabytes would take longer than a test may.
    let main = r#"long size = 1L << 40; int memory = memfd_create("", 0), host = open("sparse", O_RDONLY);
        check(!ftruncate(memory, size) && pwrite(memory, "m", 1, size / 2) == 1);
        for (int round = 0; round < 2; round++) {
            char *bytes = mmap(0, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, round ? host : memory, 0);
            say("%c%d ", bytes[size / 2], bytes[size / 4]);
            if (!round) check(pwrite(memory, "w", 1, size / 4) == 1), say("%c ", bytes[size / 4]);
        }
        check(!rename("sparse", "moved") && shmat(shmget(IPC_PRIVATE, size, 0600 | SHM_NORESERVE), 0, 0) != MAP_FAILED);"#;
    let scene = build(main, &[]);
    scene.own("program");
    scene.host_sh("truncate -s 1T program sparse; printf h | dd of=sparse bs=1 seek=512G conv=notrunc").run();
    assert_eq!(record(&scene, &["--rm"], "./program").stdout, "m0 w h0 ");
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, "m0 w h0 ");
    scene.cordon(["export", "b", "./holes"]).run();
    assert_eq!(scene.cordon(["replay", "./holes"]).run().stdout, "m0 w h0 ");
}

fn a_thread_that_opens_and_maps_files_is_not_starved_by_one_that_spins() {
    let main = r#"static volatile long spins; void *spin(void *unused) { for (;;) spins++; }
        for (start(spin, 0); !spins;);
        for (int i = 0; i < 200; i++) {
            int fd = syscall(SYS_creat, "made", 0600); close(fd), fd = open("program", O_RDONLY);
            munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE, fd, 0), 4096), close(fd);
        }"#;
    let scene = build(main, &["-static"]);
    record(&scene, &["--strict"], "exec ./program");
    // The spinner needs a landmark at the end of each turn, and must not get a turn for each file.
    let turns = events(&scene, "b.1").iter().filter(|event| matches!(event.point, Some(Point::Landmark(_)))).count();
    assert!(turns < 150, "{turns}");
}

fn what_a_container_refuses_is_done_without_and_logged() {
    let main = r#"static volatile long spins, caught; void *spin(void *unused) { for (;;) spins++; }
        void catch(int signal) { caught++; }
        signal(SIGSYS, catch);
        for (start(spin, 0); !spins;);
        for (int i = 0; i < 3; i++) {
            check(syscall(SYS_get_mempolicy, 0, 0, 0, 0, 0) == -1 && errno == EPERM && syscall(SYS_io_uring_setup, 0, 0) == -1);
            check(syscall(SYS_personality, -1) == 0 && !syscall(SYS_faccessat2, AT_FDCWD, ".", 0, 0) && !raise(SIGSYS) && caught == i + 1);
        }
        say("%ld", spins);"#;
    let scene = build(main, &["-static"]);
    std::fs::rename(scene.path("program"), scene.path("contained")).unwrap();
    compile(&scene, &folder().join("container.c"), &[]);
    for options in [&[][..], &["--guard"], &["--strict"]] {
        let run = scene.host("./program").arg(&scene.binary).args(["run", "--rm", "--box", "b", "--record"]);
        let recorded = run.args(options).args(["--", "./contained"]).run();
        assert_eq!(scene.cordon(["replay", "b"]).run().stdout, recorded.stdout);
    }
}

fn what_cannot_be_recorded_is_said_plainly() {
    let scene = build(r#"say("so far\n"); asm volatile("int $0x80" :: "a"(20)); say("further\n");"#, &[]);
    let stopped = scene.sh_with("b", &["--record"], "./program").status(OWN_ERROR).run();
    assert_eq!(stopped.says("32-bit system call").stdout, "so far\n");
    assert_eq!(scene.cordon(["replay", "b"]).run().says("32-bit system call").stdout, "so far\n");

    let source = scene.write("old.c", "void _start(void) { __builtin_trap(); }");
    compile(&scene, &source, &["-m32", "-nostdlib", "-static", "-fno-pie", "-fno-exceptions"]);
    scene.sh_with("b", &["--record"], "./program").status(OWN_ERROR).run().says("32-bit program");
}

fn the_baseline_processor_has_no_extensions() {
    let scene = build(r#"say("%d %d\n", !!__builtin_cpu_supports("sse2"), !!__builtin_cpu_supports("ssse3"));"#, &[]);
    assert_eq!(record(&scene, &["--cpu", "baseline"], "./program").stdout, "1 0\n");
    assert!(Reader::open(&scene.state.join("recordings/b.1")).unwrap().header().features.is_empty());
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, "1 0\n");
}

fn the_agent_takes_the_common_calls_of_static_programs_too() {
    use cordon_abi::nr::{clock_gettime, close, ioctl, openat, read, write};
    let main = r#"for (int i = 0; i < 100; i++) {
        char name[9], byte; sprintf(name, "f%d", i); chance();
        int fd = open(name, O_RDWR | O_CREAT, 0600); write(fd, "x", 1), close(fd);
        fd = open(name, O_RDONLY); read(fd, &byte, 1);
        ioctl(fd, /* FICLONE */ 0x40049409, fd), close(fd); }"#;
    for flags in [&[][..], &["-static"]] {
        let scene = build(main, flags);
        record(&scene, &["--rm"], "exec ./program");
        record(&scene, &["--rm", "--strict"], "exec ./program");
        for number in [clock_gettime, openat, read, write, ioctl, close] {
            assert!(calls(&events(&scene, "b.1"), number).iter().filter(|fast| **fast).count() >= 98, "{number}");
            assert!(!calls(&events(&scene, "b.2"), number).contains(&true));
        }
    }
}

fn bypassing_the_agent_harms_only_the_programs_own_replay() {
    // Calls from the agent's own instruction, or where there is no agent, from a copy at the same address.
    let main = format!(
        r#"void *gate = (void *){:#x}; long result;
        if (*(short *)gate != 0x050f) {{
            int self = open("/proc/self/mem", O_RDWR);
            check(mprotect(gate, 4096, 7) == -1 && pwrite(self, "\x0f\x05\xc3", 3, (off_t)gate) == -1);
            gate = memcpy(mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "\x0f\x05\xc3", 3);
        }}
        #define SNEAK(number, first) asm volatile("call *%3" : "=a"(result) : "a"(number), "D"(first), "r"(gate) : "rcx", "r11", "memory")
        SNEAK(SYS_umask, 0);
        SNEAK(SYS_fork, 0);"#,
        cordon_abi::agent::UNTRACED_CALL
    );
    let scene = build(&main, &["-mno-red-zone"]);
    record(&scene, &["--rm"], "date +%N; exec ./program");
    let logged = events(&scene, "b.1");
    assert_eq!((calls(&logged, cordon_abi::nr::umask), calls(&logged, cordon_abi::nr::fork)), (vec![], vec![false]));
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("(program)");
    scene.cordon(["replay", "b", "--pid", &pid_of(&logged, "date")]).run();

    record(&scene, &["--rm", "--strict"], "exec ./program");
    assert_eq!(calls(&events(&scene, "b.2"), cordon_abi::nr::umask), [false]);
    scene.cordon(["verify", "b"]).run();
}

fn scribbling_on_the_ring_harms_only_the_programs_own_replay() {
    use cordon_abi::agent::{CONTROL, RING};
    for seed in 1..5 {
        let main = format!(
            r#"unsigned *control = (void *){CONTROL:#x}, *ring = (void *){RING:#x}; srandom({seed});
            for (int round = 0; round < 20; round++) {{
                for (int i = 0; i < 9; i++) say("%.0ld", chance() & 0), chance(), chance();
                long lost = chance();
                for (int i = 0; i < 40; i++) ring[random() % 60] = random() >> random() % 32;
                if (round > 10) control[1] = random() >> random() % 32;
                say("%ld\n", lost);
            }}"#
        );
        let scene = build(&main, &[]);
        let recorded = record(&scene, &[], "./program; date +after%N");
        recorded.says("is sealed");
        scene.cordon(["verify", "b"]).status(UNFAITHFUL).run();
        let after = scene.cordon(["replay", "b", "--pid", &pid_of(&events(&scene, "b.1"), "date")]).run().stdout;
        assert!(after.starts_with("after") && recorded.stdout.ends_with(&after));

        record(&scene, &["--strict"], "./program");
        scene.cordon(["verify", "b"]).run();
    }
}

fn pid_of(events: &[Event], program: &str) -> String {
    let begins =
        |event: &&Event| event.acts().any(|act| matches!(act, Act::Begin(it) if it.argv[0] == program.as_bytes()));
    events.iter().find(begins).unwrap().task.to_string()
}

/// `cordon ARGUMENTS`, under a hard limit on open files.
fn limited(scene: &Scene, limit: u32, arguments: &str) -> Cmd {
    scene.host_sh(&format!("ulimit -n {limit}; exec \"$0\" {arguments}")).arg(&scene.binary)
}

fn hundreds_of_threads_or_processes_fit_the_usual_limit_on_descriptors() {
    let scene = Scene::user();
    compile(&scene, &folder().join("crowd.c"), &[]);
    for (options, kind) in [("", "threads"), ("", "processes"), ("--strict", "processes")] {
        let recorded = limited(&scene, 1024, &format!("run --box b --record {options} -- ./program {kind}")).run();
        assert_eq!(recorded.stdout, format!("600 {kind}\n"));
        assert_eq!(limited(&scene, 1024, "replay b").run().stdout, recorded.stdout);
    }
}

fn a_recorder_that_runs_out_of_descriptors_stops_the_run_and_says_why() {
    // The recorder must keep each shared file open, though the program does not.
    let scene = build(
        r#"puts("begun"), fflush(stdout);
        for (int count = 0; count < 500; count++) {
            int file = memfd_create("shared", 0);
            ftruncate(file, 4096), mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), close(file);
        }
        puts("done");"#,
        &[],
    );
    let output = limited(&scene, 400, "run --box b --record -- ./program").status(OWN_ERROR).run();
    assert_eq!(output.says("Too many open files").says("ulimit -Hn").stdout, "begun\n");
    assert_eq!(scene.cordon(["replay", "b"]).any_status().run().stdout, "begun\n");
}
