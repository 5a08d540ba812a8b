//! Disarming instructions in mapped files, and emulating any disarmed instruction when it faults.

use std::ops::Range;

use cordon_monitor::Result;
use cordon_monitor::arch::disarm::disarmed;
use cordon_monitor::arch::{CpuModel, RegistersExt, Trapped, Xsave};
use cordon_monitor::layout::{Backing, Mapping};
use cordon_monitor::patches::PatchTarget;

use super::patcher::Patcher;
use crate::current::Current;
use crate::files::contents::Contents;
use crate::lockstep::Lockstep;

/// Disarms the code from files in a range that has just become executable.
pub fn disarm_files(current: &mut Current, range: &Range<u64>, contents: &mut Contents) -> Result<()> {
    for mapping in current.space.layout.within(range) {
        let Backing::Content(hash) = mapping.backing else { continue };
        if mapping.allows(libc::PROT_EXEC) && !mapping.shared {
            for address in contents.sites_to_disarm(hash)?.iter().filter_map(|site| mapping.address_of(*site)) {
                disarm_site(current, address)?;
            }
        }
    }
    Ok(())
}

/// Makes the instruction whose opcode is at `address` fault.
pub fn disarm_site(current: &mut Current, address: u64) -> Result<()> {
    let byte = disarmed(&current.space.memory.code(address, 2));
    current.patch(address, vec![byte])
}

/// Does the work of an instruction that has faulted, and logs the result. Returns false if it would have faulted
/// anyway.
pub fn emulate(
    current: &mut Current,
    instruction: Trapped,
    cpu: &CpuModel,
    lockstep: &mut dyn Lockstep,
) -> Result<bool> {
    current.stopped.registers.set_resume_flag(false);
    if let Some(xsave) = instruction.as_xsave() {
        if !patch_xsave(current, xsave, cpu)? && !emulate_xsave(current, xsave, cpu)? {
            return Ok(false);
        }
    } else {
        let sample = instruction.sample()?;
        let written = instruction.emulate(sample, cpu, &mut current.stopped.registers, &current.space.memory);
        let Some(written) = written else { return Ok(false) };
        current.log_memory(written.start, written.end - written.start);
        if instruction.is_nondeterministic() {
            lockstep.instruction_emulated(current.stream(), sample)?;
        }
    }
    current.log_registers();
    Ok(true)
}

/// Sends the instruction to a stub from here on, and returns whether that could be done. The task has yet to run it.
fn patch_xsave(current: &mut Current, xsave: Xsave, cpu: &CpuModel) -> Result<bool> {
    if !xsave.can_patch() || !current.space.layout.at(xsave.ip()).is_some_and(Mapping::is_fixed) {
        return Ok(false);
    }
    Ok(Patcher(current).divert(xsave.ip(), |stub| xsave.patch(cpu, stub))?.is_some())
}

/// Returns false if the instruction would have faulted anyway.
fn emulate_xsave(current: &mut Current, xsave: Xsave, cpu: &CpuModel) -> Result<bool> {
    let Some(stores) = xsave.stores(cpu, &current.stopped, &current.space.memory)? else { return Ok(false) };
    for (address, bytes) in stores {
        if !current.store(address, &bytes) {
            return Ok(false);
        }
    }
    current.stopped.registers.set_ip(xsave.next_ip());
    Ok(true)
}
