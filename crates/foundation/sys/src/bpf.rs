//! Classic BPF as seccomp uses it: the pieces from which filters are assembled, and an interpreter.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
    BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MUL, BPF_NEG, BPF_OR, BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_W,
    BPF_X, BPF_XOR,
};

use crate::seccomp::Instruction;

/// Values of [`ARCHITECTURE`].
pub const X86_64: u32 = 0xc000_003e;
pub const I386: u32 = 0x4000_0003;

/// Offsets into `struct seccomp_data`, for [`load`]. The instruction pointer is the address after the syscall.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
pub const IP_LOW: u32 = 8;
pub const IP_HIGH: u32 = 12;

/// The offset of the low half of a syscall's argument, for [`load`].
pub const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

fn statement(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

/// Loads the accumulator with the 32 bits at `offset` in `struct seccomp_data`.
pub fn load(offset: u32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Clears the accumulator's bits that are not in `mask`.
pub fn and(mask: u32) -> Instruction {
    statement(BPF_ALU | BPF_AND, mask)
}

/// Ends the filter with a `SECCOMP_RET_` value.
pub fn ret(verdict: u32) -> Instruction {
    statement(BPF_RET, verdict)
}

/// Compares the accumulator with `value` by `test`, such as `BPF_JEQ`, and skips `if_true` or `if_false` instructions.
///
/// # Panics
///
/// If either distance is over 255. Branch to a [`skip`] to go further.
pub fn jump(test: u32, value: u32, if_true: usize, if_false: usize) -> Instruction {
    let short = |distance: usize| distance.try_into().expect("a conditional jump skips at most 255 instructions");
    Instruction { code: (BPF_JMP | test) as u16, jt: short(if_true), jf: short(if_false), k: value }
}

/// Skips any number of instructions.
pub fn skip(count: usize) -> Instruction {
    statement(BPF_JMP | BPF_JA, count as u32)
}

/// Runs `then` if the accumulator is `value`, and otherwise skips it.
pub fn if_equal(value: u32, then: &[Instruction]) -> Vec<Instruction> {
    [&[jump(BPF_JEQ, value, 0, then.len())], then].concat()
}

/// Ends the filter with `verdict` unless the accumulator is `value`.
pub fn unless_equal(value: u32, verdict: u32) -> [Instruction; 2] {
    [jump(BPF_JEQ, value, 1, 0), ret(verdict)]
}

/// Encodes a program as an array of `struct sock_filter`.
pub fn to_bytes(program: &[Instruction]) -> Vec<u8> {
    let word =
        |it: &Instruction| u64::from(it.code) | u64::from(it.jt) << 16 | u64::from(it.jf) << 24 | u64::from(it.k) << 32;
    program.iter().flat_map(|it| word(it).to_le_bytes()).collect()
}

/// Decodes an array of `struct sock_filter`. A partial instruction at the end is dropped.
pub fn from_bytes(bytes: &[u8]) -> Vec<Instruction> {
    let words = bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    words
        .map(|it| Instruction { code: it as u16, jt: (it >> 16) as u8, jf: (it >> 24) as u8, k: (it >> 32) as u32 })
        .collect()
}

/// A `struct seccomp_data`: the syscall that a filter judges.
#[derive(Clone, Copy, Debug)]
pub struct SeccompData([u32; 16]);

impl SeccompData {
    pub fn new(architecture: u32, number: u32, ip: u64, args: &[u64; 6]) -> Self {
        let mut words = [0; 16];
        words[..2].copy_from_slice(&[number, architecture]);
        for (halves, value) in words[2..].chunks_mut(2).zip([ip].iter().chain(args)) {
            halves.copy_from_slice(&[*value as u32, (value >> 32) as u32]);
        }
        Self(words)
    }
}

/// Runs a filter, which may be hostile, and returns its verdict. Returns `None` if it comes to an instruction that the
/// kernel would have refused, divides by zero or runs off its end.
pub fn evaluate(program: &[Instruction], SeccompData(data): &SeccompData) -> Option<u32> {
    const BPF_A: u32 = 0x10;
    const BPF_TXA: u32 = 0x80;
    let (mut a, mut x, mut memory, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let Instruction { code, jt, jf, k } = *program.get(next)?;
        let code = u32::from(code);
        let operand = if code & BPF_X == 0 { k } else { x };
        next += 1;
        match code & 7 {
            class @ (BPF_LD | BPF_LDX) => {
                *(if class == BPF_LD { &mut a } else { &mut x }) = match code & !7 {
                    BPF_IMM => k,
                    BPF_ABS if k % 4 == 0 => *data.get(k as usize / 4)?,
                    BPF_MEM => *memory.get(k as usize)?,
                    BPF_LEN => size_of_val(data) as u32,
                    _ => return None,
                }
            }
            BPF_ST => *memory.get_mut(k as usize)? = a,
            BPF_STX => *memory.get_mut(k as usize)? = x,
            BPF_ALU => {
                a = match code & 0xf0 {
                    BPF_ADD => a.wrapping_add(operand),
                    BPF_SUB => a.wrapping_sub(operand),
                    BPF_MUL => a.wrapping_mul(operand),
                    BPF_DIV => a.checked_div(operand)?,
                    BPF_OR => a | operand,
                    BPF_AND => a & operand,
                    BPF_XOR => a ^ operand,
                    BPF_LSH => a.wrapping_shl(operand),
                    BPF_RSH => a.wrapping_shr(operand),
                    BPF_NEG => a.wrapping_neg(),
                    _ => return None,
                }
            }
            BPF_JMP if code & 0xf0 == BPF_JA => next += k as usize,
            BPF_JMP => {
                let holds = match code & 0xf0 {
                    BPF_JEQ => a == operand,
                    BPF_JGT => a > operand,
                    BPF_JGE => a >= operand,
                    BPF_JSET => a & operand != 0,
                    _ => return None,
                };
                next += usize::from(if holds { jt } else { jf });
            }
            BPF_RET => return Some(if code & BPF_A == 0 { k } else { a }),
            _ if code & BPF_TXA == 0 => x = a,
            _ => a = x,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[Instruction], number: u32, args: &[u64; 6]) -> Option<u32> {
        evaluate(&from_bytes(&to_bytes(program)), &SeccompData::new(X86_64, number, 7 << 32 | 9, args))
    }

    #[test]
    fn each_offset_loads_its_field() {
        for (offset, value) in [(NUMBER, 5), (ARCHITECTURE, X86_64), (IP_LOW, 9), (IP_HIGH, 7), (argument(5), 6)] {
            let program = [&[load(offset)][..], &unless_equal(value, 0), &[ret(1)]].concat();
            assert_eq!(run(&program, 5, &[1, 2, 3, 4, 5, 8 << 32 | 6]), Some(1), "offset {offset}");
        }
    }

    #[test]
    fn a_branch_reaches_far_through_a_skip() {
        let mut program = vec![load(NUMBER), and(0xff), jump(BPF_JGE, 10, 0, 1), skip(300)];
        program.extend([ret(1); 300]);
        program.push(ret(2));
        assert_eq!([9, 10, 0x109].map(|number| run(&program, number, &[0; 6])), [Some(1), Some(2), Some(1)]);
    }

    #[test]
    fn a_program_that_the_kernel_would_refuse_has_no_verdict() {
        for program in [&[load(NUMBER)][..], &[load(2), ret(0)], &[load(64), ret(0)], &[skip(1), ret(0)]] {
            assert_eq!(run(program, 0, &[0; 6]), None);
        }
    }
}
