//! The processor's four debug registers.

use cordon_sys::trace::ptrace;

use crate::{Doing, Result, Stopped};

const STATUS: usize = 6;
const CONTROL: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakpoint {
    /// Fires before the instruction at this address.
    Execute(u64),
    /// Fires after an instruction has read or written the aligned word at this address.
    Access(u64),
}

impl Breakpoint {
    pub const MOST: usize = 4;
}

impl Stopped {
    /// Replaces the task's hardware breakpoints.
    pub fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) -> Result<()> {
        let set =
            |index, value| ptrace::set_debug_register(self.tid().0, index, value).doing("set a hardware breakpoint");
        set(CONTROL, 0)?;
        let mut control = 0;
        for (index, breakpoint) in breakpoints.iter().enumerate() {
            let (address, kind) = match *breakpoint {
                Breakpoint::Execute(address) => (address, 0b0000),
                Breakpoint::Access(address) => (address, 0b1011),
            };
            // A disabled slot keeps its length, and so its demand for alignment, until it is enabled as another kind.
            set(index, address & !7)?;
            control |= 1 << (2 * index) | kind << (16 + 4 * index);
        }
        if control != 0 {
            set(CONTROL, control)?;
        }
        for (index, breakpoint) in breakpoints.iter().enumerate() {
            if let Breakpoint::Execute(address) = *breakpoint {
                set(index, address)?;
            }
        }
        Ok(())
    }

    /// A bit for each breakpoint that caused this stop.
    pub fn breakpoints_hit(&self) -> Result<u8> {
        ptrace::debug_register(self.tid().0, STATUS).map(|status| status as u8 & 0xf).doing("read a breakpoint")
    }
}
