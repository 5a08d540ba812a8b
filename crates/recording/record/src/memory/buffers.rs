//! All the memory that a syscall could write, and what it may have written there if some of that is bad.

use std::ops::Range;

use cordon_abi::errno::{self, EFAULT};
use cordon_abi::{Args, Region, Room, Shape, outputs};
use cordon_monitor::layout::{Layout, overlap};
use cordon_tracee::Memory;

/// A stream is copied in pieces, and a piece that runs into bad memory is written but not counted. None is larger.
pub const MOST_SPILLED: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Buffers(Vec<Region>);

impl Buffers {
    /// They must be found before the syscall, which may overwrite the lengths and pointers that describe them.
    pub fn of(shape: &Shape, args: &Args, room: Room, memory: &Memory) -> Self {
        let mut regions = Vec::new();
        outputs(shape, args, room, None, memory, &mut |_, region| regions.push(region));
        Self(regions)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().fold(0, |total, region| total.saturating_add(region.length))
    }

    pub fn overlap(&self, range: &Range<u64>) -> bool {
        self.0.iter().any(|region| overlap(&(region.address..region.end()), range))
    }

    /// The start of each, as far as it can be written.
    pub fn writable(&self, layout: &Layout) -> impl Iterator<Item = Region> {
        self.0.iter().map(|region| Region { length: layout.writable(region.address, region.length), ..*region })
    }

    /// Whether a syscall that returned `result` may have run into bad memory, having written more than that tells.
    pub fn may_have_spilled(&self, result: i64, layout: &Layout) -> bool {
        let Ok(count) = u64::try_from(result) else { return result == errno::result(EFAULT) };
        let writable = self.writable(layout).fold(0u64, |total, region| total.saturating_add(region.length));
        writable < self.total() && writable <= count.saturating_add(MOST_SPILLED)
    }
}

/// Reads the start of a region that the kernel may have written. A program can read what is mapped only for writing,
/// although another process cannot.
pub fn read_written(region: Region, memory: &Memory, layout: &Layout) -> Vec<u8> {
    let mut bytes = memory.read(region);
    while let done = bytes.len() as u64
        && let rest @ 1.. = layout.writable(region.address.wrapping_add(done), region.length - done)
    {
        bytes.extend(memory.code(region.address + done, rest.min(MOST_SPILLED) as usize));
        if bytes.len() as u64 == done {
            break;
        }
    }
    bytes
}
