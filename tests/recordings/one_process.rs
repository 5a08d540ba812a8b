//! `replay --pid`.

use cordon_abi::nr;
use cordon_log::schema::{Act, Point};
use cordon_testkit::{OWN_ERROR, Output, Scene, UNFAITHFUL};

use crate::{compile, events, forge, record};

/// Each process prints a line of its name, its id and something that only a faithful replay would.
const FAMILY: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>
static void tell(const char *who, long what) { dprintf(1, "%s %d %ld\n", who, getpid(), what); }
static void *from_thread(void *self) { execl(self, self, "threaded", NULL); }
int main(int argc, char **argv) {
    long chance;
    getrandom(&chance, sizeof chance, 0);
    if (argc > 1) return tell(argv[1], chance), 0;
    if (!fork()) {
        if (!fork()) tell("grandchild", chance), _exit(0);
        wait(0), tell("forked", chance), _exit(0);
    }
    if (!vfork()) chance++, execl(argv[0], argv[0], "vforked", NULL);
    if (!fork()) pthread_create(&(pthread_t){0}, 0, from_thread, argv[0]), pause();
    if (!fork()) tell("sibling", getppid()), _exit(0);
    while (wait(0) > 0) {}

    volatile long *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!fork()) getrandom((void *)shared, 8, 0), tell("writer", shared[0]), shared[1] = 1, _exit(0);
    if (!fork()) {
        while (!shared[1]) usleep(1000);
        tell("reader", shared[0]), _exit(0);
    }
    while (wait(0) > 0) {}
    tell("parent", chance + shared[0]);
}"#;

fn lines(run: &Output) -> impl Iterator<Item = (&str, &str, String)> {
    run.stdout.lines().map(|line| {
        let words = Vec::from_iter(line.split(' '));
        (words[0], words[1], format!("{line}\n"))
    })
}

#[test]
fn each_kind_of_process_replays_without_its_siblings() {
    let scene = Scene::user();
    compile(&scene, "family", FAMILY);
    for (name, options) in [("fast", &["--record"][..]), ("strict", &["--record", "--strict"])] {
        let run = scene.sh_with(name, options, "./family").run();
        assert_eq!(lines(&run).count(), 8);
        // If the sibling were replayed, that would show.
        let sibling = lines(&run).find(|(who, ..)| *who == "sibling").unwrap().1;
        spoil(&scene, name, sibling.parse().unwrap());
        for (who, pid, line) in lines(&run).filter(|(who, ..)| *who != "sibling") {
            assert_eq!(scene.cordon(["replay", name, "--pid", pid]).run().stdout, line, "{who}");
        }
        scene.cordon(["replay", name, "--pid", sibling]).status(UNFAITHFUL).run();
        scene.cordon(["replay", name, "--pid", "99999"]).status(OWN_ERROR).run().says("no process 99999");
    }
}

#[test]
fn one_compiler_of_a_build_replays_alone() {
    let scene = Scene::user();
    scene.write("Makefile", "all: a.o b.o\n");
    scene.write("a.c", "#warning from a\n");
    scene.write("b.c", "#warning from b\n");
    record(&scene, "b", "make -sj2").run().says("from a").says("from b");
    let compiler = |source: &[u8]| {
        let is_it = |act: &Act| matches!(act, Act::Begin(it) if it.program.ends_with(b"cc1") && it.argv.iter().any(|word| word == source));
        events(&scene, "b").iter().find(|event| event.acts().any(is_it)).unwrap().task
    };
    spoil(&scene, "b", compiler(b"b.c"));
    let alone = scene.cordon(["replay", "b", "--pid", &compiler(b"a.c").to_string()]).run();
    assert!(!alone.says("from a").stderr.contains("from b"));
    scene.cordon(["replay", "b"]).status(UNFAITHFUL).run();
}

/// Makes a process diverge as it exits.
fn spoil(scene: &Scene, name: &str, pid: u32) {
    forge(scene, name, |_, events| {
        for event in events.iter_mut().filter(|event| event.task == pid) {
            match &mut event.point {
                Some(Point::Call(call)) if call.number == nr::exit_group => call.registers ^= 1,
                _ => {}
            }
        }
    });
}
