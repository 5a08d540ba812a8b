//! Emulating the instructions that are made to fault because their results come from the CPU.

use std::ops::Range;

use cordon_sys::trace::cpu::time_stamp;
use cordon_tracee::Register::{Flags, Rax, Rbx, Rcx, Rdx, Rip};
use cordon_tracee::{Memory, Register, Registers, Signal};
use iced_x86::{Instruction, Mnemonic, OpKind};

use super::code::register_value;
use super::{CpuModel, LONGEST, RegistersExt, Xsave, disarm};
use crate::Result;
use crate::random::random_word;

/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;
const ZERO: u64 = 0x40;

/// An instruction that has faulted so that the monitor emulates it.
#[derive(Clone, Copy, Debug)]
pub struct Trapped(Instruction);

/// What `sgdt` stores where the kernel answers it: a limit of 0, and a made-up base.
const DESCRIPTOR_TABLE: [u8; 10] = [0, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff];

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
            Mnemonic::Lsl => "lsl",
            Mnemonic::Sgdt => "sgdt",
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

    /// Does the instruction's work, given a [sample](Self::sample), and returns the memory that it has written. Returns
    /// `None`, with the registers as they were, if its operand would have made it fault.
    pub fn emulate(
        &self,
        sample: u64,
        cpu: &CpuModel,
        registers: &mut Registers,
        memory: &Memory,
    ) -> Option<Range<u64>> {
        let address =
            |operand| self.0.virtual_address(operand, 0, |register, _, _| register_value(register, registers));
        let mut written = 0..0;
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
            Mnemonic::Lsl => {
                let limit = segment_limit(match self.0.op1_kind() {
                    OpKind::Register => registers[integer(self.0.op1_register())] as u16,
                    _ => u16::from_le_bytes(memory.bytes(address(1)?, 2).try_into().ok()?),
                });
                registers[Flags] = registers[Flags] & !ZERO | if limit.is_some() { ZERO } else { 0 };
                if let Some(limit) = limit {
                    set_register(registers, self.0.op0_register(), limit.into());
                }
            }
            Mnemonic::Sgdt => {
                let start = address(0).filter(|start| memory.write(*start, &DESCRIPTOR_TABLE))?;
                written = start..start + DESCRIPTOR_TABLE.len() as u64;
            }
            other => {
                if other != Mnemonic::Rdpid {
                    registers[Flags] = registers[Flags] & !ARITHMETIC_FLAGS | CARRY;
                }
                let target = self.0.op0_register();
                set_register(registers, target, sample >> (64 - 8 * target.size()));
            }
        }
        registers.set_resume_flag(false);
        registers[Rip] = self.0.next_ip();
        Some(written)
    }
}

fn integer(register: iced_x86::Register) -> Register {
    Register::INTEGER[register.full_register().number()]
}

/// Writes a register of 16 bits or more as an instruction does, with a value that fits unless the register has 16.
fn set_register(registers: &mut Registers, target: iced_x86::Register, value: u64) {
    let register = &mut registers[integer(target)];
    *register = if target.size() == 2 { *register & !0xffff | value & 0xffff } else { value };
}

/// The limit of a segment in Linux's table, if a program may ask for it. That of the last one holds the numbers of the
/// processor and its node, for which `rdpid` gives 0 as well.
fn segment_limit(selector: u16) -> Option<u32> {
    match selector & !3 {
        0x20 | 0x28 | 0x30 => Some(u32::MAX),
        0x78 => Some(0),
        _ => None,
    }
}
