//! Telling a task that waits for another, in a loop with no syscall, from one that computes.

use std::collections::HashMap;

use cordon_tracee::{Memory, Registers, Stopped};
use iced_x86::{InstructionInfoFactory, OpAccess};

use super::RegistersExt;
use super::code::{LONGEST, can_step, enters_kernel, instructions, register_value};
use crate::Result;
use crate::layout::OWN;

const MOST_STEPS: usize = 256;

/// Single-steps a task, and returns whether it came back to the same registers and memory.
pub fn is_spinning(task: &mut Stopped, memory: &Memory) -> Result<bool> {
    let state = |mut registers: Registers| {
        registers.set_resume_flag(false);
        registers
    };
    let (start, extended) = (state(task.registers), task.extended()?);
    let (mut factory, mut before) = (InstructionInfoFactory::new(), HashMap::new());
    for _ in 0..MOST_STEPS {
        let (registers, here) = (task.registers, task.registers.ip());
        let instruction = instructions(&memory.code(here, LONGEST), here).next();
        let Some(instruction) = instruction.filter(|it| can_step(it) && !enters_kernel(it) && !OWN.contains(&here))
        else {
            return Ok(false);
        };
        let operands = factory.info(&instruction).used_memory().iter();
        for operand in operands.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)) {
            let Some(address) = operand.virtual_address(0, |it, _, _| register_value(it, &registers)) else {
                return Ok(false);
            };
            let length = operand.memory_size().size().max(8) as u64;
            before.entry((address, length)).or_insert_with(|| memory.bytes(address, length));
        }
        if !task.step()? {
            return Ok(false);
        }
        if state(task.registers).differences(&start) == 0 {
            let is_unchanged =
                before.iter().all(|((address, length), bytes)| memory.bytes(*address, *length) == *bytes);
            return Ok(is_unchanged && task.extended()?.same_values(&extended));
        }
    }
    Ok(false)
}
