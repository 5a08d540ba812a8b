//! Making `xsave` repeatable.
//!
//! It stores a bit for each group of registers that is "in use". For a group that holds only zeros, the processor changes
//! its mind about that at any context switch, and the dynamic linker leaves the answer on the stack. It is always right
//! to say that a group is in use, so a stub sets the bits after the instruction has run.

use cordon_tracee::XSAVE_IN_USE;
use iced_x86::{Code, Instruction, Register};

use super::call_site::Patch;
use super::{Assembly, JUMP};

const RED_ZONE: i32 = 128;

/// Whether a jump fits in the instruction's place, and its operand stays the same while the stub has rax.
pub fn can_patch(xsave: &Instruction) -> bool {
    let registers = [xsave.memory_base(), xsave.memory_index()].map(Register::full_register);
    xsave.len() >= JUMP && !registers.contains(&Register::RAX)
}

/// With the stub at `stub`, for a program that may use the groups in `enabled`.
pub fn patch(xsave: &Instruction, enabled: u8, stub: u64) -> Option<Patch> {
    let pushed = if xsave.memory_base() == Register::RSP { RED_ZONE as u64 + 16 } else { 0 };
    let mut set_bits = *xsave;
    set_bits.set_code(Code::Or_rm8_r8);
    set_bits.set_op1_register(Register::AL);
    set_bits.set_memory_displacement64(xsave.memory_displacement64().wrapping_add(pushed + XSAVE_IN_USE as u64));
    set_bits.set_memory_displ_size(1);

    let mut code = Assembly::at(stub);
    code.moved(*xsave)?
        .emit(&[0x48, 0x8d, 0x64, 0x24, -RED_ZONE as u8]) // lea rsp, [rsp - RED_ZONE]
        .emit(&[0x9c, 0x50, 0x24, enabled]) // pushf; push rax; and al, enabled
        .moved(set_bits)?
        .emit(&[0x58, 0x9d, 0x48, 0x8d, 0xa4, 0x24]) // pop rax; popf; lea rsp, [rsp + RED_ZONE]
        .emit(&RED_ZONE.to_le_bytes())
        .jump(xsave.next_ip());
    Some(Patch::new(xsave.ip()..xsave.next_ip(), code, None))
}
