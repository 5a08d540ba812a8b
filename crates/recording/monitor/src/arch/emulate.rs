//! Emulating the instructions that are made to fault because their results come from the CPU.

use cordon_sys::trace::cpu::time_stamp;
use cordon_tracee::Register::{Flags, Rax, Rbx, Rcx, Rdx, Rip};
use cordon_tracee::{Memory, Register, Registers, Signal};
use iced_x86::{Instruction, Mnemonic};

use super::{CpuModel, LONGEST, RegistersExt, Xsave, disarm};
use crate::Result;
use crate::random::random_word;

/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;

/// An instruction that has faulted so that the monitor emulates it.
#[derive(Clone, Copy, Debug)]
pub struct Trapped(Instruction);

impl Trapped {
    /// The instruction at `ip`, if it is one of those and has raised `signal`.
    pub fn recognise(signal: &Signal, ip: u64, memory: &Memory) -> Option<Self> {
        if signal.number() != libc::SIGSEGV || signal.code() != libc::SI_KERNEL {
            return None;
        }
        disarm::recognise(&memory.code(ip, LONGEST), ip).map(Self)
    }

    pub fn name(&self) -> &'static str {
        match self.0.mnemonic() {
            Mnemonic::Cpuid => "cpuid",
            Mnemonic::Xgetbv => "xgetbv",
            Mnemonic::Rdtsc => "rdtsc",
            Mnemonic::Rdtscp => "rdtscp",
            Mnemonic::Rdrand => "rdrand",
            Mnemonic::Rdseed => "rdseed",
            Mnemonic::Rdpid => "rdpid",
            _ => "xsave",
        }
    }

    /// `xsave` writes memory, so [`Self::emulate`] does not cover it.
    pub fn as_xsave(&self) -> Option<Xsave> {
        Xsave::new(self.0)
    }

    /// Whether its result differs from one time to the next.
    pub fn is_nondeterministic(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp | Mnemonic::Rdrand | Mnemonic::Rdseed)
    }

    /// A fresh value for a nondeterministic instruction, and 0 for any other.
    pub fn sample(&self) -> Result<u64> {
        match self.0.mnemonic() {
            Mnemonic::Rdtsc | Mnemonic::Rdtscp => Ok(time_stamp()),
            Mnemonic::Rdrand | Mnemonic::Rdseed => random_word(),
            _ => Ok(0),
        }
    }

    /// Leaves the registers as the instruction would, given a [sample](Self::sample).
    pub fn emulate(&self, sample: u64, cpu: &CpuModel, registers: &mut Registers) {
        let set_halves = |registers: &mut Registers, value: u64| {
            registers[Rax] = value & 0xffff_ffff;
            registers[Rdx] = value >> 32;
        };
        match self.0.mnemonic() {
            Mnemonic::Cpuid => {
                let words = cpu.cpuid(registers[Rax] as u32, registers[Rcx] as u32);
                [registers[Rax], registers[Rbx], registers[Rcx], registers[Rdx]] = words.map(u64::from);
            }
            Mnemonic::Xgetbv => set_halves(registers, cpu.enabled_state()),
            Mnemonic::Rdtsc => set_halves(registers, sample),
            Mnemonic::Rdtscp => {
                set_halves(registers, sample);
                registers[Rcx] = 0;
            }
            other => {
                if other != Mnemonic::Rdpid {
                    registers[Flags] = registers[Flags] & !ARITHMETIC_FLAGS | CARRY;
                }
                let target = self.0.op0_register();
                let register = &mut registers[Register::INTEGER[target.full_register().number()]];
                let kept = if target.size() == 2 { *register & !0xffff } else { 0 };
                *register = sample >> (64 - 8 * target.size()) | kept;
            }
        }
        registers.set_resume_flag(false);
        registers[Rip] = self.0.next_ip();
    }
}
