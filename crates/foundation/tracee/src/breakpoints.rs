//! The CPU's four debug registers.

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
    Watch(Watch),
}

/// Fires after an instruction has written any of these bytes or, with `reads`, has read one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// A multiple of the length.
    pub address: u64,
    /// 1, 2, 4 or 8.
    pub length: u64,
    pub reads: bool,
}

impl Watch {
    fn kind(self) -> u64 {
        let length = match self.length {
            8 => 0b10,
            other => (other - 1) & 0b11,
        };
        length << 2 | u64::from(self.reads) << 1 | 1
    }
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
                Breakpoint::Watch(watch) => (watch.address, watch.kind()),
            };
            // A disabled slot keeps its length, and so its demand for alignment, until it is enabled as another kind.
            set(index, address & !7)?;
            control |= 1 << (2 * index) | kind << (16 + 4 * index);
        }
        if control != 0 {
            set(CONTROL, control)?;
        }
        for (index, breakpoint) in breakpoints.iter().enumerate() {
            if let Breakpoint::Execute(address) | Breakpoint::Watch(Watch { address, .. }) = *breakpoint {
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
