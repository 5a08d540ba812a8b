//! The program's state at a syscall.

use cordon_abi::{Args, register_checksum};

/// The program's registers, as the entry code saves them.
#[repr(C)]
pub struct Frame {
    /// The syscall's number, and then its result.
    rax: u64,
    pub args: Args,
    /// The address after the `syscall` instruction, rsp, rbx, rbp and r12 to r15.
    others: [u64; 8],
}

impl Frame {
    pub fn number(&self) -> u32 {
        self.rax as u32
    }

    pub fn set_result(&mut self, result: i64) {
        self.rax = result as u64;
    }

    pub fn checksum(&self) -> u32 {
        register_checksum(&self.args, &self.others)
    }
}
