//! The tracer of a box that is guarded and not recorded. Threads run in parallel, and stop only for what the guard must
//! see: forks, execs, exits, signals, and the few calls that a seccomp filter sends here.

mod attach;
mod signals;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cordon_abi::{PAGE, nr};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::Register::{Cs, OrigRax, Rax, Rbx, Rdi, Rip};
use cordon_tracee::procfs::Status;
use cordon_tracee::{
    DirtyPages, Doing, Error, Memory, Registers, Report, Result, Stop, Stopped, SyscallSite, Tid, TraceHooks, Until,
    if_alive, is_killing,
};
use rustix::process::{PidfdFlags, pidfd_open};

use self::attach::Attachments;
use self::signals::Signals;
use crate::guard::Guard;

/// How often a halted box is looked at, to see whether it has been killed.
const HALTED_POLL: Duration = Duration::from_millis(5);

/// Follows the process `first`, which execs once `release` is called, and all that it starts, until they have all
/// ended.
///
/// Its seccomp filter must trace every exec, `mprotect` to read-only, the loader's first `mmap` of each library,
/// `prctl` about being dumpable, each call that sends SIGKILL, `clone` with `CLONE_UNTRACED`, `ptrace`, and `wait4` with
/// `__WALL`. The calling thread becomes their tracer, so it
/// should end next.
pub fn trace(guard: &Guard, first: Tid, release: impl FnOnce()) {
    let follow = || {
        let timer = Arc::new(WakeTimer::new().doing("set a timer")?);
        first.seize(libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXIT)?;
        let mut tracer = Tracer::new(guard, first);
        let run = || {
            release();
            tracer.run().unwrap_or_else(|error| guard.fail(error));
        };
        guard.run_with_tracer(crate::clock::now(), move || timer.set(Duration::ZERO, Duration::ZERO), run);
        Result::Ok(())
    };
    follow().unwrap_or_else(|error| guard.fail(error));
}

struct Tracer<'a> {
    guard: &'a Guard,
    known: HashSet<Tid>,
    /// New tasks that reported before their parents did.
    early: HashMap<Tid, (Stopped, Stop)>,
    /// Tasks whose exec has succeeded, and has yet to return.
    starting: HashSet<Tid>,
    /// Processes that believe that they are not dumpable.
    undumpable: HashSet<Tid>,
    /// How many seccomp filters a task has if it has installed none of its own.
    own_filters: Option<u32>,
    signals: Signals,
    /// Tasks in a `clone` from whose flags `CLONE_UNTRACED` has been taken.
    cloning: HashSet<Tid>,
    attachments: Attachments,
}

impl<'a> Tracer<'a> {
    fn new(guard: &'a Guard, first: Tid) -> Self {
        Self {
            guard,
            known: [first].into(),
            early: HashMap::new(),
            starting: HashSet::new(),
            undumpable: HashSet::new(),
            own_filters: None,
            signals: Signals::default(),
            cloning: HashSet::new(),
            attachments: Attachments::default(),
        }
    }

    fn run(&mut self) -> Result<()> {
        loop {
            self.wait_until_resumable();
            let released = self.attachments.next_released().map(|(task, stop)| Report::Stopped(task, stop));
            let outcome = match released.map_or_else(cordon_tracee::wait, |report| Ok(Some(report))) {
                Err(Error::Gone) => return Ok(()),
                Ok(Some(Report::Stopped(task, stop))) => {
                    self.attachments.unless_attached(task, stop).map_or(Ok(()), |(task, stop)| self.stopped(task, stop))
                }
                Ok(Some(Report::Ended(tid, _))) => {
                    self.forget(tid);
                    Ok(())
                }
                other => other.map(drop),
            };
            // A task that was killed reports its end next.
            if_alive(outcome)?;
        }
    }

    fn wait_until_resumable(&self) {
        while !self.guard.may_resume() {
            std::thread::sleep(HALTED_POLL);
        }
    }

    fn forget(&mut self, tid: Tid) {
        self.guard.left(tid);
        self.known.remove(&tid);
        self.early.remove(&tid);
        self.starting.remove(&tid);
        self.undumpable.remove(&tid);
        self.signals.forget(tid);
        self.cloning.remove(&tid);
        self.attachments.forget(tid);
    }

    fn stopped(&mut self, mut task: Stopped, stop: Stop) -> Result<()> {
        let (tid, was_muted) = (task.tid(), self.signals.unmute(&mut task)?);
        if self.cloning.remove(&tid) {
            task.registers[Rdi] |= libc::CLONE_UNTRACED as u64;
        }
        let until = match stop {
            Stop::Syscall if was_muted => Until::Event,
            Stop::Exiting(_) => {
                self.guard.exiting(&task);
                Until::Event
            }
            Stop::Executed(former) => {
                self.forget(former);
                self.forget(tid);
                self.known.insert(tid);
                self.starting.insert(tid);
                Until::Syscall
            }
            _ if !self.known.contains(&tid) => {
                self.early.insert(tid, (task, stop));
                return Ok(());
            }
            Stop::Seccomp if matches!(task.registers.syscall_number(), nr::mmap | nr::mprotect) => {
                self.guard.mapping(&task);
                Until::Event
            }
            Stop::Seccomp if task.registers.syscall_number() == nr::prctl => {
                self.feign_dumpability(&mut task)?;
                Until::Event
            }
            // A program cannot see its tracer, so the flag means nothing to it.
            Stop::Seccomp if task.registers.syscall_number() == nr::clone => {
                if task.registers[Rdi] as i32 & libc::CLONE_UNTRACED != 0 {
                    task.registers[Rdi] &= !(libc::CLONE_UNTRACED as u64);
                    self.cloning.insert(tid);
                }
                Until::Syscall
            }
            Stop::Seccomp if matches!(task.registers.syscall_number(), nr::ptrace | nr::wait4) => {
                if let Some(result) = self.attachments.answer(&task, &self.guard.spaces) {
                    (task.registers[OrigRax], task.registers[Rax]) = (!0, result as u64);
                }
                Until::Event
            }
            Stop::Seccomp if is_killing(&task.registers) => {
                self.guard.killing(&task);
                self.wait_until_resumable();
                let resumed = task.resume(Until::Syscall);
                self.guard.killed(tid);
                return resumed;
            }
            // The only other syscall that is traced is an exec, perhaps by its 32-bit number.
            Stop::Seccomp => {
                self.guard.executing(tid);
                Until::Syscall
            }
            Stop::Syscall if self.starting.remove(&tid) => {
                let site = find_syscall_site(&task)?;
                let dirty = self.tracker(&mut task, site)?;
                self.guard.started(&mut task, dirty);
                Until::Event
            }
            Stop::Syscall => {
                self.guard.exec_failed(tid);
                Until::Event
            }
            Stop::Spawned(child) => {
                if_alive(self.adopt(&task, child))?;
                Until::Event
            }
            Stop::Signal(signal) => {
                if signal.is_fault() {
                    self.guard.faulted(tid, &signal);
                    self.wait_until_resumable();
                }
                return self.signals.pass_on(task, &signal);
            }
            Stop::JobControl => Until::Continued,
            Stop::Interrupted => Until::Event,
        };
        self.wait_until_resumable();
        task.resume(until)
    }

    /// Emulates `prctl` about being dumpable. A process that really was not would shut the guard out of its files in
    /// /proc.
    fn feign_dumpability(&mut self, task: &mut Stopped) -> Result<()> {
        let (process, [command, value, ..]) = (Tid(Status::of(task.tid())?.process), task.registers.args());
        let answer = match (command as i32, value) {
            (libc::PR_GET_DUMPABLE, _) => !self.undumpable.contains(&process),
            (libc::PR_SET_DUMPABLE, 0) => {
                self.undumpable.insert(process);
                false
            }
            (libc::PR_SET_DUMPABLE, 1) => {
                self.undumpable.remove(&process);
                return Ok(());
            }
            _ => return Ok(()),
        };
        (task.registers[OrigRax], task.registers[Rax]) = (!0, answer.into());
        Ok(())
    }

    fn adopt(&mut self, parent: &Stopped, tid: Tid) -> Result<()> {
        const FORK_32: u32 = 2;
        const CLONE_32: u32 = 120;
        let registers = &parent.registers;
        let shares_memory = match registers.syscall_number() {
            nr::fork | FORK_32 => false,
            nr::clone => registers[Rdi] as i32 & libc::CLONE_VM != 0,
            CLONE_32 => registers[Rbx] as i32 & libc::CLONE_VM != 0,
            _ => true,
        };
        self.known.insert(tid);
        // The child lives on if its parent has just been killed.
        if !self.undumpable.is_empty()
            && let Some(status) = if_alive(Status::of(parent.tid()))?
            && self.undumpable.contains(&Tid(status.process))
        {
            self.undumpable.insert(tid);
        }
        let (mut child, stop) = self.early.remove(&tid).map_or_else(|| cordon_tracee::wait_for(tid), Ok)?;
        // The kernel may have been given other flags than the program's.
        child.registers[Rdi] = registers[Rdi];
        // The child stands just after the `syscall` instruction that made it.
        let site =
            Some(child.registers[Rip] - 2).filter(|_| matches!(registers.syscall_number(), nr::fork | nr::clone));
        let dirty = (!shares_memory).then(|| self.tracker(&mut child, site.filter(|_| stop == Stop::Interrupted)));
        self.guard.spawned(parent.tid(), tid, dirty.transpose()?);
        self.stopped(child, stop)
    }

    /// Has the task make a dirty-page tracker, by the `syscall` instruction at `site`. A task with a seccomp filter of
    /// its own could be killed for that, and gets the slow kind of tracker.
    fn tracker(&mut self, task: &mut Stopped, site: Option<u64>) -> Result<DirtyPages> {
        let (tid, filters) = (task.tid(), Status::of(task.tid())?.seccomp_filters);
        let is_unfiltered = filters == *self.own_filters.get_or_insert(filters);
        let Some(site) = site.filter(|_| is_unfiltered && task.registers[Cs] == Registers::LONG_MODE) else {
            return Ok(DirtyPages::without_marks());
        };
        let pidfd = pidfd_open(tid.as_pid(), PidfdFlags::empty()).doing("name a process")?;
        // A signal then stays pending, with all that it carries, and does not have to be sent again.
        let mask = task.signal_mask()?;
        task.set_signal_mask(!0)?;
        let dirty = DirtyPages::new(task, SyscallSite::Unfiltered(site), pidfd)?;
        task.set_signal_mask(mask)?;
        for unblockable in std::mem::take(&mut task.intercepted) {
            tid.signal(unblockable.number())?;
        }
        Ok(dirty)
    }
}

/// Finds the bytes of a `syscall` instruction in the vDSO, or near where a new program starts.
fn find_syscall_site(task: &Stopped) -> Result<Option<u64>> {
    let (memory, entry) = (Memory::of(task.tid()), task.registers[Rip]);
    let areas = cordon_tracee::procfs::areas(task.tid())?;
    let code =
        areas.iter().filter(|area| area.name == "[vdso]").chain(areas.iter().filter(|it| it.range.contains(&entry)));
    let pages = code.flat_map(|area| area.range.clone().step_by(PAGE as usize)).take(64);
    let search = |page| Some(page + memory.bytes(page, PAGE).windows(2).position(|it| it == [0x0f, 0x05])? as u64);
    Ok(pages.into_iter().find_map(search))
}
