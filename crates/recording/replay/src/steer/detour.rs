//! Counting the visits to an instruction, and looking for a landmark there, at nearly full speed.
//!
//! A jump takes the place of one or more instructions, and leads to copies of them with the probes in between. It may be
//! jumped into, and the debug registers that would catch that are needed for watches. So the four bytes of its distance
//! are all one byte that faults, and the copies go wherever that leads.

use std::ops::Range;

use cordon_abi::{PAGE, nr};
use cordon_monitor::Result;
use cordon_monitor::arch::JUMP_WINDOW_BYTES;
use cordon_monitor::arch::trampoline::{self, Trampoline};
use cordon_monitor::arch::{Assembly, JUMP, can_step, instructions};
use cordon_monitor::zygote::GATE;
use iced_x86::{Code, FlowControl, Instruction};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::probes::{Site, Sites, Sought};
use crate::process::{Paused, Process};

/// `hlt`, and opcodes that 64-bit code does not have. Those that lead backward come first, away from the stack.
const FAULTING: [u8; 12] = [0xf4, 0xea, 0xd6, 0xce, 0x27, 0x2f, 0x37, 0x3f, 0x1e, 0x16, 0x0e, 0x06];

/// The code may start anywhere in its first page. A page of data follows, and then a landmark's trampoline.
const DATA: u64 = 2 * PAGE;
const TRAMPOLINE: u64 = DATA + PAGE;
const BYTES: u64 = TRAMPOLINE + trampoline::BYTES;
/// In the data: how many passes are left, and the program's rcx.
const LEFT: u64 = DATA;
const SPILL: u64 = DATA + 8;

#[derive(Default)]
pub struct Detour {
    replaced: Range<u64>,
    jump: [u8; JUMP],
    held: Vec<u8>,
    base: u64,
    /// What the counter started with.
    passes: u64,
    /// From an overwritten instruction to its probes.
    pub entries: Vec<(u64, u64)>,
    /// To an instruction of the program's: from where no probe of it has run, from just after a trap, and from its copy.
    pub exits: Vec<(u64, u64)>,
    pub traps: Vec<(u64, u64)>,
    pub copies: Vec<(u64, u64)>,
}

/// The instructions that a jump at `address` would overwrite, if they can all be moved.
pub fn window(process: &Process, address: u64) -> Option<Vec<Instruction>> {
    use FlowControl::{ConditionalBranch, IndirectBranch, Next, Return, UnconditionalBranch};
    let code = process.memory.code(address, JUMP_WINDOW_BYTES);
    let covered = Vec::from_iter(instructions(&code, address).take_while(|it| it.ip() - address < JUMP as u64));
    let movable = |it: &Instruction| match it.flow_control() {
        Next | UnconditionalBranch | IndirectBranch | Return => can_step(it),
        ConditionalBranch => it.is_jcc_short_or_near(),
        _ => it.code() == Code::Call_rel32_64,
    };
    (covered.last()?.next_ip() - address >= JUMP as u64 && covered.iter().all(movable)).then_some(covered)
}

impl Detour {
    /// Serves every site among the instructions that it overwrites. `None` if they cannot be moved.
    pub fn plant(paused: &mut Paused, address: u64, sites: &Sites, sought: Sought) -> Result<Option<Self>> {
        let Some(window) = window(&paused.process, address) else { return Ok(None) };
        let (protection, flags) =
            (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
        for byte in FAULTING {
            let entry = (address + JUMP as u64).wrapping_add_signed(i32::from_le_bytes([byte; 4]).into());
            let mut detour = Self {
                replaced: address..window[window.len() - 1].next_ip(),
                jump: [0xe9, byte, byte, byte, byte],
                held: paused.process.memory.code(address, JUMP),
                base: entry - entry % PAGE,
                ..Self::default()
            };
            let is_free =
                entry < 1 << 47 && paused.process.layout.within(&(detour.base..detour.base + BYTES)).is_empty();
            let code = is_free.then(|| detour.assemble(entry, &window, sites, sought, &paused.process)).flatten();
            let args = [detour.base, BYTES, protection as u64, flags as u64, !0, 0];
            if let Some(code) = code
                && paused.stopped.syscall(GATE, nr::mmap, &args)? as u64 == detour.base
            {
                let memory = &paused.process.memory;
                code.iter().try_for_each(|piece| memory.force(piece.start, &piece.bytes))?;
                memory.force(detour.base + LEFT, &detour.passes.to_le_bytes())?;
                memory.force(address, &detour.jump)?;
                return Ok(Some(detour));
            }
        }
        Ok(None)
    }

    /// Returns how many passes were counted.
    pub fn lift(self, paused: &mut Paused) -> Result<u64> {
        let memory = &paused.process.memory;
        if memory.code(self.replaced.start, JUMP) == self.jump {
            memory.force(self.replaced.start, &self.held)?;
        }
        let left = memory.word(self.base + LEFT).unwrap_or(self.passes);
        paused.stopped.checked_syscall(GATE, "remove a detour", nr::munmap, &[self.base, BYTES])?;
        Ok(self.passes.saturating_sub(left))
    }

    pub fn covers(&self, address: u64) -> bool {
        self.replaced.contains(&address)
    }

    /// Whether an address is in the detour's own code.
    pub fn holds(&self, address: u64) -> bool {
        (self.base..self.base + BYTES).contains(&address)
    }

    /// `None` if an instruction's target is out of reach from `entry`.
    fn assemble(
        &mut self,
        entry: u64,
        window: &[Instruction],
        sites: &Sites,
        sought: Sought,
        process: &Process,
    ) -> Option<Vec<Assembly>> {
        let (mut code, mut pieces) = (Assembly::at(entry), Vec::new());
        for instruction in window {
            let address = instruction.ip();
            self.entries.extend((address != self.replaced.start).then_some((address, code.here())));
            self.exits.push((code.here(), address));
            let Site { passes, is_landmark } = sites.get(&address).copied().unwrap_or_default();
            if let Some((landmark, hints)) = sought.filter(|_| is_landmark) {
                // The probes themselves are in the code.
                let is_data = |address: u64| process.layout.at(address).is_none_or(|it| !it.allows(PROT_EXEC));
                let words = landmark.words.as_chunks().0.iter().map(|[address, value]| (*address, *value));
                let pages =
                    hints.iter().copied().filter(|(page, _)| is_data(*page) && is_x86_feature_detected!("sse4.2"));
                let probes = trampoline::Probes {
                    words: words.filter(|(it, _)| is_data(*it)).collect(),
                    pages: pages.collect(),
                };
                let back = code.here() + JUMP as u64;
                let trampoline =
                    Trampoline::leaving_by(self.base + TRAMPOLINE, landmark, &probes, |it| Some(it.jump(back)))?;
                code.jump(trampoline.entry);
                self.traps.push((trampoline.matched, address));
                pieces.push(trampoline.code);
            }
            if let Some(passes) = passes {
                if passes > 0 {
                    self.count(&mut code, passes);
                }
                self.traps.push((code.emit(&[0xcc]).here(), address));
            }
            self.copies.push((code.here(), address));
            self.copy(&mut code, instruction)?;
        }
        self.exits.push((code.here(), self.replaced.end));
        code.jump(self.replaced.end);
        pieces.push(code);
        Some(pieces)
    }

    /// Code that takes a pass and skips the next byte, unless no pass is left. It touches neither flags nor stack.
    fn count(&mut self, code: &mut Assembly, passes: u64) {
        const STORE_RCX: [u8; 3] = [0x48, 0x89, 0x0d];
        const LOAD_RCX: [u8; 3] = [0x48, 0x8b, 0x0d];
        self.passes = passes;
        let (left, spill) = (self.base + LEFT, self.base + SPILL);
        code.relative(&STORE_RCX, spill).relative(&LOAD_RCX, left).emit(&[0xe3, 20]); // jrcxz spent
        code.emit(&[0x48, 0x8d, 0x49, 0xff]).relative(&STORE_RCX, left); // lea rcx, [rcx - 1]
        code.relative(&LOAD_RCX, spill).emit(&[0xeb, 8]); // jmp over
        code.relative(&LOAD_RCX, spill); // spent:
    }

    fn copy(&mut self, code: &mut Assembly, instruction: &Instruction) -> Option<()> {
        if instruction.code() != Code::Call_rel32_64 {
            return code.moved(*instruction).map(drop);
        }
        // The callee must return to the program's own code.
        let target = instruction.near_branch_target();
        i32::try_from(target.wrapping_sub(code.here()) as i64).ok().filter(|it| it.unsigned_abs() < 0x7fff_0000)?;
        code.relative(&[0xff, 0x35], code.here() + 6 + JUMP as u64); // push [literal]
        self.exits.push((code.here(), target));
        code.jump(target).emit(&instruction.next_ip().to_le_bytes());
        Some(())
    }
}
