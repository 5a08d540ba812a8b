//! The blocks of scratch memory in one address space.

use std::ops::Range;

use cordon_monitor::layout::SCRATCH;

#[derive(Clone, Debug, Default)]
pub struct ScratchPool {
    /// How much of [`SCRATCH`] has been handed out.
    used: u64,
    /// Blocks that tasks have left by ending.
    free: Vec<Range<u64>>,
}

impl ScratchPool {
    /// A block that is mapped and unused, or else an empty range.
    pub fn take(&mut self) -> Range<u64> {
        self.free.pop().unwrap_or_default()
    }

    pub fn give_back(&mut self, block: Range<u64>) {
        if !block.is_empty() {
            self.free.push(block);
        }
    }

    /// The address to suggest to `mmap` for a new block.
    pub fn place(&mut self, size: u64) -> u64 {
        let address = SCRATCH.start + self.used % (SCRATCH.end - SCRATCH.start - size);
        self.used += size;
        address
    }
}
