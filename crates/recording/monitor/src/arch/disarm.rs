//! Instructions whose results come from the CPU and not from the program.
//!
//! The kernel makes `rdtsc` fault. The others cannot be made to on every machine, so they are *disarmed*: their first
//! opcode byte, 0F, becomes that of `int` or `hlt`, which fault. The rest of the instruction stays, so a disarmed
//! instruction says what it was wherever it is copied.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cordon_sys::trace::cpu::cpuid;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic};

use super::instructions;

const ESCAPE: u8 = 0x0f;
const INT: u8 = 0xcd;
const HLT: u8 = 0xf4;
/// The second byte of `lsl`, by which a program can ask which processor it runs on.
const LSL: u8 = 0x03;

/// The byte that replaces the first of the two in `opcode`. `int 3` is the one that would not fault.
pub fn disarmed(opcode: &[u8]) -> u8 {
    if opcode.get(1) == Some(&LSL) { HLT } else { INT }
}

/// The offsets in `code` of bytes that could be the 0F of an instruction to disarm.
pub fn candidates(code: &[u8]) -> impl Iterator<Item = usize> {
    // Those of `sgdt` are common in constants, so they are not looked at without need.
    candidates_with(code, !has_umip())
}

/// Whether the kernel answers `sgdt` itself, and alike on every processor.
pub fn has_umip() -> bool {
    static HAS: LazyLock<bool> = LazyLock::new(|| cpuid(0, 0)[0] >= 7 && cpuid(7, 0)[2] & 1 << 2 != 0);
    *HAS
}

fn candidates_with(code: &[u8], wants_sgdt: bool) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(ESCAPE, code).filter(move |at| match code[at + 1..] {
        [0xa2, ..] | [0xc7, 0xf0..=0xff, ..] | [0x01, 0xd0, ..] | [LSL, _, ..] => true,
        [0x01, operand, ..] => wants_sgdt && matches!(operand >> 3, 0o00 | 0o10 | 0o20),
        [0xae, operand, ..] => matches!(operand >> 3, 0o04 | 0o14 | 0o24),
        _ => false,
    })
}

/// The address of the byte to replace, if this instruction of `code`, which is at `start`, must be disarmed.
pub fn to_disarm(instruction: &Instruction, code: &[u8], start: u64) -> Option<u64> {
    use Mnemonic::{Cpuid, Lsl, Rdpid, Rdrand, Rdseed, Sgdt, Xgetbv, Xsave, Xsave64};
    matches!(instruction.mnemonic(), Cpuid | Lsl | Rdrand | Rdseed | Rdpid | Sgdt | Xgetbv | Xsave | Xsave64)
        .then_some(())?;
    let offset = memchr::memchr(ESCAPE, &code[(instruction.ip() - start) as usize..])?;
    Some(instruction.ip() + offset as u64)
}

/// What the instruction at the start of `code` was, if it faulted because the recorder must emulate it.
pub fn recognise(code: &[u8], address: u64) -> Option<Instruction> {
    let first = instructions(code, address).next()?;
    let site = match first.code() {
        Code::Rdtsc | Code::Rdtscp => return Some(first),
        Code::Int_imm8 => first.len() - 2,
        Code::Hlt => first.len() - 1,
        _ => return None,
    };
    let mut armed = code.to_vec();
    armed[site] = ESCAPE;
    let instruction = instructions(&armed, address).next().filter(|_| disarmed(&armed[site..]) == code[site]);
    instruction.filter(|it| to_disarm(it, &armed, address).is_some())
}

/// Whether the two bytes of `opcode`, from a site to disarm, are those of `xsave`.
pub fn is_xsave(opcode: &[u8]) -> bool {
    opcode == [ESCAPE, 0xae]
}

/// Follows the flow of `code`, which is at `start`, from `entries`, and returns the bytes to replace.
pub fn reachable(code: &[u8], start: u64, mut entries: Vec<u64>) -> BTreeSet<u64> {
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
            if ends || matches!(instruction.code(), Code::Hlt | Code::Int3) {
                break;
            }
        }
    }
    found
}

/// Instructions to disarm in a buffer of generated code, whose entry points are unknown.
///
/// Decoding falls into step within a few instructions wherever it starts. So a candidate counts if most runs of
/// ordinary instructions from the bytes before it come to it, and more follow. A file's tables are too large for such
/// odds.
pub fn plausible(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    const BEFORE: std::ops::Range<usize> = 32..48;
    const AFTER: u64 = 12;
    candidates(code).filter_map(move |offset| {
        let site = start + offset as u64;
        let vote = |distance: usize| {
            let run = instructions(&code[offset.checked_sub(distance)?..], site - distance as u64);
            let mut run = run.take_while(|it| !it.is_privileged()).skip_while(|it| it.next_ip() <= site);
            let holder = run.next()?;
            Some(to_disarm(&holder, code, start) == Some(site) && run.any(|it| it.next_ip() > site + AFTER))
        };
        let votes: Vec<bool> = BEFORE.filter_map(vote).collect();
        (votes.iter().filter(|vote| **vote).count() >= (3 * votes.len() / 4).max(BEFORE.len() / 2)).then_some(site)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disarmed_instruction_says_what_it_was() {
        let (cpuid, xsave): (&[u8], &[u8]) = (&[0x0f, 0xa2], &[0x0f, 0xae, 0x64, 0x24, 0x40]);
        let (rdrand, lsl): (&[u8], &[u8]) = (&[0x49, 0x0f, 0xc7, 0xf3], &[0x48, 0x0f, 0x03, 0xc1]);
        let (lsl_of_memory, sgdt): (&[u8], &[u8]) = (&[0x0f, 0x03, 0x07], &[0x0f, 0x01, 0x45, 0x10]);
        for armed in
            [cpuid, rdrand, &[0x66, 0x0f, 0xc7, 0xf8], &[0xf3, 0x0f, 0xc7, 0xf9], xsave, lsl, lsl_of_memory, sgdt]
        {
            let site = reachable(armed, 0x1000, vec![0x1000]).pop_first().unwrap() as usize - 0x1000;
            assert_eq!(candidates_with(armed, true).collect::<Vec<_>>(), [site]);
            let mut code = armed.to_vec();
            code[site] = disarmed(&code[site..]);
            assert_eq!(recognise(&code, 0x1000), instructions(armed, 0x1000).next());
        }
        assert_eq!([&[0xcd, 0x21][..], &[0xf4, 0xa2], &[0xcd, 0x03, 0xc3]].map(|it| recognise(it, 0)), [None; 3]);
    }

    #[test]
    fn generated_code_is_told_from_an_operand() {
        // xor eax, eax
        let padding = [0x31, 0xc0].repeat(30);
        let around = |middle: &[u8]| plausible(&[&padding, middle, &padding].concat(), 0).collect::<Vec<_>>();
        assert_eq!(around(&[0x0f, 0xa2]), [60]);
        assert!(around(&[0xb8, 0x0f, 0xa2, 0, 0]).is_empty());
    }

    #[test]
    fn data_that_looks_like_cpuid_is_left_alone() {
        // mov eax, 0xa20f; ret; then a table.
        assert!(reachable(&[0xb8, 0x0f, 0xa2, 0, 0, 0xc3, 0x0f, 0xa2], 0x1000, vec![0x1000]).is_empty());
    }
}
