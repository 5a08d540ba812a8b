//! The monitor's side of the agent: patching call sites, and telling it what it may do.

use std::mem::offset_of;
use std::ops::RangeInclusive;

use cordon_abi::agent::{
    BAIL, CODE, CONTROL, Control, DATA, DESCRIPTORS, Descriptor, ENTRY, MOST_DESCRIPTORS, UNTRACED_CALL, mode,
};
use cordon_abi::lockstep::{may_ask_leave, may_lead};
use cordon_abi::{Args, Shape, Traits, errno, nr};
use cordon_log::schema::Act;
use cordon_tracee::Register::{OrigRax, Rip};
use cordon_tracee::{Memory, Registers, Tid};

use super::space::Space;
use super::step::Step;
use super::task::State;
use cordon_lockstep::swift;
use cordon_monitor::Result;
use cordon_monitor::layout::Layout;
use cordon_monitor::patches::{Patches, Patient};

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.bin"));
const _: () = assert!(IMAGE.len() as u64 <= DATA - CODE);

/// What the monitor knows of the agent in one address space.
#[derive(Clone, Debug, Default)]
pub struct Link {
    /// False in a strict recording, and once the program has been caught scribbling on the ring.
    pub present: bool,
    mode: u32,
    /// How much of the ring has been logged.
    pub taken: u32,
    /// When that was last looked at.
    pub drained: u64,
    /// It has just been told to bail out, and has logged nothing since.
    bailed: bool,
}

impl Link {
    fn set_mode(&mut self, memory: &Memory, mode: u32) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            // If the program has gone, so has the agent.
            let _ = memory.write(CONTROL + offset_of!(Control, mode) as u64, &mode.to_le_bytes());
        }
    }

    pub fn is_on(&self) -> bool {
        self.mode != mode::OFF
    }

    /// Makes a running task bring its next call to the monitor.
    pub fn switch_off(&mut self, memory: &Memory) {
        self.set_mode(memory, mode::OFF);
    }

    /// Keeps a running task from starting to wait in the agent, and returns whether it already has.
    pub fn forbid_waiting(&mut self, memory: &Memory) -> bool {
        if !matches!(self.mode, mode::ALONE | mode::OTHERS_BLOCKED) {
            return false;
        }
        self.set_mode(memory, mode::OTHERS_READY);
        waiting_since(memory) != 0
    }

    /// Makes a task that is in the agent decline its call. Returns false if that did not help the last time.
    pub fn bail(&mut self, registers: &mut Registers) -> bool {
        let is_at_work = registers[Rip] >= ENTRY && !swift::CODE.contains(&registers[Rip]);
        let helps = self.present && (registers[Rip] == UNTRACED_CALL + 2 || is_at_work && !self.bailed);
        if helps {
            (registers[Rip], registers[OrigRax], self.bailed) = (BAIL, !0, true);
        }
        helps
    }
}

fn waiting_since(memory: &Memory) -> u64 {
    memory.word(CONTROL + offset_of!(Control, waiting_since) as u64).unwrap_or(0)
}

impl Space {
    pub fn teach(&mut self, fd: u32, taught: Descriptor) {
        let Some(known) = self.descriptors.get_mut(&fd).filter(|_| u64::from(fd) < MOST_DESCRIPTORS) else { return };
        if std::mem::replace(&mut known.taught, taught) != taught {
            // If the task has been killed, so have all that share its descriptors.
            let _ = self.memory.write(DESCRIPTORS + 4 * u64::from(fd), &taught.0.to_le_bytes());
        }
    }

    /// Has the memory reached through one of `tasks` that is still in it. One may have ended, or be past an exec.
    pub fn reach_through(&mut self, tasks: impl IntoIterator<Item = Tid>) {
        if let Some(tid) = tasks.into_iter().find(|tid| Memory::of(*tid).word(CONTROL).is_some()) {
            self.memory.through = tid;
        }
    }

    /// After descriptors have been closed or replaced.
    pub fn forget(&mut self, range: RangeInclusive<u32>) {
        let known = || self.descriptors.keys().copied().filter(|fd| range.contains(fd)).collect();
        for fd in if range.start() == range.end() { vec![*range.start()] } else { known() } {
            self.teach(fd, Descriptor(0));
            self.descriptors.remove(&fd);
        }
    }
}

impl Step<'_, '_> {
    /// Sets the agent's mode for a task that is about to run, and empties the ring.
    pub fn brief_agent(&mut self) {
        let group = self.run.turns.of(self.task.stream);
        let mode = match () {
            () if !self.space.agent.present || !self.task.uses_agent || self.task.summoned => mode::OFF,
            () if self.space.troupe.as_ref().is_some_and(|troupe| troupe.is_kept_waiting()) => mode::OFF,
            () if self.space.troupe.is_some() => mode::LEAD,
            () if !group.is_shared() => mode::ALONE,
            () if group.queue.is_empty() => mode::OTHERS_BLOCKED,
            () => mode::OTHERS_READY,
        };
        let is_in_use = self.is_in_agent() || !self.is_together();
        let Space { agent, memory, troupe, .. } = &mut *self.space;
        if is_in_use || agent.taken == 0 && !agent.bailed {
            return agent.set_mode(memory, mode);
        }
        (agent.mode, agent.taken, agent.bailed) = (mode, 0, false);
        troupe.iter_mut().for_each(|troupe| troupe.empty_ring());
        let mut control = [0; size_of::<Control>()];
        control[..4].copy_from_slice(&mode.to_le_bytes());
        let _ = memory.write(CONTROL, &control);
    }

    /// If the task was interrupted while it waited in the agent, has it bring that call to the monitor.
    pub fn cut_agent_wait(&mut self) {
        let registers = &mut self.stopped.registers;
        let interrupted = errno::restarts(registers.result()) || registers.result() == errno::result(errno::EINTR);
        if registers[Rip] == UNTRACED_CALL + 2 && registers.syscall_number() as i32 >= 0 && interrupted {
            self.task.waiting_since = Some(waiting_since(&self.space.memory) / 1000);
            self.space.agent.bail(registers);
        }
    }

    /// Whether the task's call comes from a place that is yet to be considered for the agent.
    pub fn is_at_new_site(&self) -> bool {
        self.space.agent.present && self.task.uses_agent && !self.space.patches.knows(self.stopped.registers[Rip])
    }

    /// At the end of a call: sends later ones from the same place to the agent.
    pub fn patch_call_site(&mut self, number: u32, shape: &Shape) -> Result<()> {
        let is_fast = if self.space.troupe.is_some() {
            may_lead(number, shape) || may_ask_leave(number)
        } else {
            shape.is(Traits::FAST)
        };
        if is_fast && self.is_at_new_site() {
            self.patch_site(self.stopped.registers[Rip], number)?;
            self.follow_patches();
        }
        Ok(())
    }

    /// If the task stands just after a `syscall` that has been overwritten, moves it to the same place in the stub.
    pub fn follow_patches(&mut self) {
        if let Some(moved) = self.space.patches.moved(self.stopped.registers[Rip]) {
            self.stopped.registers[Rip] = moved;
            self.log_some_registers(1 << Rip as u32, Vec::new());
        }
    }
}

impl Patient for Step<'_, '_> {
    fn parts(&mut self) -> (&mut Patches, &Layout, &Memory) {
        (&mut self.space.patches, &self.space.layout, &self.space.memory)
    }

    fn map_stubs(&mut self, args: &Args, act: Act) -> Result<bool> {
        let is_mapped = self.try_inject(nr::mmap, args)? as u64 == args[0];
        if is_mapped {
            self.act(act);
        }
        Ok(is_mapped)
    }

    fn write_code(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.patch(address, bytes)
    }

    fn is_parked_at(&mut self, address: u64) -> bool {
        let members = self.run.turns.of(self.task.stream).members.iter().filter(|it| it.stream == self.task.stream);
        members.filter_map(|member| self.run.tasks.get(&member.tid)).any(|other| match &other.state {
            State::Parked(stopped, _) => stopped.registers[Rip] == address && other.call.is_none(),
            // In a job-control stop, who knows where.
            State::InKernel => other.call.is_none(),
            _ => false,
        })
    }
}
