//! Stacks and cores of a real process. Needs g++ and gdb.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use cordon_symbols::{Core, Frame, Mapping, Symbols, Thread, instruction_text};
use cordon_tracee::{Memory, Tid, procfs, wait_for};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tempfile::TempDir;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/subject.cc");

struct Subject {
    directory: TempDir,
    program: PathBuf,
    child: Child,
    threads: Vec<Thread>,
    mappings: Vec<Mapping>,
}

impl Subject {
    fn stopped(flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let program = directory.path().join("subject");
        assert!(
            Command::new("g++").args(flags).args([SOURCE, "-pthread", "-o"]).arg(&program).status().unwrap().success()
        );
        let mut child = Command::new(&program).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Tid(child.id() as i32);
        let threads = fs::read_dir(procfs::path(pid, "task")).unwrap().map(|entry| {
            let tid = Tid(entry.unwrap().file_name().to_str().unwrap().parse().unwrap());
            tid.seize(0).and_then(|()| tid.interrupt()).unwrap();
            let (stopped, _) = wait_for(tid).unwrap();
            Thread { tid: tid.0 as u32, registers: stopped.registers.0, fxsave: stopped.extended().unwrap().fxsave() }
        });
        let threads = threads.collect();
        let mappings = procfs::areas(pid).unwrap().into_iter().map(|area| Mapping {
            path: if area.inode == 0 { PathBuf::new() } else { area.name.into() },
            range: area.range,
            protection: area.protection,
            offset: area.offset,
        });
        Self { directory, program, child, threads, mappings: mappings.collect() }
    }

    fn pid(&self) -> Tid {
        Tid(self.child.id() as i32)
    }

    fn stack_with(&self, open: impl FnMut(&Mapping) -> Option<File>) -> Vec<Frame> {
        let memory = Memory::of(self.pid());
        Symbols::new(self.mappings.clone(), open).stack(&self.threads[0].registers, &|at, to| memory.read_into(at, to))
    }

    /// The frames that are the program's own.
    fn stack(&self) -> Vec<Frame> {
        let stack = self.stack_with(|mapping| File::open(&mapping.path).ok());
        stack.into_iter().filter(|frame| self.program.as_os_str() == frame.module.as_str()).collect()
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        self.child.kill().unwrap();
    }
}

fn line_of(mark: &str) -> Option<u32> {
    (1..).zip(include_str!("subject.cc").lines()).find(|(_, line)| line.ends_with(mark)).map(|(number, _)| number)
}

fn functions(stack: &[Frame]) -> Vec<&str> {
    stack.iter().map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
}

#[test]
fn a_stack_goes_through_a_signal_and_an_inlined_function() {
    for flags in [&["-g", "-O2"][..], &["-g", "-gz", "-O0", "-no-pie"], &["-gdwarf-4", "-O1", "-static"]] {
        let stack = Subject::stopped(flags).stack();
        let own = Vec::from_iter(stack.into_iter().filter(|frame| frame.file.as_deref() == Some(SOURCE)));
        assert_eq!(functions(&own), ["handler", "inlined", "shop::till(int)", "main"], "{flags:?}");
        assert_eq!((own[1].line, own[2].line), (line_of("INLINED"), line_of("CALLER")), "{flags:?}");
    }
}

#[test]
fn without_dwarf_the_symbol_table_names_functions_and_without_that_offsets_remain() {
    let named = Subject::stopped(&["-O2"]).stack();
    assert_eq!(functions(&named), ["handler(int)", "shop::till(int)", "main", "_start"]);
    let stripped = Subject::stopped(&["-O2", "-s"]).stack();
    assert_eq!(functions(&stripped), ["?"; 4]);
    // The handler may be in either of its calls.
    assert!(
        named.iter().zip(&stripped).skip(1).all(|(named, bare)| named.offset == bare.offset && named.line.is_none())
    );
}

#[test]
fn gdb_finds_threads_libraries_and_memory_in_a_small_core() {
    let subject = Subject::stopped(&["-g", "-O0"]);
    let (pid, path) = (subject.pid(), subject.directory.path().join("core"));
    let [command, auxv] = ["cmdline", "auxv"].map(|name| fs::read(procfs::path(pid, name)).unwrap());
    let (memory, resident) = (Memory::of(pid), &cordon_tracee::resident_pages(pid).unwrap());
    let (threads, mappings) = (&subject.threads, &subject.mappings);
    let core = Core { pid: pid.0 as u32, command: &command, auxv: &auxv, threads, mappings, resident };
    core.write(&File::create(&path).unwrap(), &|at, to| memory.read_into(at, to)).unwrap();
    assert!(fs::metadata(&path).unwrap().size() < 64 << 20);

    let commands = [
        "thread apply all bt",
        "info sharedlibrary",
        "p/d reservation[1l << 39]",
        "p/d reservation[9000000]",
        "p/x $mxcsr",
    ];
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch"]).args(commands.iter().flat_map(|it| ["-ex", it])).args([&subject.program, &path]);
    let shown = String::from_utf8(gdb.output().unwrap().stdout).unwrap();
    let generated = format!("Core was generated by `{}'", subject.program.display());
    for text in [&generated, "shop::till (coins=1)", "Thread 2 ", "libc.so.6", "$1 = 42\n", "$2 = 0\n", "$3 = 0x1f80"] {
        assert!(shown.contains(text), "no {text:?} in {shown}");
    }
}

#[test]
fn a_damaged_program_still_gives_a_stack() {
    let subject = Subject::stopped(&["-g", "-O2"]);
    let (whole, damaged) = (fs::read(&subject.program).unwrap(), subject.directory.path().join("damaged"));
    let config =
        ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let changes = prop::collection::vec((0..whole.len(), prop_oneof![Just(0xff), any::<u8>()]), 1..60);
    // The stack starts in the program, so that it needs no library.
    let inner = subject.stack()[0].offset + subject.mappings[0].range.start;
    let outcome = TestRunner::new(config).run(&changes, |changes| {
        let mut bytes = whole.clone();
        changes.into_iter().for_each(|(place, byte)| bytes[place] = byte);
        fs::write(&damaged, bytes).unwrap();
        let open = |it: &Mapping| File::open(&damaged).ok().filter(|_| it.path == subject.program);
        let (mut symbols, mut registers) = (Symbols::new(subject.mappings.clone(), open), subject.threads[0].registers);
        registers[cordon_tracee::Register::Rip as usize] = inner;
        let memory = Memory::of(subject.pid());
        prop_assert!(!symbols.stack(&registers, &|at, to| memory.read_into(at, to)).is_empty());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_instruction_reads_as_gdb_shows_it() {
    assert_eq!(instruction_text(&[0x88, 0x50, 0x18], 0).as_deref(), Some("mov %dl,0x18(%rax)"));
    assert_eq!(instruction_text(&[0x88], 0), None);
}
