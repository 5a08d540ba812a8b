//! Disarming the instructions that ask the processor, and answering them when they fault.

use std::ops::Range;

use cordon_abi::Memory as _;
use cordon_sys::trace::processor::time_stamp;
use cordon_tracee::Register::{Flags, FsBase, GsBase, Rax, Rbx, Rcx, Rdx, Rip};
use cordon_tracee::{Register, Registers, Signal, XSAVE_IN_USE};
use iced_x86::{Instruction, Mnemonic};

use super::step::Step;
use crate::Result;
use crate::code::{LONGEST, chance, xsave};
use crate::layout::{Backing, Mapping};

/// Carry, parity, adjust, zero, sign and overflow.
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;

impl Step<'_, '_> {
    /// Disarms the code from files in a range that has just become executable.
    pub fn disarm_files(&mut self, range: &Range<u64>) -> Result<()> {
        for mapping in self.space.layout.within(range) {
            let Backing::Content(hash) = mapping.backing else { continue };
            if mapping.allows(libc::PROT_EXEC) && !mapping.shared {
                let sites = self.run.contents.sites(hash)?;
                let addresses =
                    sites.iter().filter_map(|site| site.checked_sub(mapping.offset)?.checked_add(mapping.range.start));
                for address in addresses.filter(|address| mapping.range.contains(address)) {
                    self.patch(address, vec![chance::DISARMED])?;
                }
            }
        }
        Ok(())
    }

    /// Does the work of the instruction that faulted, if it is one of those, and logs the result.
    pub fn answer_instruction(&mut self, signal: &Signal) -> Result<bool> {
        let here = self.stopped.registers[Rip];
        let code = (signal.code() == libc::SI_KERNEL).then(|| self.space.memory.code(here, LONGEST));
        let Some(instruction) = code.and_then(|code| chance::recognise(&code, here)) else { return Ok(false) };
        self.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        if matches!(instruction.mnemonic(), Mnemonic::Xsave | Mnemonic::Xsave64) {
            return Ok(self.patch_xsave(&instruction)? || self.answer_xsave(&instruction)?);
        }
        let registers = &mut self.stopped.registers;
        let halves = |registers: &mut Registers, value: u64| {
            (registers[Rax], registers[Rdx]) = (value & 0xffff_ffff, value >> 32)
        };
        match instruction.mnemonic() {
            Mnemonic::Cpuid => {
                let answer = self.run.processor.cpuid(registers[Rax] as u32, registers[Rcx] as u32);
                [registers[Rax], registers[Rbx], registers[Rcx], registers[Rdx]] = answer.map(u64::from);
            }
            Mnemonic::Xgetbv => halves(registers, self.run.processor.enabled_state()),
            Mnemonic::Rdtsc => halves(registers, time_stamp()),
            Mnemonic::Rdtscp => {
                halves(registers, time_stamp());
                registers[Rcx] = 0;
            }
            other => {
                let mut value = [0; 8];
                if other != Mnemonic::Rdpid {
                    let drawn = rustix::rand::getrandom(&mut value, rustix::rand::GetRandomFlags::empty()) == Ok(8);
                    registers[Flags] = registers[Flags] & !ARITHMETIC_FLAGS | if drawn { CARRY } else { 0 };
                }
                let target = instruction.op0_register();
                let register = &mut registers[Register::INTEGER[target.full_register().number()]];
                let value = u64::from_le_bytes(value) >> (64 - 8 * target.size());
                *register = value | if target.size() == 2 { *register & !0xffff } else { 0 };
            }
        }
        registers[Rip] = instruction.next_ip();
        self.log_registers();
        Ok(true)
    }

    /// Sends the instruction to a stub from now on, if that can be done. The task has yet to run it.
    fn patch_xsave(&mut self, instruction: &Instruction) -> Result<bool> {
        let site = instruction.ip();
        if !xsave::can_patch(instruction) || !self.space.layout.at(site).is_some_and(Mapping::is_fixed) {
            return Ok(false);
        }
        let enabled = self.run.processor.enabled_state() as u8;
        if self.divert(site, |stub| xsave::patch(instruction, enabled, stub))?.is_none() {
            return Ok(false);
        }
        self.log_registers();
        Ok(true)
    }

    /// Returns false if the instruction would have faulted anyway.
    fn answer_xsave(&mut self, instruction: &Instruction) -> Result<bool> {
        let registers = self.stopped.registers;
        let value = |register: iced_x86::Register, _, _| match register {
            iced_x86::Register::FS => Some(registers[FsBase]),
            iced_x86::Register::GS => Some(registers[GsBase]),
            _ if register.is_segment_register() => Some(0),
            _ => Some(registers[Register::INTEGER[register.full_register().number()]]),
        };
        let Some(area) = instruction.virtual_address(0, 0, value).filter(|area| area % 64 == 0) else {
            return Ok(false);
        };
        let wanted = (registers[Rax] & self.run.processor.enabled_state()) as u8;
        let in_use = self.space.memory.number(area.wrapping_add(XSAVE_IN_USE as u64), 1) as u8 | wanted;
        let mut parts = self.stopped.extended()?.xsave_parts(wanted);
        parts.push((XSAVE_IN_USE, vec![in_use]));
        for (offset, bytes) in parts {
            let address = area.wrapping_add(offset as u64);
            let written = self.space.memory.write(address, &bytes);
            self.log_memory(address, bytes.len() as u64);
            if !written {
                return Ok(false);
            }
        }
        self.stopped.registers[Rip] = instruction.next_ip();
        self.log_registers();
        Ok(true)
    }
}
