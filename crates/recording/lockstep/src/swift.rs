//! Handlers that are entered and left without the kernel.
//!
//! A signal that breaks in stops the leader four times and each follower twice, which a fast timer cannot afford. So when a
//! timer's signal comes again with no meeting between, its action and the mask cannot have changed, and each variant gets a
//! copy of the last frame. The agent's code stores the vector registers in it, and does the work of `rt_sigreturn`.
//!
//! That is one stop each. A variant that stops again before it has returned is put in the state that the usual way would
//! have given it, so nothing else need know.

use std::mem::offset_of;
use std::ops::Range;

use cordon_abi::Memory as _;
use cordon_abi::agent::{CONTROL, Control, ENTER_HANDLER, HANDLERS_END, LEAVE_HANDLER, LEFT_HANDLER, frame};
use cordon_tracee::Register::{R11, Rcx, Rip};
use cordon_tracee::{Memory, Registers, Signal};

use super::handlers::Delivery;
use cordon_monitor::arch::frame::Interrupted;

/// A fault in here is the program's own, and no wish of the agent's to decline.
pub const CODE: Range<u64> = ENTER_HANDLER..HANDLERS_END;

/// One variant's entry into a handler, until its next stop.
#[derive(Clone, Copy, Debug)]
pub struct Swift {
    frame: u64,
    /// The C library's code that calls `rt_sigreturn`.
    restorer: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Returned,
    Handling,
    /// It was about to return, and now stands at the restorer. If it has faulted, that was to ask for this.
    Diverted,
}

impl Swift {
    /// Gives a task `signal` as the leader had `model`. `own` translates the leader's pointers. `None`, with the
    /// registers as they were, if its stack has no room yet.
    pub fn enter(
        model: &Delivery,
        signal: &Signal,
        own: impl Fn(u64) -> u64,
        (registers, memory): (&mut Registers, &Memory),
        alternate_stack: &Range<u64>,
    ) -> Option<Self> {
        let mut entered = *registers;
        let task = Interrupted { registers: &mut entered, extended: None, alternate_stack };
        let mut made = model.frame.like(task, signal, ENTER_HANDLER, LEAVE_HANDLER)?;
        made.set_word(frame::SPARE, made.word(frame::MASK));
        (entered[Rcx], entered[R11]) = (made.word(frame::AREA), own(model.handler));
        memory.write(made.address, &made.bytes).then(|| {
            *registers = entered;
            Self { frame: made.address, restorer: own(model.frame.return_address()) }
        })
    }

    /// At the task's next stop. If it has not returned, it is left to do that through the kernel.
    pub fn settle(self, registers: &mut Registers, memory: &Memory) -> Progress {
        let is_marked = || memory.number(CONTROL + offset_of!(Control, in_handler) as u64, 4) != 0;
        match registers[Rip] {
            LEAVE_HANDLER..LEFT_HANDLER => {
                registers[Rip] = self.restorer;
                Progress::Diverted
            }
            LEFT_HANDLER..HANDLERS_END => Progress::Returned,
            here if here != ENTER_HANDLER && !is_marked() => Progress::Returned,
            _ => {
                // After a `longjmp` the word may be something else's by now.
                let _ = memory.word(self.frame) == Some(LEAVE_HANDLER)
                    && memory.write(self.frame, &self.restorer.to_le_bytes());
                Progress::Handling
            }
        }
    }
}
