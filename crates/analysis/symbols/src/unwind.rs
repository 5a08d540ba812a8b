//! Finding a function's caller, by the call frame information that compilers leave for exceptions.
//!
//! gimli parses and evaluates that, and this file applies it to the registers. The `framehop` crate would do the same
//! for a profiler, but as of 0.16 it tracks only rip, rsp and rbp, and reads no memory for a CFA expression. So it
//! stops at a signal handler's frame, and at any frame that is based on another register, as the dynamic linker's
//! resolver is.

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, Encoding, EvaluationResult, FrameDescriptionEntry,
    Location, ParsedEhFrameHdr, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};

use crate::elf::{Bytes, Elf};
use crate::process::{Memory, Registers};

/// For each register as DWARF numbers them, its place in [`Registers`].
const PLACES: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
const RBP: usize = 6;
const RSP: usize = 7;
const RIP: usize = 16;
/// The most operations in one DWARF expression.
const MOST_OPERATIONS: u32 = 256;

/// A module's call frame information.
pub struct CallTable {
    bases: BaseAddresses,
    index: Option<ParsedEhFrameHdr<Bytes>>,
    eh_frame: EhFrame<Bytes>,
    /// Go has only this.
    debug_frame: DebugFrame<Bytes>,
}

impl CallTable {
    /// `debug` is the file that has the debug information of `elf`, which may be the same.
    pub fn new(elf: &Elf, debug: &Elf) -> Self {
        let address = |name| elf.address_of(name).unwrap_or(0);
        let bases = BaseAddresses::default()
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_eh_frame(address(".eh_frame"))
            .set_text(address(".text"));
        let index = EhFrameHdr::from(elf.section(".eh_frame_hdr")).parse(&bases, 8).ok();
        Self {
            bases,
            index,
            eh_frame: elf.section(".eh_frame").into(),
            debug_frame: debug.section(".debug_frame").into(),
        }
    }
}

/// The registers of one frame after another.
#[derive(Clone, Copy)]
pub struct Unwinder<'a> {
    /// As DWARF numbers them.
    registers: [u64; 17],
    memory: Memory<'a>,
    is_after_call: bool,
}

impl<'a> Unwinder<'a> {
    pub fn new(registers: &Registers, memory: Memory<'a>) -> Self {
        Self { registers: PLACES.map(|place| registers[place]), memory, is_after_call: false }
    }

    pub fn address(&self) -> u64 {
        self.registers[RIP]
    }

    /// Otherwise the frame is the innermost, or one that a signal interrupted, and its instruction has yet to run.
    pub fn is_after_call(&self) -> bool {
        self.is_after_call
    }

    /// Goes to the caller, if there is one. `table` is that of the code, with the code's address in its terms.
    pub fn leave(&mut self, table: Option<(&CallTable, u64)>, is_mapped: bool) -> Option<()> {
        let described = table.and_then(|(CallTable { bases, index, eh_frame, debug_frame }, address)| {
            let entry = match index.as_ref().and_then(|it| it.table()) {
                Some(index) => index.fde_for_address(eh_frame, bases, address, EhFrame::cie_from_offset),
                None => eh_frame.fde_for_address(bases, address, EhFrame::cie_from_offset),
            };
            entry.map(|entry| self.by_entry(eh_frame, bases, &entry, address)).ok().or_else(|| {
                let entry = debug_frame.fde_for_address(bases, address, DebugFrame::cie_from_offset).ok()?;
                Some(self.by_entry(debug_frame, bases, &entry, address))
            })
        });
        let caller = match described {
            Some(caller) => caller,
            None if is_mapped => self.by_frame_pointer(),
            // A call through a wild pointer has pushed its return address, and nothing more.
            None => self.returning_from(self.registers[RSP]),
        }?;
        // Only a signal moves to another stack.
        (caller.registers[RSP] > self.registers[RSP] || !caller.is_after_call).then(|| *self = caller)
    }

    fn by_entry<S: UnwindSection<Bytes>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        entry: &FrameDescriptionEntry<Bytes>,
        address: u64,
    ) -> Option<Self> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
        let evaluate = |expression: &UnwindExpression<usize>, frame| {
            self.evaluate(expression.get(section).ok()?, entry.cie().encoding(), frame)
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => self.get(*register)?.wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = Self { is_after_call: !entry.is_signal_trampoline(), ..*self };
        // With no rule for the return address, this is the outermost frame.
        (caller.registers[RSP], caller.registers[RIP]) = (frame, 0);
        for (register, rule) in row.registers() {
            let Some(place) = caller.registers.get_mut(usize::from(register.0)) else { continue };
            let value = match rule {
                RegisterRule::Offset(offset) => self.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => self.get(*other),
                RegisterRule::Expression(expression) => evaluate(expression, Some(frame)).and_then(|at| self.word(at)),
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame)),
                _ => None,
            };
            *place = value.unwrap_or(*place);
        }
        Some(caller)
    }

    fn evaluate(&self, expression: gimli::Expression<Bytes>, encoding: Encoding, frame: Option<u64>) -> Option<u64> {
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register)?))
                }
                _ => return None,
            };
        }
        if let Location::Address { address } = evaluation.as_result().first()?.location { Some(address) } else { None }
    }

    /// For code with no description, as generated code is.
    fn by_frame_pointer(&self) -> Option<Self> {
        let mut caller = self.returning_from(self.registers[RBP].checked_add(8)?)?;
        caller.registers[RBP] = self.word(self.registers[RBP])?;
        Some(caller)
    }

    /// After a `ret` with the stack pointer at `slot`.
    fn returning_from(&self, slot: u64) -> Option<Self> {
        let mut caller = Self { is_after_call: true, ..*self };
        (caller.registers[RIP], caller.registers[RSP]) = (self.word(slot)?, slot.checked_add(8)?);
        Some(caller)
    }

    fn get(&self, register: Register) -> Option<u64> {
        self.registers.get(usize::from(register.0)).copied()
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        ((self.memory)(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
    }
}
