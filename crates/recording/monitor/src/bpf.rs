//! Classic BPF, as seccomp has it: running a filter, and the pieces to write one.

use std::rc::Rc;

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::nr;
use cordon_sys::seccomp::Instruction;
use cordon_tracee::{Memory, Stopped, SyscallSite};
use libc::*;

pub const X86_64: u32 = 0xc000_003e;

/// The filters that the recorder applies to a task itself, oldest first: the box's, and any that the program installs.
///
/// In the kernel they would refuse a call before the tracer heard of it, and the log would miss it.
#[derive(Clone, Debug)]
pub struct Filters(Vec<Rc<[Instruction]>>);

impl Filters {
    pub fn new(wall: Vec<Instruction>) -> Self {
        Self(vec![wall.into()])
    }

    pub fn has_programs_own(&self) -> bool {
        self.0.len() > 1
    }

    /// Returns false if there are too many, by the kernel's own limit.
    pub fn add(&mut self, program: Vec<Instruction>) -> bool {
        let fits = self.0.iter().map(|it| it.len() + 4).sum::<usize>() + program.len() <= 1 << 15;
        self.0.extend(fits.then(|| program.into()));
        fits
    }

    /// The strictest verdict, as a `SECCOMP_RET_` value; of equals, the newest filter's.
    pub fn verdict(&self, number: u32, after: u64, args: &[u64; 6]) -> u32 {
        let mut data = [number, X86_64, after as u32, (after >> 32) as u32, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        for (halves, arg) in data[4..].chunks_mut(2).zip(args) {
            halves.copy_from_slice(&[*arg as u32, (arg >> 32) as u32]);
        }
        let verdicts = self.0.iter().rev().map(|program| evaluate(program, &data).unwrap_or(SECCOMP_RET_KILL_PROCESS));
        verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32).unwrap_or(SECCOMP_RET_ALLOW)
    }
}

/// Runs classic BPF over a `struct seccomp_data`. `None` if the kernel would not have taken the program.
fn evaluate(program: &[Instruction], data: &[u32; 16]) -> Option<u32> {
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

pub fn load(offset: u32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

pub fn statement(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

/// Runs `then` if the accumulator is `value`, and otherwise skips it.
pub fn if_equal(value: u32, then: &[Instruction]) -> Vec<Instruction> {
    let jf = then.len().try_into().expect("a branch of a filter is short");
    [&[Instruction { jf, ..statement(BPF_JMP | BPF_JEQ, value) }], then].concat()
}

/// Ends with `verdict` unless the accumulator is `value`.
pub fn unless_equal(value: u32, verdict: u32) -> [Instruction; 2] {
    [Instruction { jt: 1, ..statement(BPF_JMP | BPF_JEQ, value) }, finish(verdict)]
}

pub fn finish(verdict: u32) -> Instruction {
    statement(BPF_RET, verdict)
}

/// As the kernel takes it.
fn to_bytes(program: &[Instruction]) -> Vec<u8> {
    let word =
        |it: &Instruction| u64::from(it.code) | u64::from(it.jt) << 16 | u64::from(it.jf) << 24 | u64::from(it.k) << 32;
    program.iter().flat_map(|it| word(it).to_le_bytes()).collect()
}

pub fn from_bytes(bytes: &[u8]) -> Vec<Instruction> {
    let words = bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
    words
        .map(|it| Instruction { code: it as u16, jt: (it >> 16) as u8, jf: (it >> 24) as u8, k: (it >> 32) as u32 })
        .collect()
}

/// The start of any filter of the monitor's: refuses the calls that bypass `syscall`, and loads the high half of the
/// caller's address.
pub fn only_native_calls() -> Vec<Instruction> {
    // The old vsyscall page makes its calls without a tracer's knowledge.
    let vsyscall = if_equal(!0, &[finish(SECCOMP_RET_ERRNO | ENOSYS as u32)]);
    [&[load(4)][..], &unless_equal(X86_64, SECCOMP_RET_TRAP), &[load(12)], &vsyscall].concat()
}

/// Puts a task that has cordon's zone under a filter, and makes `rdtsc` fault in it. All that it starts inherit both.
pub fn install(task: &mut Stopped, memory: &Memory, gate: SyscallSite, program: &[Instruction]) -> crate::Result<()> {
    task.checked_syscall(gate, "trap rdtsc", nr::prctl, &[PR_SET_TSC as u64, PR_TSC_SIGSEGV as u64])?;
    let heading = [program.len() as u64, MONITOR_ARGS + 16].map(u64::to_le_bytes).concat();
    memory.force(MONITOR_ARGS, &[heading, to_bytes(program)].concat())?;
    let args = [SECCOMP_SET_MODE_FILTER.into(), SECCOMP_FILTER_FLAG_SPEC_ALLOW, MONITOR_ARGS];
    Ok(task.checked_syscall(gate, "install a seccomp filter", nr::seccomp, &args).map(drop)?)
}
