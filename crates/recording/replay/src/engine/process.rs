//! The real process that plays one stream, and the log's actions upon it.

use std::collections::HashMap;
use std::ops::Range;

use cordon_abi::agent::{CODE, DATA};
use cordon_abi::{Args, failed, nr};
use cordon_base::OrLog;
use cordon_log::schema::{Act, Map, Registers as LoggedRegisters, Remap, SavedTask, Span, Spawn};
use cordon_monitor::Result;
use cordon_monitor::layout::{Backing, Layout, OWN, overlap, pages};
use cordon_monitor::zygote::{FORK_FLAGS, SYSCALL_SITE, limit_stack};
use cordon_tracee::{Breakpoint, Extended, Memory, Registers, Stopped, Tid};
use libc::*;

use super::resources::Resources;
use crate::error::damaged;
use crate::limits::{Meter, Ticket};

/// The most tasks that a recording may have in one address space.
const MOST_TASKS: usize = 1 << 16;

/// A task of the recording.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub pid: u32,
    /// Its registers, while another task has the real thread.
    saved: Option<Box<(Registers, Extended)>>,
    /// Its latest system call, unless the agent has answered others since.
    pub call: Option<(u32, Args)>,
}

/// The process is killed when this is dropped.
#[derive(Debug)]
pub struct Process {
    pub tid: Tid,
    stream: u32,
    pub memory: Memory,
    pub layout: Layout,
    pub program: String,
    threads: HashMap<u32, Thread>,
    /// The task whose registers the real thread has.
    pub current: u32,
    /// What the debug registers hold.
    breakpoints: Vec<Breakpoint>,
    _ticket: Ticket,
}

impl Drop for Process {
    fn drop(&mut self) {
        cordon_tracee::if_alive(self.tid.signal(SIGKILL)).or_log("kill a replayed process");
    }
}

/// A process, and its real thread, stopped.
#[derive(Debug)]
pub struct Paused {
    pub process: Process,
    pub stopped: Stopped,
}

impl Process {
    pub fn thread(&mut self) -> Result<&mut Thread> {
        self.threads.get_mut(&self.current).ok_or_else(no_such_task)
    }

    pub fn pid_of(&self, task: u32) -> u32 {
        self.threads.get(&task).map_or(task, |thread| thread.pid)
    }

    pub fn tasks(&self) -> impl Iterator<Item = (u32, &Thread)> {
        self.threads.iter().map(|(task, thread)| (*task, thread))
    }

    /// Adds a task that waits for the real thread.
    fn admit(&mut self, task: u32, thread: Thread) -> Result<()> {
        if self.threads.len() >= MOST_TASKS || self.threads.insert(task, thread).is_some() {
            return Err(damaged("it has too many tasks, or two with one id"));
        }
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.threads.is_empty()
    }
}

impl Paused {
    /// The id of the task that a process has until [`Self::restore_task`] gives it a real one.
    pub const NO_TASK: u32 = 0;

    /// A process with one task, in the address space that `stopped` has.
    pub fn new(
        stopped: Stopped,
        stream: u32,
        (task, pid): (u32, u32),
        program: String,
        meter: &mut Meter,
    ) -> Result<Self> {
        let tid = stopped.tid();
        let process = Process {
            tid,
            stream,
            memory: Memory::of(tid),
            layout: Layout::default(),
            program,
            threads: [(task, Thread { pid, ..Thread::default() })].into(),
            current: task,
            breakpoints: Vec::new(),
            _ticket: meter.admit(tid)?,
        };
        Ok(Self { process, stopped })
    }

    /// Sets the debug registers, unless they hold these already.
    pub fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) -> Result<()> {
        if self.process.breakpoints != breakpoints {
            self.stopped.set_breakpoints(breakpoints)?;
            self.process.breakpoints = breakpoints.to_vec();
        }
        Ok(())
    }

    /// A copy with all the tasks and all the memory, even what the program would keep from a child.
    pub fn duplicate(&mut self, meter: &mut Meter) -> Result<Self> {
        let advised = self.process.layout.iter().flat_map(|it| it.fork_advice().map(|pair| (it.range.clone(), pair)));
        let advised = Vec::from_iter(advised);
        // The layout of a child still lists what it did not inherit, so some of this may fail.
        let advise = |task: &mut Stopped, range: &Range<u64>, advice: i32| {
            task.syscall(SYSCALL_SITE, nr::madvise, &[range.start, range.end - range.start, advice as u64]).map(drop)
        };
        advised.iter().try_for_each(|(range, (_, undoing))| advise(&mut self.stopped, range, *undoing))?;
        let (forked, Process { stream, program, layout, threads, current, .. }) =
            (self.stopped.fork(SYSCALL_SITE, FORK_FLAGS)?, &self.process);
        let mut copy = Self::new(forked, *stream, (*current, 0), program.clone(), meter)?;
        (copy.process.layout, copy.process.threads) = (layout.clone(), threads.clone());
        for task in [&mut self.stopped, &mut copy.stopped] {
            advised.iter().try_for_each(|(range, (advice, _))| advise(task, range, *advice))?;
        }
        Ok(copy)
    }

    /// Adds a task of a checkpoint. The first takes the place of the one that the process was made with.
    pub fn restore_task(&mut self, saved: &SavedTask) -> Result<()> {
        self.process.threads.remove(&Self::NO_TASK);
        let mut registers = self.stopped.registers;
        registers.update(saved.registers.which, &saved.registers.general);
        let args = |args: &[u64]| std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        let call = saved.call.as_ref().map(|call| (call.number, args(&call.args)));
        let state = Some(Box::new((registers, Extended(saved.registers.extended.clone()))));
        self.process.admit(saved.task, Thread { pid: saved.pid, saved: state, call })
    }

    /// `None` if there is no such task.
    pub fn general_registers_of(&self, task: u32) -> Option<Registers> {
        Some(self.process.threads.get(&task)?.saved.as_ref().map_or(self.stopped.registers, |saved| saved.0))
    }

    pub fn registers_of(&self, task: u32) -> Result<(Registers, Extended)> {
        match &self.process.threads.get(&task).ok_or_else(no_such_task)?.saved {
            Some(saved) => Ok((**saved).clone()),
            None => Ok((self.stopped.registers, self.stopped.extended()?)),
        }
    }

    /// Gives the real thread to a task.
    pub fn switch_to(&mut self, task: u32) -> Result<&mut Thread> {
        let Self { process, stopped } = self;
        if process.current == task {
            return process.thread();
        }
        let next = process.threads.get_mut(&task).and_then(|thread| thread.saved.take()).ok_or_else(no_such_task)?;
        // The task that had the real thread may have ended.
        if let Some(thread) = process.threads.get_mut(&process.current) {
            thread.saved = Some(Box::new((stopped.registers, stopped.extended()?)));
        }
        (process.current, stopped.registers) = (task, next.0);
        stopped.set_extended(&next.1)?;
        process.thread()
    }

    /// Applies an action. A fork returns the child's stream and process. Output and releases are the driver's business.
    pub fn apply(&mut self, act: &Act, resources: &mut Resources) -> Result<Option<(u32, Self)>> {
        resources.check_limits()?;
        match act {
            Act::Write(write) => {
                let range = write.address..write.address.saturating_add(write.data.len());
                if range.start < CODE || range.end > DATA {
                    outside_zone(&range)?;
                }
                resources.read(&write.data, |done, bytes| self.write(write.address.wrapping_add(done), bytes))?;
            }
            Act::Registers(registers) => self.set_registers(registers)?,
            Act::Map(map) => self.map(map, resources)?,
            Act::Unmap(span) => self.on_span(nr::munmap, span)?,
            Act::Protect(span) => self.on_span(nr::mprotect, span)?,
            Act::Advise(span) => match span.value as i32 {
                MADV_DONTNEED | MADV_REMOVE | MADV_DONTFORK | MADV_DOFORK | MADV_WIPEONFORK | MADV_KEEPONFORK => {
                    self.on_span(nr::madvise, span)?;
                }
                _ => return Err(damaged("an event gives unknown advice on memory")),
            },
            Act::Remap(remap) => self.remap(remap)?,
            Act::StackLimit(limit) => limit_stack(self.process.tid, *limit)?,
            Act::Spawn(spawn) => return self.spawn(spawn, &mut resources.meter),
            Act::End(_) => {
                self.process.threads.remove(&self.process.current);
            }
            Act::Resize(resize) => resources.resize(resize.object, resize.size)?,
            Act::Amend(amend) => resources.amend(amend.object, amend.offset, &amend.data)?,
            Act::Begin(_) | Act::Output(_) | Act::Release(_) => {}
        }
        self.process.layout.apply(act);
        Ok(None)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let memory = &self.process.memory;
        // A logged region may run on into read-only shared memory, which the kernel did not write either.
        let written = memory.write(address, bytes) || memory.try_force(address, bytes);
        if written || memory.bytes(address, bytes.len() as u64) == bytes {
            return Ok(());
        }
        cordon_tracee::take_deferred()?;
        Err(damaged(format!("an event writes to {address:#x}, where nothing is mapped")))
    }

    fn set_registers(&mut self, logged: &LoggedRegisters) -> Result<()> {
        self.stopped.registers.update(logged.which, &logged.general);
        if !logged.extended.is_empty() {
            let set = self.stopped.set_extended(&Extended(logged.extended.clone()));
            set.map_err(|_| damaged("an event has impossible vector registers"))?;
        }
        Ok(())
    }

    fn map(&mut self, map: &Map, resources: &mut Resources) -> Result<()> {
        outside_zone(&pages(map.address, map.length))?;
        let backing = Backing::of(map);
        let fd = resources.descriptor(backing, &mut self.stopped, &self.process.memory)?;
        let flags = match backing {
            Backing::Zeros => MAP_PRIVATE | MAP_ANONYMOUS | if map.grows_down { MAP_GROWSDOWN } else { 0 },
            Backing::Object(_) if map.shared => MAP_SHARED,
            _ => MAP_PRIVATE,
        };
        let flags = (flags | MAP_FIXED | MAP_NORESERVE) as u64;
        self.syscall(nr::mmap, &[map.address, map.length, map.protection.into(), flags, fd, map.offset])
    }

    fn remap(&mut self, remap: &Remap) -> Result<()> {
        outside_zone(&pages(remap.address, remap.length))
            .and(outside_zone(&pages(remap.new_address, remap.new_length)))?;
        let moves = if remap.new_address == remap.address { 0 } else { MREMAP_MAYMOVE | MREMAP_FIXED };
        let flags = (moves | if remap.keeps_old { MREMAP_DONTUNMAP } else { 0 }) as u64;
        self.syscall(nr::mremap, &[remap.address, remap.length, remap.new_length, flags, remap.new_address])
    }

    fn on_span(&mut self, number: u32, span: &Span) -> Result<()> {
        outside_zone(&pages(span.address, span.length))?;
        self.syscall(number, &[span.address, span.length, span.value.into()])
    }

    fn syscall(&mut self, number: u32, args: &[u64]) -> Result<()> {
        let result = self.stopped.syscall(SYSCALL_SITE, number, args)?;
        if failed(result) {
            let (name, cause) = (
                cordon_abi::row(number).map_or("?", |row| row.name),
                std::io::Error::from_raw_os_error(-result as i32),
            );
            return Err(damaged(format!("an event asks for {name} at {:#x}, which fails here: {cause}", args[0])));
        }
        Ok(())
    }

    fn spawn(&mut self, spawn: &Spawn, meter: &mut Meter) -> Result<Option<(u32, Self)>> {
        let mut registers = self.stopped.registers;
        registers.update(spawn.registers.which, &spawn.registers.general);
        if spawn.stream == self.process.stream {
            let saved = Some(Box::new((registers, self.stopped.extended()?)));
            return self.process.admit(spawn.task, Thread { pid: spawn.pid, saved, call: None }).map(|()| None);
        }
        let mut child = self.stopped.fork(SYSCALL_SITE, FORK_FLAGS)?;
        child.registers = registers;
        let mut child = Self::new(child, spawn.stream, (spawn.task, spawn.pid), self.process.program.clone(), meter)?;
        child.process.layout = self.process.layout.clone();
        Ok(Some((spawn.stream, child)))
    }
}

/// Fails if an event names any of the agent's and the zygote's addresses.
pub fn outside_zone(range: &Range<u64>) -> Result<()> {
    if overlap(range, &OWN) { Err(damaged("an event changes cordon's own memory")) } else { Ok(()) }
}

fn no_such_task() -> cordon_monitor::Error {
    damaged("an event belongs to a task that does not exist")
}
