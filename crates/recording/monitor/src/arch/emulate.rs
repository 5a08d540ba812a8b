//! Doing the work of an instruction that asks the processor.

use cordon_sys::trace::cpu::time_stamp;
use cordon_tracee::Register::{Flags, Rax, Rbx, Rcx, Rdx, Rip};
use cordon_tracee::{Doing, Memory, Register, Registers, Signal};
use iced_x86::{Instruction, Mnemonic};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{CpuModel, LONGEST, disarm};
use crate::Result;

/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;

/// The instruction at `here`, if it raised `signal` because the monitor must answer it.
pub fn asking(signal: &Signal, here: u64, memory: &Memory) -> Option<Instruction> {
    let is_trap = signal.number() == libc::SIGSEGV && signal.code() == libc::SI_KERNEL;
    is_trap.then(|| disarm::recognise(&memory.code(here, LONGEST), here))?
}

/// Whether the answer differs from one time to the next.
pub fn is_chance(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp | Mnemonic::Rdrand | Mnemonic::Rdseed)
}

pub fn random() -> Result<u64> {
    let mut value = [0; 8];
    getrandom(&mut value, GetRandomFlags::empty()).doing("draw a random number")?;
    Ok(u64::from_le_bytes(value))
}

/// What an instruction gives this time, if that is up to chance.
pub fn draw(instruction: &Instruction) -> Result<u64> {
    match instruction.mnemonic() {
        Mnemonic::Rdtsc | Mnemonic::Rdtscp => Ok(time_stamp()),
        Mnemonic::Rdrand | Mnemonic::Rdseed => random(),
        _ => Ok(0),
    }
}

/// Leaves the registers as any of the instructions but `xsave` would.
pub fn answer(instruction: &Instruction, drawn: u64, processor: &mut CpuModel, registers: &mut Registers) {
    let halves =
        |registers: &mut Registers, value: u64| (registers[Rax], registers[Rdx]) = (value & 0xffff_ffff, value >> 32);
    match instruction.mnemonic() {
        Mnemonic::Cpuid => {
            let answer = processor.cpuid(registers[Rax] as u32, registers[Rcx] as u32);
            [registers[Rax], registers[Rbx], registers[Rcx], registers[Rdx]] = answer.map(u64::from);
        }
        Mnemonic::Xgetbv => halves(registers, processor.enabled_state()),
        Mnemonic::Rdtsc => halves(registers, drawn),
        Mnemonic::Rdtscp => {
            halves(registers, drawn);
            registers[Rcx] = 0;
        }
        other => {
            if other != Mnemonic::Rdpid {
                registers[Flags] = registers[Flags] & !ARITHMETIC_FLAGS | CARRY;
            }
            let target = instruction.op0_register();
            let register = &mut registers[Register::INTEGER[target.full_register().number()]];
            *register = drawn >> (64 - 8 * target.size()) | if target.size() == 2 { *register & !0xffff } else { 0 };
        }
    }
    registers[Flags] &= !Registers::RESUME_FLAG;
    registers[Rip] = instruction.next_ip();
}
