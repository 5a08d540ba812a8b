//! Instructions whose results come from the processor and not from the program.
//!
//! The kernel makes `rdtsc` fault. The others cannot be made to on every machine, so they are *disarmed*: their first
//! opcode byte, 0F, becomes that of `int`, which faults. The rest of the instruction stays, so a disarmed instruction
//! says what it was wherever it is copied.

use std::collections::BTreeSet;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic};

use super::instructions;

const ESCAPE: u8 = 0x0f;
pub const DISARMED: u8 = 0xcd;

/// The offsets in `code` of bytes that could be the 0F of an instruction to disarm.
pub fn candidates(code: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(ESCAPE, code)
        .filter(|at| matches!(code[at + 1..], [0xa2, ..] | [0xc7, 0xf0..=0xff, ..] | [0x01, 0xd0, ..]))
}

/// The address of the byte to replace, if this instruction of `code`, which is at `start`, must be disarmed.
pub fn to_disarm(instruction: &Instruction, code: &[u8], start: u64) -> Option<u64> {
    use Mnemonic::{Cpuid, Rdpid, Rdrand, Rdseed, Xgetbv};
    matches!(instruction.mnemonic(), Cpuid | Rdrand | Rdseed | Rdpid | Xgetbv).then_some(())?;
    let offset = memchr::memchr(ESCAPE, &code[(instruction.ip() - start) as usize..])?;
    Some(instruction.ip() + offset as u64)
}

/// What the instruction at the start of `code` was, if it faulted because the recorder must answer it.
pub fn recognise(code: &[u8], address: u64) -> Option<Instruction> {
    let first = instructions(code, address).next()?;
    match first.code() {
        Code::Rdtsc | Code::Rdtscp => Some(first),
        Code::Int_imm8 => {
            let mut armed = code.to_vec();
            armed[first.len() - 2] = ESCAPE;
            instructions(&armed, address).next().filter(|it| to_disarm(it, &armed, address).is_some())
        }
        _ => None,
    }
}

/// Follows the flow of `code`, which is at `start`, from `entries`, and returns the bytes to replace.
///
/// With `beyond_ends` it goes on past each return or jump while there seems to be more code. That suits a buffer of
/// generated code, whose other entry points are unknown, but not a file, where tables lie between functions.
pub fn reachable(code: &[u8], start: u64, mut entries: Vec<u64>, beyond_ends: bool) -> BTreeSet<u64> {
    let mut seen = vec![false; code.len()];
    let mut found = BTreeSet::new();
    while let Some(entry) = entries.pop() {
        let Some(rest) = code.get(entry.wrapping_sub(start) as usize..) else { continue };
        for instruction in instructions(rest, entry) {
            let offset = (instruction.ip() - start) as usize;
            if std::mem::replace(&mut seen[offset], true) || code[offset..].starts_with(&[0; 4]) {
                break;
            }
            found.extend(to_disarm(&instruction, code, start));
            entries.extend(Some(instruction.near_branch_target()).filter(|target| *target != 0));
            use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
            let ends = matches!(instruction.flow_control(), Exception | IndirectBranch | Return | UnconditionalBranch);
            if !beyond_ends && (ends || matches!(instruction.code(), Code::Hlt | Code::Int3)) {
                break;
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disarmed_instruction_says_what_it_was() {
        let cpuid: &[u8] = &[0x0f, 0xa2];
        for armed in [cpuid, &[0x49, 0x0f, 0xc7, 0xf3], &[0x66, 0x0f, 0xc7, 0xf8], &[0xf3, 0x0f, 0xc7, 0xf9]] {
            let site = reachable(armed, 0x1000, vec![0x1000], false).pop_first().unwrap() as usize - 0x1000;
            assert_eq!(candidates(armed).collect::<Vec<_>>(), [site]);
            let mut code = armed.to_vec();
            code[site] = DISARMED;
            assert_eq!(recognise(&code, 0x1000), instructions(armed, 0x1000).next());
        }
        assert_eq!(recognise(&[0xcd, 0x21], 0), None);
    }

    #[test]
    fn data_that_looks_like_cpuid_is_left_alone() {
        // mov eax, 0xa20f; ret; then a table.
        assert!(reachable(&[0xb8, 0x0f, 0xa2, 0, 0, 0xc3, 0x0f, 0xa2], 0x1000, vec![0x1000], false).is_empty());
    }
}
