//! One variant of one of the leader's address spaces.
//!
//! It has one real thread, which plays whichever task has the turn. None of its calls is ever made. It stands *before*
//! each, so that a signal can come first, until it is given a result.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use cordon_abi::agent::BAIL;
use cordon_abi::lockstep::may_lead;
use cordon_abi::{Args, Shape, nr, row};
use cordon_log::Hash;
use cordon_log::schema::Act;
use cordon_tracee::Register::{FsBase, OrigRax, Rax, Rip, Rsp};
use cordon_tracee::{Extended, Memory, Registers, Signal, Stop, Stopped, Tid, Until, wait_for};
use iced_x86::Instruction;
use libc::{CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_SETTLS, CLONE_VFORK, CLONE_VM};

use super::band::Band;
use super::feed::Feed;
use super::outcome::{Route, Tokens};
use super::swift::{self, Progress, Swift};
use cordon_monitor::Result;
use cordon_monitor::arch::CpuModel;
use cordon_monitor::arch::emulate::{answer, asking, is_chance};
use cordon_monitor::exit_writes::ExitWrites;
use cordon_monitor::layout::{Layout, OWN};
use cordon_monitor::patches::{Patches, Patient};
use cordon_monitor::zygote::{FORK_FLAGS, GATE};

const SYSCALL_BYTES: u64 = 2;

/// What a variant has come to, and cannot do by itself.
#[derive(Clone, Copy, Debug)]
pub enum Stand {
    Call,
    /// An instruction whose result is up to chance.
    Chance(Instruction),
    Fault(Signal),
}

/// What a follower knows of one of the leader's tasks.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub stand: Option<Stand>,
    /// Where the outputs of its call are to go, once that has been agreed.
    pub routes: Vec<Route>,
    pub parting: ExitWrites,
    pub alternate_stack: Range<u64>,
}

/// What a fork inherits.
#[derive(Clone, Debug)]
pub struct Image {
    pub band: Band,
    pub layout: Layout,
    pub patches: Patches,
    /// The instructions to disarm in each file that it has mapped.
    pub sites: HashMap<Hash, Rc<[u64]>>,
    pub has_agent: bool,
    /// From its start to the program's break.
    pub heap: Range<u64>,
    pub tokens: Tokens,
    pub program: Rc<[u8]>,
    pub auxiliary_vector: Rc<[u8]>,
}

/// The process is killed when this is dropped.
#[derive(Debug)]
pub struct Follower {
    pub tid: Tid,
    /// The leader is variant 0.
    pub variant: usize,
    pub memory: Memory,
    pub image: Image,
    pub feed: Feed,
    /// The task that it plays, and those that wait for their turn.
    pub thread: Thread,
    others: HashMap<u32, Box<(Thread, Registers, Extended)>>,
    /// `None` while it runs.
    stopped: Option<Box<Stopped>>,
    /// How many handlers it is in that broke in on a computation.
    pub loose_handlers: u32,
    pub(super) swift: Option<Swift>,
    /// Signals from its own timers.
    pub ticks: Vec<Signal>,
    has_bailed: bool,
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.tid.signal(libc::SIGKILL);
    }
}

impl Follower {
    pub(super) fn new(stopped: Stopped, variant: usize, image: Image) -> Self {
        let (feed, thread, others, loose_handlers, swift, ticks, has_bailed) = Default::default();
        let (tid, stopped) = (stopped.tid(), Some(Box::new(stopped)));
        Self {
            tid,
            variant,
            memory: Memory::of(tid),
            image,
            feed,
            thread,
            others,
            stopped,
            loose_handlers,
            swift,
            ticks,
            has_bailed,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.stopped.is_none()
    }

    /// One that should be stopped and is not has been killed.
    pub(super) fn task(&mut self) -> Result<(&mut Stopped, &Memory)> {
        Ok((self.stopped.as_deref_mut().ok_or(cordon_tracee::Error::Gone)?, &self.memory))
    }

    pub(super) fn registers(&mut self) -> Result<&mut Registers> {
        Ok(&mut self.task()?.0.registers)
    }

    /// The call that it stands before.
    pub(super) fn call(&self) -> Option<(u32, Args)> {
        let Stopped { registers, .. } = self.stopped.as_deref()?;
        matches!(self.thread.stand, Some(Stand::Call)).then(|| (registers[Rax] as u32, registers.args()))
    }

    pub(super) fn is_in_agent(&self) -> bool {
        self.stopped.as_ref().is_some_and(|stopped| OWN.contains(&stopped.registers[Rip]))
    }

    /// Makes a real call in its name.
    pub(super) fn inject(&mut self, number: u32, args: &[u64]) -> Result<i64> {
        Ok(self.task()?.0.syscall(GATE, number, args)?)
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        let Some(mut stopped) = self.stopped.take() else { return Ok(()) };
        self.ticks.append(&mut stopped.intercepted);
        let registers = &mut stopped.registers;
        registers[Rip] = self.image.patches.moved(registers[Rip]).unwrap_or(registers[Rip]);
        // Or the kernel could take a result for one of its own, and restart the call.
        registers[OrigRax] = !0;
        Ok(stopped.resume(Until::SkippedCall)?)
    }

    /// After [`Tid::interrupt`].
    pub(super) fn await_stop(&mut self, processor: &mut CpuModel) -> Result<()> {
        let (stopped, stop) = wait_for(self.tid)?;
        self.stopped(stopped, stop, processor)
    }

    pub(super) fn stopped(&mut self, mut stopped: Stopped, stop: Stop, processor: &mut CpuModel) -> Result<()> {
        let stop = stopped.fault_first(stop)?;
        let registers = &mut stopped.registers;
        let progress = self.swift.take().map_or(Progress::Returned, |swift| swift.settle(registers, &self.memory));
        self.loose_handlers += u32::from(progress != Progress::Returned);
        let may_bail = OWN.contains(&registers[Rip]) && !swift::CODE.contains(&registers[Rip]);
        match stop {
            Stop::Syscall => {
                (registers[Rax], registers[Rip]) = (registers[OrigRax], registers[Rip].wrapping_sub(SYSCALL_BYTES));
                (self.thread.stand, self.has_bailed) = (Some(Stand::Call), false);
            }
            Stop::Signal(signal) if !signal.is_fault() => self.ticks.push(signal),
            Stop::Signal(_) if progress == Progress::Diverted => {}
            Stop::Signal(_) if may_bail && self.image.has_agent && !self.has_bailed => {
                (registers[Rip], self.has_bailed) = (BAIL, true);
            }
            Stop::Signal(signal) => match asking(&signal, registers[Rip], &self.memory) {
                Some(instruction) if is_chance(&instruction) => self.thread.stand = Some(Stand::Chance(instruction)),
                Some(instruction) => answer(&instruction, 0, processor, registers),
                None => self.thread.stand = Some(Stand::Fault(signal)),
            },
            _ => {}
        }
        self.feed.look(&self.memory);
        self.stopped = Some(Box::new(stopped));
        Ok(())
    }

    /// Ends the call that it stands before.
    pub(super) fn answer(&mut self, result: i64) -> Result<()> {
        let Some((number, args)) = self.call() else { return Ok(()) };
        self.thread.stand = None;
        let registers = self.registers()?;
        (registers[Rax], registers[Rip]) = (result as u64, registers[Rip].wrapping_add(SYSCALL_BYTES));
        let after = registers[Rip];
        if self.image.has_agent && !self.image.patches.knows(after) && may_lead(number, &shape_of(number, &args)) {
            self.patch_site(after, number)?;
        }
        Ok(())
    }

    /// Gives it what the leader drew for the same instruction.
    pub fn take_chance(&mut self, drawn: u64, processor: &mut CpuModel) -> Result<()> {
        if let Some(Stand::Chance(instruction)) = self.thread.stand.take() {
            answer(&instruction, drawn, processor, self.registers()?);
        }
        Ok(())
    }

    /// Writes as the kernel would: where the program may, and where its stack has yet to grow.
    #[must_use]
    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> bool {
        let is_stack = || self.image.layout.iter().find(|it| it.range.end > address).is_some_and(|it| it.grows_down);
        self.memory.write(address, bytes) || is_stack() && self.memory.try_force(address, bytes)
    }

    /// Plays the task `to`. The one that it played has ended, unless it is named.
    pub(super) fn switch(&mut self, from: Option<u32>, to: u32) -> Result<()> {
        let (thread, registers, extended) = *self.others.remove(&to).ok_or(cordon_tracee::Error::Gone)?;
        let (old, (task, _)) = (std::mem::replace(&mut self.thread, thread), self.task()?);
        let old = Box::new((old, std::mem::replace(&mut task.registers, registers), task.replace_extended(&extended)?));
        self.others.extend(from.map(|from| (from, old)));
        Ok(())
    }

    pub(super) fn end_task(&mut self, id: u32, is_current: bool) {
        let thread =
            if is_current { Some(std::mem::take(&mut self.thread)) } else { self.others.remove(&id).map(|it| it.0) };
        let Some(Thread { parting, .. }) = thread else { return };
        for (address, word) in parting.writes(id, self.others.is_empty(), &self.image.layout, &self.memory) {
            // The kernel does not mind either if this fails.
            let _ = self.memory.write(address, &word.to_le_bytes());
        }
    }

    /// Makes the task `id`, which the call that it stands before has made in the leader. Returns the follower of a new
    /// address space. `told` is what the kernel has stored for the leader's parent.
    pub(super) fn spawn(&mut self, id: u32, flags: u64, told: &[u8]) -> Result<Option<Self>> {
        let Some((number, args)) = self.call() else { return Ok(None) };
        let [_, stack, parent_tid, child_tid, tls, _] = if number == nr::clone { args } else { [0; 6] };
        let has = |flag: i32| flags as i32 & flag != 0;
        let mut registers = *self.registers()?;
        (registers[Rax], registers[Rip]) = (0, registers[Rip].wrapping_add(SYSCALL_BYTES));
        registers[Rsp] = if stack == 0 { registers[Rsp] } else { stack };
        registers[FsBase] = if has(CLONE_SETTLS) { tls } else { registers[FsBase] };
        let mut thread = Thread::default();
        thread.parting.clear_tid = if has(CLONE_CHILD_CLEARTID) { child_tid } else { 0 };
        if !has(CLONE_VM) || has(CLONE_VFORK) {
            thread.alternate_stack = self.thread.alternate_stack.clone();
        }

        let child = if has(CLONE_VM) {
            let extended = self.task()?.0.extended()?;
            self.others.insert(id, Box::new((thread, registers, extended)));
            None
        } else {
            let mut stopped = self.task()?.0.fork(GATE, FORK_FLAGS)?;
            stopped.registers = registers;
            let mut child = Self::new(stopped, self.variant, self.image.clone());
            (child.thread, child.feed, child.loose_handlers) = (thread, self.feed, self.loose_handlers);
            Some(child)
        };
        // The kernel does not mind either if these fail.
        let _ = told.is_empty() || self.write(parent_tid, told);
        let _ = has(CLONE_CHILD_SETTID) && child.as_ref().unwrap_or(self).write(child_tid, &id.to_le_bytes());
        Ok(child)
    }
}

/// A call that is refused touches nothing.
pub(super) fn shape_of(number: u32, args: &Args) -> Shape {
    row(number).and_then(|row| row.shape(args).ok()).unwrap_or(Shape::PLAIN)
}

impl Patient for Follower {
    fn parts(&mut self) -> (&mut Patches, &Layout, &Memory) {
        (&mut self.image.patches, &self.image.layout, &self.memory)
    }

    fn map_stubs(&mut self, args: &Args, act: Act) -> Result<bool> {
        let is_mapped = self.inject(nr::mmap, args)? as u64 == args[0];
        if is_mapped {
            self.image.layout.apply(&act);
        }
        Ok(is_mapped)
    }

    fn write_code(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        Ok(self.memory.force(address, &bytes)?)
    }
}
