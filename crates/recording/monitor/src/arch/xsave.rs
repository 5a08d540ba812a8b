//! Making `xsave` repeatable.
//!
//! It stores a bit for each group of registers that is "in use". For a group that holds only zeros, the CPU changes
//! its mind about that at any context switch, and the dynamic linker leaves the answer on the stack. It is always right
//! to say that a group is in use, so a stub sets the bits after the instruction has run.

use cordon_abi::Memory as _;
use cordon_tracee::Register::Rax;
use cordon_tracee::{Memory, Stopped, XSAVE_IN_USE};
use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::call_site::Patch;
use super::code::register_value;
use super::{Assembly, CpuModel, JUMP};
use crate::Result;

const RED_ZONE: i32 = 128;

/// Bytes to write, and their address.
type Store = (u64, Vec<u8>);

/// An `xsave` instruction in a program.
#[derive(Clone, Copy, Debug)]
pub struct Xsave(Instruction);

impl Xsave {
    pub(super) fn new(instruction: Instruction) -> Option<Self> {
        matches!(instruction.mnemonic(), Mnemonic::Xsave | Mnemonic::Xsave64).then_some(Self(instruction))
    }

    pub fn ip(&self) -> u64 {
        self.0.ip()
    }

    pub fn next_ip(&self) -> u64 {
        self.0.next_ip()
    }

    /// Whether a jump fits in the instruction's place, and its operand stays the same while the stub has rax.
    pub fn can_patch(&self) -> bool {
        let registers = [self.0.memory_base(), self.0.memory_index()].map(Register::full_register);
        self.0.len() >= JUMP && !registers.contains(&Register::RAX)
    }

    /// The patch that moves it to a stub at `stub`, for a program that is shown `cpu`.
    pub fn patch(&self, cpu: &CpuModel, stub: u64) -> Option<Patch> {
        let enabled = cpu.enabled_state() as u8;
        let pushed = if self.0.memory_base() == Register::RSP { RED_ZONE as u64 + 16 } else { 0 };
        let mut set_bits = self.0;
        set_bits.set_code(Code::Or_rm8_r8);
        set_bits.set_op1_register(Register::AL);
        set_bits.set_memory_displacement64(self.0.memory_displacement64().wrapping_add(pushed + XSAVE_IN_USE as u64));
        set_bits.set_memory_displ_size(1);

        let mut code = Assembly::at(stub);
        code.moved(self.0)?
            .emit(&[0x48, 0x8d, 0x64, 0x24, -RED_ZONE as u8]) // lea rsp, [rsp - RED_ZONE]
            .emit(&[0x9c, 0x50, 0x24, enabled]) // pushf; push rax; and al, enabled
            .moved(set_bits)?
            .emit(&[0x58, 0x9d, 0x48, 0x8d, 0xa4, 0x24]) // pop rax; popf; lea rsp, [rsp + RED_ZONE]
            .emit(&RED_ZONE.to_le_bytes())
            .jump(self.0.next_ip());
        Some(Patch::new(self.0.ip()..self.0.next_ip(), code, None))
    }

    /// What the instruction would store for a task that stands at it. Returns `None` if its operand would make it
    /// fault.
    pub fn stores(&self, cpu: &CpuModel, task: &Stopped, memory: &Memory) -> Result<Option<Vec<Store>>> {
        let value = |register, _, _| register_value(register, &task.registers);
        let Some(area) = self.0.virtual_address(0, 0, value).filter(|area| area % 64 == 0) else { return Ok(None) };
        let wanted = (task.registers[Rax] & cpu.enabled_state()) as u8;
        let in_use = memory.number(area.wrapping_add(XSAVE_IN_USE as u64), 1) as u8 | wanted;
        let mut parts = task.extended()?.xsave_parts(wanted);
        parts.push((XSAVE_IN_USE, vec![in_use]));
        Ok(Some(parts.into_iter().map(|(offset, bytes)| (area.wrapping_add(offset as u64), bytes)).collect()))
    }
}
