//! What the kernel puts on the stack for a signal handler: `struct rt_sigframe`, and above it an XSAVE area.

use std::ops::Range;

use cordon_abi::Memory as _;
use cordon_abi::agent::frame::*;
use cordon_tracee::Register::{self, *};
use cordon_tracee::{Extended, Memory, Registers, Signal, XSAVE_IN_USE};

const SAVED: [Register; 18] =
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp, Rip, Flags];
const SAVED_FLAGS: usize = REGISTERS + 8 * (SAVED.len() - 1);
const TRAP_FLAG: u64 = 1 << 8;

/// Where the area says how long it is.
const AREA_SIZE: u64 = 468;
const SMALLEST_AREA: u64 = 512;
const LARGEST: u64 = 1 << 16;
const RED_ZONE: u64 = 128;
/// Trap, direction and resume.
const CLEARED_FLAGS: u64 = 0x1_0500;

#[derive(Clone, Debug)]
pub struct SignalFrame {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// A task as a signal finds it.
pub struct Interrupted<'a> {
    pub registers: &'a mut Registers,
    /// Its vector registers, or `None` if the task is to store them itself.
    pub extended: Option<&'a Extended>,
    pub alternate_stack: &'a Range<u64>,
}

fn area_size(area: u64, memory: &Memory) -> u64 {
    memory.number(area.wrapping_add(AREA_SIZE), 4).clamp(SMALLEST_AREA, LARGEST)
}

impl SignalFrame {
    /// The frame of a handler that is about to start.
    pub fn read(address: u64, memory: &Memory) -> Self {
        let area = memory.number(address.wrapping_add(AREA as u64), 8);
        let length = area.wrapping_sub(address).saturating_add(area_size(area, memory));
        Self { address, bytes: memory.bytes(address, length.min(LARGEST)) }
    }

    /// Does the work of `rt_sigreturn` on the registers. `None` if there is no frame.
    pub fn leave(registers: &mut Registers, memory: &Memory) -> Option<Extended> {
        let address = registers[Rsp].wrapping_sub(UCONTEXT as u64);
        let frame = Self { address, bytes: memory.bytes(address, SIZE as u64) };
        let area = memory.bytes(frame.word(AREA), area_size(frame.word(AREA), memory));
        let extended = (area.len() > XSAVE_IN_USE).then(|| Extended::from_xsave(&area))?;
        for register in SAVED {
            registers[register] = frame.saved(register);
        }
        Some(extended)
    }

    pub(super) fn word(&self, offset: usize) -> u64 {
        self.bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
    }

    pub(super) fn set_word(&mut self, offset: usize, word: u64) {
        self.bytes[offset..][..8].copy_from_slice(&word.to_le_bytes());
    }

    /// A register as it will be after the handler.
    fn saved(&self, register: Register) -> u64 {
        SAVED.iter().position(|it| *it == register).map_or(0, |index| self.word(REGISTERS + 8 * index))
    }

    /// Clears the saved trap flag unless the task had it `before` the signal, and says whether that changed the frame.
    ///
    /// A tracer's step into a handler sets that flag. The kernel leaves it in the frame if the interrupted task stood at
    /// bytes that read as `popf` or `iret`, as those of a patch may.
    pub fn clear_tracers_trap_flag(&mut self, before: &Registers) -> bool {
        let is_stray = self.saved(Flags) & !before[Flags] & TRAP_FLAG != 0;
        if is_stray {
            self.set_word(SAVED_FLAGS, self.saved(Flags) & !TRAP_FLAG);
        }
        is_stray
    }

    /// What a syscall that the signal interrupted will seem to have returned.
    pub fn saved_result(&self) -> i64 {
        self.saved(Rax) as i64
    }

    /// The signal mask as it will be after the handler.
    pub fn saved_mask(&self) -> u64 {
        self.word(MASK)
    }

    pub fn return_address(&self) -> u64 {
        self.word(0)
    }

    pub fn alternate_stack(&self) -> Range<u64> {
        self.word(STACK_START)..self.word(STACK_START).saturating_add(self.word(STACK_SIZE))
    }

    fn begins_alternate_stack(&self) -> bool {
        self.alternate_stack().contains(&self.address) && !self.alternate_stack().contains(&self.saved(Rsp))
    }

    /// The frame that the same signal gives another task, whose registers are left at the start of `handler`.
    pub fn like(&self, task: Interrupted, signal: &Signal, handler: u64, return_address: u64) -> Option<Self> {
        let Interrupted { registers, extended, alternate_stack } = task;
        let below_area = self.word(AREA).checked_sub(self.address)? as usize;
        let area = self.bytes.get(below_area..).filter(|area| below_area >= SIZE && area.len() > XSAVE_IN_USE)?;
        let top =
            if self.begins_alternate_stack() { alternate_stack.end } else { registers[Rsp].checked_sub(RED_ZONE)? };
        let area_address = top.checked_sub(area.len() as u64)? & !63;

        let mut frame = Self { address: area_address.checked_sub(below_area as u64)?, bytes: self.bytes.clone() };
        frame.set_word(0, return_address);
        frame.set_word(STACK_START, alternate_stack.start);
        frame.set_word(STACK_SIZE, alternate_stack.end - alternate_stack.start);
        for (index, register) in SAVED.into_iter().enumerate() {
            frame.set_word(REGISTERS + 8 * index, registers[register]);
        }
        frame.set_word(FAULT_ADDRESS, if signal.is_fault() { signal.address() } else { 0 });
        frame.set_word(AREA, area_address);
        frame.bytes[INFO..SIZE].copy_from_slice(&signal.0);
        frame.bytes[SIZE..below_area].fill(0);
        if let Some(extended) = extended {
            extended.store_in(&mut frame.bytes[below_area..]);
        }

        registers.set_args(&[signal.number() as u64, frame.address + INFO as u64, frame.address + UCONTEXT as u64]);
        (registers[Rip], registers[Rsp], registers[Rax]) = (handler, frame.address, 0);
        registers[Flags] &= !CLEARED_FLAGS;
        Some(frame)
    }
}
