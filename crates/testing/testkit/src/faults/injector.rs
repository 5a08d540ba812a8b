//! The tracer that delivers faults.

use std::collections::HashMap;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cordon_sys::trace::ptrace::{self, General, Until};
use cordon_sys::trace::timer::WakeTimer;
use libc::pid_t;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::fault::{Effect, FIRST_TASK, Fault, Syscall, name_of};
use crate::command::{Capture, Output};
use crate::poll;

/// A shell script that waits to be traced, and then becomes its arguments.
pub const STOP_THEN_EXEC: &str = r#"kill -STOP $$; exec "$0" "$@""#;

/// This is longer than any of cordon's own timeouts, so only a hang reaches it.
const TIMEOUT: Duration = Duration::from_secs(45);

// These index `struct user_regs_struct`.
const RAX: usize = libc::RAX as usize;
const ORIG_RAX: usize = libc::ORIG_RAX as usize;
const ARGUMENTS: [i32; 6] = [libc::RDI, libc::RSI, libc::RDX, libc::R10, libc::R8, libc::R9];

/// What a run with faults left.
#[derive(Debug)]
pub struct Trace {
    pub output: Output,
    /// Every syscall that cordon entered, in order.
    pub syscalls: Vec<Syscall>,
    /// Those of them that a fault struck.
    pub struck: Vec<Syscall>,
}

impl Trace {
    pub fn has_struck(&self) -> bool {
        !self.struck.is_empty()
    }

    /// Counts the uses of a syscall by the tasks that have this label.
    pub fn count(&self, task: &str, syscall: &str) -> usize {
        self.syscalls.iter().filter(|it| it.task == task && it.name == syscall).count()
    }
}

/// Runs `command`, which must be [`STOP_THEN_EXEC`].
#[track_caller]
pub fn run(mut command: Command, faults: &[Fault]) -> Trace {
    let title = Vec::from_iter(faults.iter().map(Fault::to_string)).join("; ");
    // The tracer reaps every child of its thread, so it needs a thread that has no others.
    let traced = std::thread::scope(|scope| {
        let work = || {
            let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let stdout = Capture::new(child.stdout.take().expect("piped"));
            let stderr = Capture::new(child.stderr.take().expect("piped"));
            let mut injector = Injector::attach(Pid::from_child(&child), faults)?;
            injector.follow().map(|()| (injector, stdout, stderr))
        };
        scope.spawn(work).join().expect("the injector does not panic")
    });
    let (injector, stdout, stderr) = traced.expect("trace cordon");
    let hung = injector.hung.join(", ");
    assert!(hung.is_empty(), "cordon hung ({title}): {hung}\n{}", stderr.text());
    let closed = poll(TIMEOUT, || (stdout.is_closed() && stderr.is_closed()).then_some(()));
    assert!(closed.is_some(), "cordon left a process behind ({title})\n{}", stderr.text());
    assert!(!stderr.text().contains("cordon: internal error"), "cordon panicked ({title})\n{}", stderr.text());
    let status = injector.status.expect("the first task has ended");
    let output = Output { status, stdout: stdout.text(), stderr: stderr.text(), bytes: stdout.bytes() };
    Trace { output, syscalls: injector.syscalls, struck: injector.struck }
}

struct Injector {
    first: pid_t,
    /// Whether the first task has become cordon. The shell's syscalls are not counted.
    has_started: bool,
    tasks: HashMap<pid_t, Task>,
    /// The first stops of new tasks whose parents have yet to report them.
    early: HashMap<pid_t, i32>,
    faults: Vec<Fault>,
    syscalls: Vec<Syscall>,
    struck: Vec<Syscall>,
    status: Option<i32>,
    /// Where each task was when the time ran out.
    hung: Vec<String>,
}

#[derive(Default)]
struct Task {
    label: String,
    children: usize,
    is_in_syscall: bool,
    latest: Option<usize>,
    /// What the syscall that it has entered is to return.
    forced_result: Option<i32>,
    /// A task of cordon's that is about to trace this one, and is kept stopped until this one has been let go.
    wanted_by: Option<pid_t>,
}

impl Injector {
    fn attach(first: Pid, faults: &[Fault]) -> io::Result<Self> {
        waitpid(Some(first), WaitOptions::UNTRACED)?;
        let first = first.as_raw_pid();
        let children = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        ptrace::seize(
            first,
            children | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL,
        )?;
        ptrace::signal_thread(first, libc::SIGCONT)?;
        Ok(Self {
            first,
            has_started: false,
            tasks: [(first, Task { label: FIRST_TASK.into(), ..Task::default() })].into(),
            early: HashMap::new(),
            faults: faults.to_vec(),
            syscalls: Vec::new(),
            struck: Vec::new(),
            status: None,
            hung: Vec::new(),
        })
    }

    /// Follows the tasks until none is left, or the time runs out. The end of this thread kills any that remain.
    fn follow(&mut self) -> io::Result<()> {
        let timer = WakeTimer::new()?;
        timer.set(TIMEOUT, Duration::from_millis(10));
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            match ptrace::wait(None, true) {
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(()),
                other => match other? {
                    Some((tid, status)) if libc::WIFSTOPPED(status) => unless_killed(self.stopped(tid, status))?,
                    Some((tid, status)) => self.ended(tid, status)?,
                    None => {}
                },
            }
        }
        let place =
            |task: &Task| format!("{} in {}", task.label, task.latest.map_or("?", |it| &self.syscalls[it].name));
        self.hung = self.tasks.values().map(place).chain(["after the timeout".into()]).collect();
        Ok(())
    }

    fn ended(&mut self, tid: pid_t, status: i32) -> io::Result<()> {
        if tid == self.first {
            self.status =
                Some(if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + libc::WTERMSIG(status) });
        }
        self.forget(tid)
    }

    fn forget(&mut self, tid: pid_t) -> io::Result<()> {
        match self.tasks.remove(&tid).and_then(|task| task.wanted_by) {
            Some(tracer) => unless_killed(ptrace::resume(tracer, Until::Syscall, 0)),
            None => Ok(()),
        }
    }

    fn stopped(&mut self, tid: pid_t, status: i32) -> io::Result<()> {
        let Some(task) = self.tasks.get_mut(&tid) else {
            self.early.insert(tid, status);
            return Ok(());
        };
        let mut is_to_go = task.wanted_by.is_some();
        let mut signal = 0;
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, trap) if trap == libc::SIGTRAP | 0x80 => {
                task.is_in_syscall = !task.is_in_syscall;
                if !task.is_in_syscall {
                    self.leave_syscall(tid)?;
                } else if !is_to_go && self.has_started && !self.enter_syscall(tid)? {
                    return Ok(());
                }
            }
            (0, delivered) => signal = delivered,
            (libc::PTRACE_EVENT_EXEC, _) => is_to_go |= std::mem::replace(&mut self.has_started, true),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => {}
            (libc::PTRACE_EVENT_STOP, _) if !is_to_go => return ptrace::resume(tid, Until::Continued, 0),
            (libc::PTRACE_EVENT_STOP, _) => {}
            _ => {
                task.children += 1;
                let label = format!("{}.{}", task.label, task.children);
                let child = ptrace::event_message(tid)? as pid_t;
                self.tasks.insert(child, Task { label, ..Task::default() });
                if let Some(status) = self.early.remove(&child) {
                    unless_killed(self.stopped(child, status))?;
                }
            }
        }
        if is_to_go {
            ptrace::detach(tid, signal)?;
            return self.forget(tid);
        }
        ptrace::resume(tid, Until::Syscall, signal)
    }

    /// Notes a syscall, and strikes it if a fault says so. Returns false if the task must stay stopped for now.
    fn enter_syscall(&mut self, tid: pid_t) -> io::Result<bool> {
        let mut registers = ptrace::general(tid)?;
        let task = self.tasks.get_mut(&tid).expect("it has just stopped");
        let syscall = describe(&task.label, &registers);
        task.latest = Some(self.syscalls.len());
        self.syscalls.push(syscall.clone());

        // Every fault must count the syscall, even if an earlier one strikes it.
        let mut effect = None;
        for fault in &mut self.faults {
            if fault.strikes(&syscall) {
                effect.get_or_insert(fault.effect);
            }
        }
        match effect {
            Some(Effect::Fail(errno)) => {
                task.forced_result = Some(-errno.raw_os_error());
                registers[ORIG_RAX] = u64::MAX;
                ptrace::set_general(tid, &registers)?;
            }
            Some(Effect::Kill) => ptrace::signal_thread(tid, libc::SIGKILL)?,
            None => return self.make_way(tid, &syscall),
        }
        self.struck.push(syscall);
        Ok(true)
    }

    /// A task can have only one tracer. If `syscall` is to seize one of ours, this returns false and sets about letting
    /// that one go, after which `tracer` is resumed.
    fn make_way(&mut self, tracer: pid_t, syscall: &Syscall) -> io::Result<bool> {
        let [request, target, ..] = syscall.args;
        let is_seize = syscall.name == "ptrace" && request as u32 == libc::PTRACE_SEIZE;
        let Some(task) = self.tasks.get_mut(&(target as pid_t)).filter(|_| is_seize) else { return Ok(true) };
        task.wanted_by = Some(tracer);
        unless_killed(ptrace::interrupt(target as pid_t))?;
        Ok(false)
    }

    fn leave_syscall(&mut self, tid: pid_t) -> io::Result<()> {
        let task = self.tasks.get_mut(&tid).expect("it has just stopped");
        if let Some(result) = task.forced_result.take() {
            let mut registers = ptrace::general(tid)?;
            registers[RAX] = i64::from(result) as u64;
            return ptrace::set_general(tid, &registers);
        }
        let latest = task.latest.map(|index| &self.syscalls[index]);
        if latest.is_some_and(|it| it.name == "prctl" && it.args[0] as i32 == libc::PR_SET_NAME) {
            task.label = std::fs::read_to_string(format!("/proc/{tid}/comm"))?.trim_end().into();
        }
        Ok(())
    }
}

fn describe(task: &str, registers: &General) -> Syscall {
    Syscall {
        task: task.into(),
        name: name_of(registers[ORIG_RAX] as u32),
        args: ARGUMENTS.map(|index| registers[index as usize]),
        site: (registers[libc::RIP as usize], registers[libc::RSP as usize]),
    }
}

/// A task can be killed at any moment, and then reports its end next.
fn unless_killed(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        other => other,
    }
}
