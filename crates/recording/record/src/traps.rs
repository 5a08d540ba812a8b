//! Disarming the instructions that ask the processor, and answering them when they fault.

use std::ops::Range;

use cordon_abi::Memory as _;
use cordon_tracee::Register::{Flags, Rax, Rip};
use cordon_tracee::{Registers, XSAVE_IN_USE};
use iced_x86::{Instruction, Mnemonic};

use super::step::Step;
use cordon_monitor::Result;
use cordon_monitor::arch::emulate::{answer, draw, is_chance};
use cordon_monitor::arch::{disarm, register_value, xsave};
use cordon_monitor::layout::{Backing, Mapping};
use cordon_monitor::patches::Patient;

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
                    self.patch(address, vec![disarm::DISARMED])?;
                }
            }
        }
        Ok(())
    }

    /// Does the work of an instruction that has faulted, and logs the result. Returns false if it would have faulted anyway.
    pub fn answer_instruction(&mut self, instruction: &Instruction) -> Result<bool> {
        self.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        if matches!(instruction.mnemonic(), Mnemonic::Xsave | Mnemonic::Xsave64) {
            return Ok(self.patch_xsave(instruction)? || self.answer_xsave(instruction)?);
        }
        let drawn = draw(instruction)?;
        answer(instruction, drawn, &mut self.run.processor, &mut self.stopped.registers);
        if let Some(troupe) = self.space.troupe.as_mut().filter(|_| is_chance(instruction)) {
            troupe.followers.iter_mut().try_for_each(|it| it.take_chance(drawn, &mut self.run.processor))?;
        }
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
        let value = |register, _, _| register_value(register, &registers);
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
