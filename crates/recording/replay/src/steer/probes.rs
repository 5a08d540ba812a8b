//! What is put in a task's way for one sprint, and taken out again.

use std::collections::BTreeMap;

use cordon_log::schema::Landmark;
use cordon_monitor::Result;
use cordon_monitor::arch::JUMP;
use cordon_monitor::layout::OWN;
use cordon_tracee::Register::Rip;
use cordon_tracee::{Breakpoint, Registers, Stop};

use super::detour::Detour;
use crate::process::{Paused, Process};

const INT3: u8 = 0xcc;

/// What is to happen when the task comes to an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// It stops, once it has gone past this many times.
    pub passes: Option<u64>,
    /// It stops if it looks like the landmark.
    pub is_landmark: bool,
}

impl Site {
    pub const STOP: Self = Self { passes: Some(0), is_landmark: false };
}

pub type Sites = BTreeMap<u64, Site>;
/// A landmark, and the pages to check besides what it suggests.
pub type Sought<'a> = Option<(&'a Landmark, &'a [(u64, u32)])>;

#[derive(Default)]
pub struct Probes {
    /// The addresses that hold an `int3`, and what they held.
    traps: BTreeMap<u64, u8>,
    detours: Vec<Detour>,
}

impl Probes {
    /// Adds to `hardware` the sites whose code cannot be changed. A site that is not mapped is left out.
    pub fn plant(paused: &mut Paused, sites: &Sites, sought: Sought, hardware: &mut Vec<Breakpoint>) -> Result<Self> {
        let mut probes = Self::default();
        for (&address, site) in sites {
            let process = &paused.process;
            if OWN.contains(&address)
                || probes.detours.iter().any(|it| it.covers(address))
                || splits_patch(process, address)
            {
                continue;
            }
            // Generated code may not be there yet, and would then be written over the probe.
            let is_absent = |(it, _): &(&Landmark, _)| !it.code.starts_with(&process.memory.code(address, JUMP));
            let is_shared = process.layout.at(address).is_some_and(|it| it.shared);
            let can_patch = !is_shared && sought.filter(|_| site.is_landmark).as_ref().is_none_or(|it| !is_absent(it));
            if can_patch
                && site.passes != Some(0)
                && let Some(detour) = Detour::plant(paused, address, sites, sought)?
            {
                probes.detours.push(detour);
            } else if !can_patch && hardware.len() < Breakpoint::MOST && address < 1 << 47 {
                hardware.push(Breakpoint::Execute(address));
            } else if let [held] = paused.process.memory.code(address, 1)[..]
                && paused.process.memory.try_force(address, &[INT3])
            {
                probes.traps.insert(address, held);
            }
        }
        Ok(probes)
    }

    /// Returns how many passes were counted.
    pub fn lift(self, paused: &mut Paused) -> Result<u64> {
        let memory = &paused.process.memory;
        // Code that the program has rewritten meanwhile stays as it is.
        for (address, held) in self.traps.into_iter().filter(|(address, _)| memory.code(*address, 1) == [INT3]) {
            memory.force(address, &[held])?;
        }
        self.detours.into_iter().map(|detour| detour.lift(paused)).sum()
    }

    /// If the stop is a probe's, puts the task back at the site.
    pub fn take_trap(&self, registers: &mut Registers, stop: Stop) -> bool {
        let is_int3 = matches!(stop, Stop::Signal(it) if (it.number(), it.code()) == (libc::SIGTRAP, libc::SI_KERNEL));
        let plain = Some(registers[Rip].wrapping_sub(1)).filter(|address| self.traps.contains_key(address));
        let site = plain.or_else(|| self.translate(registers, |detour| &detour.traps));
        site.filter(|_| is_int3).map(|site| registers[Rip] = site).is_some()
    }

    /// If the task is at an instruction that a jump has overwritten, sends it to the copy.
    pub fn enter(&self, registers: &mut Registers) -> bool {
        self.translate(registers, |detour| &detour.entries).map(|copy| registers[Rip] = copy).is_some()
    }

    /// Brings the task back to the program's own code. Returns false if it is in the midst of a probe's.
    pub fn leave(&self, registers: &mut Registers) -> bool {
        registers[Rip] = self.translate(registers, |detour| &detour.exits).unwrap_or(registers[Rip]);
        !self.detours.iter().any(|detour| detour.holds(registers[Rip]))
    }

    /// After a fault in the copy of an instruction, points at the instruction.
    pub fn blame(&self, registers: &mut Registers) {
        registers[Rip] = self.translate(registers, |detour| &detour.copies).unwrap_or(registers[Rip]);
    }

    fn translate(&self, registers: &Registers, table: fn(&Detour) -> &Vec<(u64, u64)>) -> Option<u64> {
        self.detours.iter().flat_map(table).find(|(from, _)| *from == registers[Rip]).map(|(_, to)| *to)
    }
}

/// Whether the recorder has put a jump to a stub over a `syscall` and the instruction after it, which is at `address`.
fn splits_patch(process: &Process, address: u64) -> bool {
    let [0xe9, distance @ ..] = &process.memory.code(address.wrapping_sub(2), JUMP)[..] else { return false };
    let distance = distance.try_into().map_or(0, i32::from_le_bytes);
    process.layout.at(address.wrapping_add(3).wrapping_add_signed(distance.into())).is_some_and(|it| it.has_stubs)
}
