//! Patching a `syscall` instruction so that the call goes to the agent first.
//!
//! The instruction is two bytes and a jump is five, so the jump takes the place of a neighbour, which moves to a stub.

use std::ops::Range;

use cordon_abi::agent::ENTRY;
use iced_x86::{Code, FlowControl, Instruction, OpKind, Register};

use super::{Assembly, JUMP, instructions};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The most that a stub takes.
pub const STUB_BYTES: u64 = 64;
/// How much code on each side of a site is looked at.
pub const CONTEXT_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    /// Replace the instruction before, which loads the call's number. The `syscall` stays where it is.
    Before(Instruction),
    /// Replace the `syscall` and the instruction after it, which looks at the result.
    After(Instruction),
}

pub struct Patch {
    pub stub: Assembly,
    pub jump: Assembly,
    /// Where a task goes on that stood just after the `syscall`, if that place has been overwritten.
    pub resume_at: Option<u64>,
}

impl Patch {
    pub fn new(replaced: Range<u64>, stub: Assembly, resume_at: Option<u64>) -> Self {
        let mut jump = Assembly::at(replaced.start);
        jump.jump(stub.start).bytes.resize((replaced.end - replaced.start) as usize, 0x90);
        Self { stub, jump, resume_at }
    }
}

impl Plan {
    /// For the call `number`, made by the `syscall` at `site` in `code`, which is at `start`.
    pub fn new(code: &[u8], start: u64, site: u64, number: u32) -> Option<Self> {
        let (before, rest) = code.split_at_checked((site - start) as usize)?;
        let after = rest.strip_prefix(&SYSCALL)?;
        let loads_number = |it: &Instruction| {
            matches!(it.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32)
                && uses_rax(it, 0)
                && it.immediate(1) == u64::from(number)
        };
        if let Some(previous) = last_instruction(before, site).filter(loads_number) {
            return Some(Self::Before(previous));
        }
        let next = instructions(after, site + 2).next()?;
        let movable = next.flow_control() == FlowControl::Next && (0..2).any(|operand| uses_rax(&next, operand));
        (movable && next.len() + 2 >= JUMP && !is_target(code, start, next.ip())).then_some(Self::After(next))
    }

    /// With the stub at `stub`, which a 32-bit jump must reach.
    pub fn at(self, stub: u64) -> Option<Patch> {
        const ENTER_BYTES: u64 = 16;
        let mut code = Assembly::at(stub);
        let enter = |code: &mut Assembly, after: u64| {
            // lea rcx, [after]; mov r11d, ENTRY; jmp r11
            code.relative(&[0x48, 0x8d, 0x0d], after).emit(&[0x41, 0xbb]).emit(&(ENTRY as u32).to_le_bytes());
            code.emit(&[0x41, 0xff, 0xe3]);
        };
        let (replaced, resume_at) = match self {
            Self::Before(previous) => {
                enter(code.moved(previous)?, previous.next_ip() + 2);
                (previous.ip()..previous.next_ip(), None)
            }
            Self::After(next) => {
                enter(&mut code, stub + ENTER_BYTES + 2);
                code.emit(&SYSCALL).moved(next)?.jump(next.next_ip());
                (next.ip() - 2..next.next_ip(), Some(stub + ENTER_BYTES + 2))
            }
        };
        Some(Patch::new(replaced, code, resume_at))
    }
}

fn uses_rax(instruction: &Instruction, operand: u32) -> bool {
    operand < instruction.op_count()
        && instruction.op_kind(operand) == OpKind::Register
        && matches!(instruction.op_register(operand), Register::RAX | Register::EAX)
}

/// The instruction that ends at `end`, as `code` does, if decoding from several earlier bytes agrees on it.
fn last_instruction(code: &[u8], end: u64) -> Option<Instruction> {
    let from = |distance: usize| instructions(&code[code.len().checked_sub(distance)?..], end - distance as u64).last();
    let mut votes = (24..40).filter_map(from).filter(|last| last.next_ip() == end);
    let first = votes.next()?;
    votes.all(|other| other.ip() == first.ip()).then_some(first)
}

/// Whether any bytes of `code` could be a jump to `target`.
fn is_target(code: &[u8], start: u64, target: u64) -> bool {
    let lands = |end: usize, distance: i64| (start + end as u64).wrapping_add_signed(distance) == target;
    (0..code.len()).any(|at| match code[at..] {
        [0x70..=0x7f | 0xeb | 0xe3, distance, ..] => lands(at + 2, (distance as i8).into()),
        [0xe9 | 0x80..=0x8f, a, b, c, d, ..] => lands(at + 5, i32::from_le_bytes([a, b, c, d]).into()),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(before: &[u8], after: &[u8], number: u32) -> Option<Plan> {
        let code = [&[0x90; 48], before, &SYSCALL, after].concat();
        Plan::new(&code, 0x1000, 0x1000 + 48 + before.len() as u64, number)
    }

    const COMPARE: [u8; 6] = [0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];

    #[test]
    fn the_load_of_the_number_is_preferred() {
        assert!(matches!(plan(&[0xb8, 1, 0, 0, 0], &COMPARE, 1), Some(Plan::Before(_))));
    }

    #[test]
    fn the_tail_of_another_instruction_is_not_taken_for_a_load() {
        // mov r8d, 1, and mov dword [rsp - 0x48], 1
        for before in [&[0x41, 0xb8, 1, 0, 0, 0][..], &[0xc7, 0x44, 0x24, 0xb8, 1, 0, 0, 0]] {
            assert!(matches!(plan(before, &COMPARE, 1), Some(Plan::After(_))));
        }
    }

    #[test]
    fn an_instruction_that_is_jumped_to_stays() {
        assert!(plan(&[0x74, 0x02], &COMPARE, 0).is_none());
    }
}
