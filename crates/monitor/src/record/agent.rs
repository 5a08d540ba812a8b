//! The monitor's side of the agent: patching call sites, and telling it what it may do.

use std::collections::{BTreeMap, HashMap};
use std::mem::offset_of;
use std::ops::{Range, RangeInclusive};

use cordon_abi::agent::{
    BAIL, CODE, CONTROL, Control, DATA, DESCRIPTORS, Descriptor, ENTRY, MOST_DESCRIPTORS, UNTRACED_CALL, mode,
};
use cordon_abi::{PAGE, Shape, Traits, errno, nr};
use cordon_log::schema::{Act, Map};
use cordon_tracee::Register::{OrigRax, Rip};
use cordon_tracee::{Memory, Registers};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ};

use super::space::Space;
use super::step::Step;
use super::task::State;
use crate::Result;
use crate::code::call_site::{Patch, Plan, STUB_BYTES, SURROUNDINGS};
use crate::layout::{overlap, pages};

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
    /// The call sites that have been looked at, by the address after their `syscall`.
    sites: BTreeMap<u64, Option<u64>>,
    /// For each `syscall` that was moved to a stub, the address after it there and where it came from.
    origins: HashMap<u64, u64>,
    /// The pages of stubs, each with the part that is still free.
    stubs: Vec<Range<u64>>,
}

impl Link {
    fn set_mode(&mut self, memory: &Memory, mode: u32) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            // If the program has gone, so has the agent.
            let _ = memory.write(CONTROL + offset_of!(Control, mode) as u64, &mode.to_le_bytes());
        }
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
        let helps = self.present && (registers[Rip] == UNTRACED_CALL + 2 || registers[Rip] >= ENTRY && !self.bailed);
        if helps {
            (registers[Rip], registers[OrigRax], self.bailed) = (BAIL, !0, true);
        }
        helps
    }

    pub fn forget_sites(&mut self, range: Range<u64>) {
        for site in Vec::from_iter(self.sites.range(range).map(|(site, _)| *site)) {
            self.sites.remove(&site).flatten().map(|stub| self.origins.remove(&stub));
        }
    }

    pub fn has_stubs_in(&self, range: &Range<u64>) -> bool {
        self.stubs.iter().any(|free| overlap(range, &(free.end - PAGE..free.end)))
    }
}

fn waiting_since(memory: &Memory) -> u64 {
    memory.word(CONTROL + offset_of!(Control, waiting_since) as u64).unwrap_or(0)
}

impl Space {
    pub fn teach(&mut self, fd: u32, taught: Descriptor) {
        let Some(known) = self.descriptors.get_mut(&fd).filter(|_| u64::from(fd) < MOST_DESCRIPTORS) else { return };
        if std::mem::replace(&mut known.taught, taught) != taught {
            // The space may have no task but ones that have ended, and then needs no lesson.
            let _ = self.memory.force(DESCRIPTORS + 4 * u64::from(fd), &taught.0.to_le_bytes());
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
            () if !group.is_shared() => mode::ALONE,
            () if group.queue.is_empty() => mode::OTHERS_BLOCKED,
            () => mode::OTHERS_READY,
        };
        let in_agent = self.is_in_agent();
        let Space { agent, memory, .. } = &mut *self.space;
        if in_agent || agent.taken == 0 && !agent.bailed {
            return agent.set_mode(memory, mode);
        }
        (agent.mode, agent.taken, agent.bailed) = (mode, 0, false);
        let mut control = [0; size_of::<Control>()];
        control[..4].copy_from_slice(&mode.to_le_bytes());
        let _ = memory.write(CONTROL, &control);
    }

    /// If the task was interrupted while it waited in the agent, has it bring that call to the monitor.
    pub fn cut_agent_wait(&mut self) {
        let registers = &mut self.stopped.registers;
        let interrupted = errno::restarts(registers.result()) || registers.result() == errno::result(errno::EINTR);
        if registers[Rip] == UNTRACED_CALL + 2 && registers.call_number() as i32 >= 0 && interrupted {
            self.task.waiting_since = Some(waiting_since(&self.space.memory) / 1000);
            self.space.agent.bail(registers);
        }
    }

    /// Whether the task's call comes from a place that is yet to be considered for the agent.
    pub fn is_at_new_site(&self) -> bool {
        let agent = &self.space.agent;
        agent.present && self.task.uses_agent && !agent.sites.contains_key(&self.stopped.registers[Rip])
    }

    /// At the end of a call: sends later ones from the same place to the agent.
    pub fn patch_call_site(&mut self, number: u32, shape: &Shape) -> Result<()> {
        if !shape.is(Traits::FAST) || !self.is_at_new_site() {
            return Ok(());
        }
        let after = self.stopped.registers[Rip];
        let Space { layout, memory, .. } = &mut *self.space;
        let Some(text) = layout.at(after - 2).filter(|it| it.is_fixed()) else { return Ok(()) };
        let start = text.range.start.max(after.saturating_sub(SURROUNDINGS));
        let code = memory.code(start, (text.range.end.min(after + SURROUNDINGS) - start) as usize);
        let plan = (code.len() as u64 >= after - start).then(|| Plan::new(&code, start, after - 2, number)).flatten();
        if matches!(plan, Some(Plan::After(_))) && self.is_parked_at(after) {
            return Ok(());
        }
        self.space.agent.sites.insert(after, None);
        let Some(plan) = plan else { return Ok(()) };
        if let Some(moved) = self.divert(after, |stub| plan.at(stub))?.and_then(|patch| patch.resume_at) {
            self.space.agent.sites.insert(after, Some(moved));
            self.space.agent.origins.insert(moved, after);
            self.follow_patches();
        }
        Ok(())
    }

    /// Whether another task of the space will go on from this address without the monitor looking at it again.
    fn is_parked_at(&mut self, address: u64) -> bool {
        let members = self.run.turns.of(self.task.stream).members.iter().filter(|it| it.stream == self.task.stream);
        members.filter_map(|member| self.run.tasks.get(&member.tid)).any(|other| match &other.state {
            State::Parked(stopped, _) => stopped.registers[Rip] == address && other.call.is_none(),
            // In a job-control stop, who knows where.
            State::InKernel => other.call.is_none(),
            _ => false,
        })
    }

    /// Finds room for a stub near `site`, and applies the patch that `make` gives for that address, if any.
    pub fn divert(&mut self, site: u64, make: impl FnOnce(u64) -> Option<Patch>) -> Result<Option<Patch>> {
        let Some(patch) = self.room_for_stub(site)?.and_then(make) else { return Ok(None) };
        for code in [&patch.stub, &patch.jump] {
            self.patch(code.start, code.bytes.clone())?;
        }
        Ok(Some(patch))
    }

    fn room_for_stub(&mut self, site: u64) -> Result<Option<u64>> {
        let serves = |free: &Range<u64>| free.end - free.start >= STUB_BYTES && free.start.abs_diff(site) < 7 << 28;
        if !self.space.agent.stubs.iter().any(serves) {
            let protection = (PROT_READ | PROT_EXEC) as u32;
            let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE) as u64;
            for address in Vec::from_iter(self.space.layout.room_near(site, PAGE).take(4)) {
                if self.try_inject(nr::mmap, &[address, PAGE, protection.into(), flags, !0, 0])? as u64 == address {
                    self.act(Act::Map(Map { address, length: PAGE, protection, ..Map::default() }));
                    self.space.agent.stubs.push(pages(address, PAGE));
                    break;
                }
            }
        }
        let free = self.space.agent.stubs.iter_mut().find(|free| serves(free));
        Ok(free.map(|free| std::mem::replace(free, free.start + STUB_BYTES..free.end).start))
    }

    /// If the task stands just after a `syscall` that has been overwritten, moves it to the same place in the stub.
    pub fn follow_patches(&mut self) {
        if let Some(Some(moved)) = self.space.agent.sites.get(&self.stopped.registers[Rip]) {
            self.stopped.registers[Rip] = *moved;
            self.log_some_registers(1 << Rip as u32, Vec::new());
        }
    }

    /// The reverse, before a signal: a handler that unwinds the stack, as for `pthread_cancel`, knows nothing of stubs.
    pub fn hide_stub(&mut self) {
        let (origins, here) = (&self.space.agent.origins, self.stopped.registers[Rip]);
        let before_call = || origins.get(&here.wrapping_add(2)).map(|origin| origin - 2);
        self.stopped.registers[Rip] = origins.get(&here).copied().or_else(before_call).unwrap_or(here);
    }
}
