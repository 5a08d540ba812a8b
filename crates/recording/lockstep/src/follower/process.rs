//! A follower's process: stopping and resuming it, and the tasks that it plays.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use cordon_abi::agent::BAIL;
use cordon_abi::lockstep::may_lead;
use cordon_abi::{Args, Form, Region, nr};
use cordon_base::OrLog;
use cordon_log::Hash;
use cordon_log::schema::Act;
use cordon_monitor::Result;
use cordon_monitor::arch::direct_handler::{self, DirectHandler, Progress};
use cordon_monitor::arch::{CpuModel, RegistersExt, Trapped};
use cordon_monitor::exit_writes::ExitWrites;
use cordon_monitor::layout::{Layout, OWN};
use cordon_monitor::patches::{PatchTarget, Patches};
use cordon_monitor::zygote::{FORK_FLAGS, SYSCALL_SITE};
use cordon_record::lockstep::SyncPoint;
use cordon_tracee::{Extended, Memory, Registers, Signal, Stop, Stopped, Tid, Until, if_alive};
use libc::{CLONE_CHILD_SETTID, CLONE_SETTLS, CLONE_VFORK, CLONE_VM};

use crate::band::Band;
use crate::feed::Feed;
use crate::own_bytes::Difference;
use crate::pointers::PointerMap;
use crate::request::shape_of;

/// One of the leader's output buffers, and the address of a follower's.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub leaders: Region,
    pub own: u64,
    /// What it is an array of, if that holds pointers.
    pub form: Option<Form>,
}

/// What a follower knows of one of the leader's tasks.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Where it waits for the leader, if it does.
    pub point: Option<SyncPoint>,
    /// Where the outputs of its syscall are to go, once that has been agreed.
    pub routes: Vec<Route>,
    /// How its data differs from the leader's, if the syscall that has been agreed writes to a data file.
    pub differences: Vec<(u64, Difference)>,
    pub exit_writes: ExitWrites,
    pub alternate_stack: Range<u64>,
}

/// A task that waits for its turn to be played.
#[derive(Debug)]
struct Suspended {
    thread: Thread,
    registers: Registers,
    extended: Extended,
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
    pub cpu: Rc<CpuModel>,
    /// From the heap's start to the program's break.
    pub heap: Range<u64>,
    pub pointers: PointerMap,
    pub program: Rc<[u8]>,
    pub auxiliary_vector: Rc<[u8]>,
}

/// The process is killed when this is dropped.
#[derive(Debug)]
pub struct Follower {
    /// The leader is variant 0.
    pub variant: usize,
    pub memory: Memory,
    pub image: Image,
    pub feed: Feed,
    /// The task that it plays.
    pub thread: Thread,
    /// How many asynchronous handlers it is in.
    pub handler_depth: u32,
    tid: Tid,
    /// The other tasks, by their ids in the box.
    suspended: HashMap<u32, Box<Suspended>>,
    /// This is `None` while it runs.
    stopped: Option<Box<Stopped>>,
    /// The handler that it has entered directly since its latest stop.
    direct_handler: Option<DirectHandler>,
    /// The signals that it has had from its own timers.
    timer_signals: Vec<Signal>,
    /// Its agent has been made to bail out since its latest syscall.
    has_bailed: bool,
}

impl Drop for Follower {
    fn drop(&mut self) {
        if_alive(self.tid.signal(libc::SIGKILL)).or_log("kill a follower");
    }
}

impl Follower {
    pub fn new(stopped: Stopped, variant: usize, image: Image) -> Self {
        let tid = stopped.tid();
        Self {
            variant,
            memory: Memory::of(tid),
            image,
            feed: Feed::default(),
            thread: Thread::default(),
            handler_depth: 0,
            tid,
            suspended: HashMap::new(),
            stopped: Some(Box::new(stopped)),
            direct_handler: None,
            timer_signals: Vec::new(),
            has_bailed: false,
        }
    }

    pub fn tid(&self) -> Tid {
        self.tid
    }

    pub fn is_running(&self) -> bool {
        self.stopped.is_none()
    }

    /// Whether it is at a sync point.
    pub fn is_waiting(&self) -> bool {
        self.thread.point.is_some()
    }

    pub fn is_in_agent(&self) -> bool {
        self.stopped.as_ref().is_some_and(|stopped| OWN.contains(&stopped.registers.ip()))
    }

    /// Its stopped thread. A follower that should be stopped and is not has been killed.
    pub fn task(&mut self) -> Result<(&mut Stopped, &Memory)> {
        Ok((self.stopped.as_deref_mut().ok_or(cordon_tracee::Error::Gone)?, &self.memory))
    }

    pub fn registers(&mut self) -> Result<&mut Registers> {
        Ok(&mut self.task()?.0.registers)
    }

    /// The number and the arguments of the syscall that it stands before.
    pub fn syscall(&self) -> Option<(u32, Args)> {
        let registers = &self.stopped.as_deref()?.registers;
        matches!(self.thread.point, Some(SyncPoint::Syscall))
            .then(|| (registers.next_syscall_number(), registers.args()))
    }

    /// Makes a real syscall in its name.
    pub fn inject(&mut self, number: u32, args: &[u64]) -> Result<i64> {
        Ok(self.task()?.0.syscall(SYSCALL_SITE, number, args)?)
    }

    pub fn resume(&mut self) -> Result<()> {
        let Some(mut stopped) = self.stopped.take() else { return Ok(()) };
        self.timer_signals.append(&mut stopped.intercepted);
        let registers = &mut stopped.registers;
        if let Some(moved) = self.image.patches.moved(registers.ip()) {
            registers.set_ip(moved);
        }
        // Otherwise the kernel could take a result for one of its own, and restart the syscall.
        registers.cancel_syscall();
        Ok(stopped.resume(Until::SkippedCall)?)
    }

    /// Takes a stop, and leaves the follower stopped.
    pub fn take_stop(&mut self, mut stopped: Stopped, stop: Stop) -> Result<()> {
        let stop = stopped.fault_first(stop)?;
        let registers = &mut stopped.registers;
        let progress = self.direct_handler.take().map_or(Progress::Returned, |it| it.finish(registers, &self.memory));
        self.handler_depth += u32::from(progress != Progress::Returned);
        let ip = registers.ip();
        let may_bail =
            self.image.has_agent && !self.has_bailed && OWN.contains(&ip) && !direct_handler::CODE.contains(&ip);
        match stop {
            Stop::Syscall => {
                registers.rewind_syscall();
                self.thread.point = Some(SyncPoint::Syscall);
                self.has_bailed = false;
            }
            Stop::Signal(signal) if !signal.is_fault() => self.timer_signals.push(signal),
            Stop::Signal(_) if progress == Progress::Diverted => {}
            Stop::Signal(_) if may_bail => {
                registers.set_ip(BAIL);
                self.has_bailed = true;
            }
            Stop::Signal(signal) => match Trapped::recognise(&signal, ip, &self.memory) {
                Some(trapped) if trapped.is_nondeterministic() => {
                    self.thread.point = Some(SyncPoint::Instruction(trapped))
                }
                Some(trapped) if trapped.emulate(0, &self.image.cpu, registers, &self.memory).is_some() => {}
                _ => self.thread.point = Some(SyncPoint::Fault(signal)),
            },
            _ => {}
        }
        self.feed.read_cursor(&self.memory);
        self.stopped = Some(Box::new(stopped));
        Ok(())
    }

    /// Notes that its registers have been set to enter a handler without the kernel.
    pub fn entered_directly(&mut self, handler: DirectHandler) {
        self.direct_handler = Some(handler);
    }

    pub fn take_timer_signals(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.timer_signals)
    }

    /// Ends the syscall that it stands before, if it does.
    pub fn complete_syscall(&mut self, result: i64) -> Result<()> {
        let Some((number, args)) = self.syscall() else { return Ok(()) };
        self.thread.point = None;
        let registers = self.registers()?;
        registers.skip_syscall(result);
        let after = registers.ip();
        if self.image.has_agent && !self.image.patches.knows(after) && may_lead(number, &shape_of(number, &args)) {
            // Its other tasks follow the patches when they are resumed.
            self.patch_site(after, number, || false)?;
        }
        Ok(())
    }

    /// Ends the nondeterministic instruction that it stands at, with the leader's sample.
    pub fn complete_instruction(&mut self, sample: u64) -> Result<()> {
        if let Some(SyncPoint::Instruction(trapped)) = self.thread.point.take() {
            let cpu = Rc::clone(&self.image.cpu);
            let mut registers = *self.registers()?;
            trapped.emulate(sample, &cpu, &mut registers, &self.memory);
            *self.registers()? = registers;
        }
        Ok(())
    }

    /// Writes as the kernel would: where the program may, and where its stack has yet to grow. Returns whether it all
    /// went.
    #[must_use]
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        let is_stack = || self.image.layout.iter().find(|it| it.range.end > address).is_some_and(|it| it.grows_down);
        self.memory.write(address, bytes) || is_stack() && self.memory.try_force(address, bytes)
    }

    /// The same, for a store that the kernel leaves out without complaint if the address is bad.
    pub fn write_if_possible(&self, address: u64, bytes: &[u8]) {
        let _ = self.write(address, bytes);
    }

    /// Plays the task `to`. The one that it played has ended, unless it is named.
    pub fn switch_task(&mut self, from: Option<u32>, to: u32) -> Result<()> {
        let next = *self.suspended.remove(&to).ok_or(cordon_tracee::Error::Gone)?;
        let thread = std::mem::replace(&mut self.thread, next.thread);
        let (task, _) = self.task()?;
        let registers = std::mem::replace(&mut task.registers, next.registers);
        let extended = task.replace_extended(&next.extended)?;
        if let Some(from) = from {
            self.suspended.insert(from, Box::new(Suspended { thread, registers, extended }));
        }
        Ok(())
    }

    /// Forgets a task, and writes what the kernel would as that ends. `is_played` says that it is the one being played.
    pub fn end_task(&mut self, id: u32, is_played: bool) {
        let thread = if is_played {
            Some(std::mem::take(&mut self.thread))
        } else {
            self.suspended.remove(&id).map(|it| it.thread)
        };
        let Some(Thread { exit_writes, .. }) = thread else { return };
        for (address, word) in exit_writes.writes(id, self.suspended.is_empty(), &self.image.layout, &self.memory) {
            // The kernel does not mind either if this fails.
            let _ = self.memory.write(address, &word.to_le_bytes());
        }
    }

    /// Makes the task `id`, which the syscall that it stands before has made in the leader. Returns the follower of a
    /// new address space, if there is one. `stored` is what the kernel has stored for the leader's parent.
    pub fn spawn(&mut self, id: u32, flags: u64, stored: &[u8]) -> Result<Option<Self>> {
        let Some((number, args)) = self.syscall() else { return Ok(None) };
        let [_, stack, parent_tid, child_tid, tls, _] = if number == nr::clone { args } else { [0; 6] };
        let has = |flag: i32| flags as i32 & flag != 0;
        let mut registers = *self.registers()?;
        registers.skip_syscall(0);
        if stack != 0 {
            registers.set_sp(stack);
        }
        if has(CLONE_SETTLS) {
            registers.set_thread_pointer(tls);
        }
        let mut thread = Thread { exit_writes: ExitWrites::of_child(flags, child_tid), ..Thread::default() };
        if !has(CLONE_VM) || has(CLONE_VFORK) {
            thread.alternate_stack = self.thread.alternate_stack.clone();
        }

        let child = if has(CLONE_VM) {
            let extended = self.task()?.0.extended()?;
            self.suspended.insert(id, Box::new(Suspended { thread, registers, extended }));
            None
        } else {
            let mut stopped = self.task()?.0.fork(SYSCALL_SITE, FORK_FLAGS)?;
            stopped.registers = registers;
            let mut child = Self::new(stopped, self.variant, self.image.clone());
            child.thread = thread;
            child.feed = self.feed;
            child.handler_depth = self.handler_depth;
            Some(child)
        };
        if !stored.is_empty() {
            self.write_if_possible(parent_tid, stored);
        }
        if has(CLONE_CHILD_SETTID) {
            child.as_ref().unwrap_or(self).write_if_possible(child_tid, &id.to_le_bytes());
        }
        Ok(child)
    }
}

impl PatchTarget for Follower {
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
