//! Signal handlers that are entered and left without the kernel.
//!
//! The monitor writes a copy of a frame that the kernel built earlier, and points the task at the agent's code. That
//! stores the vector registers in the frame, calls the handler, and does the work of `rt_sigreturn`. The kernel's
//! signal mask does not change meanwhile, so a task that stops before it has returned must be handed over to the
//! kernel.

use std::mem::offset_of;
use std::ops::Range;

use cordon_abi::Memory as _;
use cordon_abi::agent::{CONTROL, Control, ENTER_HANDLER, HANDLERS_END, LEAVE_HANDLER, LEFT_HANDLER, frame};
use cordon_tracee::Register::{R11, Rcx, Rip};
use cordon_tracee::{Memory, Registers, Signal};

use super::{Interrupted, SignalFrame};

/// The agent's code for handlers. A fault in here is the program's own, and not the agent declining a syscall.
pub const CODE: Range<u64> = ENTER_HANDLER..HANDLERS_END;

/// One task's entry into a handler, until its next stop.
#[derive(Clone, Copy, Debug)]
pub struct DirectHandler {
    frame: u64,
    restorer: u64,
}

/// The program's addresses for a signal's action.
#[derive(Clone, Copy, Debug)]
pub struct Action {
    pub handler: u64,
    /// The C library's code that calls `rt_sigreturn`.
    pub restorer: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Returned,
    Handling,
    /// The task was about to return, and has been moved to the restorer. If it has faulted, that was to ask for this.
    Diverted,
}

impl DirectHandler {
    /// Gives a stopped task `signal`, in a frame like `model`. Returns `None`, with the registers as they were, if its
    /// stack has no room yet.
    pub fn enter(
        model: &SignalFrame,
        signal: &Signal,
        action: Action,
        registers: &mut Registers,
        memory: &Memory,
        alternate_stack: &Range<u64>,
    ) -> Option<Self> {
        let mut entered = *registers;
        let task = Interrupted { registers: &mut entered, extended: None, alternate_stack };
        let mut made = model.like(task, signal, ENTER_HANDLER, LEAVE_HANDLER)?;
        made.set_word(frame::SPARE, made.saved_mask());
        entered[Rcx] = made.word(frame::AREA);
        entered[R11] = action.handler;
        if !memory.write(made.address, &made.bytes) {
            return None;
        }
        *registers = entered;
        Some(Self { frame: made.address, restorer: action.restorer })
    }

    /// Call this at the task's next stop. If it has not returned, it is left to do that through the kernel.
    pub fn finish(self, registers: &mut Registers, memory: &Memory) -> Progress {
        let is_marked = || memory.number(CONTROL + offset_of!(Control, in_handler) as u64, 4) != 0;
        match registers[Rip] {
            LEAVE_HANDLER..LEFT_HANDLER => {
                registers[Rip] = self.restorer;
                Progress::Diverted
            }
            LEFT_HANDLER..HANDLERS_END => Progress::Returned,
            ip if ip != ENTER_HANDLER && !is_marked() => Progress::Returned,
            _ => {
                // After a `longjmp` the word may be something else's, or read-only, and nothing will return through it.
                if memory.word(self.frame) == Some(LEAVE_HANDLER) {
                    let _ = memory.write(self.frame, &self.restorer.to_le_bytes());
                }
                Progress::Handling
            }
        }
    }
}
