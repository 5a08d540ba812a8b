//! Code that runs inside a recorded program, and logs its common calls without leaving the process.
//!
//! A patched call site jumps here. The agent either *handles* the call, and returns past the site's `syscall`
//! instruction, or *declines* it, and returns to that instruction, which seccomp sends to the monitor. Both ways leave
//! the program in the same state, so replay is free to take the other.
//!
//! The agent is trusted with nothing. Only one task of an address space runs at a time, and the monitor neither switches
//! tasks nor delivers signals while one is in here, so there is one stack, one ring and no lock. If the agent faults on a
//! program's pointer, or must stop waiting, the monitor sends it to `BAIL`, which declines.
//!
//! The monitor's `build.rs` links this crate into a flat image, with `--cfg image`.

#![no_std]
#![cfg_attr(image, no_main)]
#![allow(unsafe_code)]

#[cfg(image)]
mod entry;
mod follow;
mod machine;
mod record;
mod replay;
mod shapes;

use cordon_abi::agent::mode;
use cordon_abi::{Args, register_checksum};

use crate::machine::control;

/// The program's registers, as the entry code saves them.
#[repr(C)]
pub struct Frame {
    /// The call's number, and then its result.
    rax: u64,
    args: Args,
    /// The address after the `syscall` instruction, rsp, rbx, rbp and r12 to r15.
    others: [u64; 8],
}

impl Frame {
    fn number(&self) -> u32 {
        self.rax as u32
    }

    fn checksum(&self) -> u32 {
        register_checksum(&self.args, &self.others)
    }
}

/// Returns false to decline.
pub extern "C" fn handle(frame: &mut Frame) -> bool {
    let result = match control().mode() {
        mode::OFF => None,
        mode::REPLAY => replay::call(frame),
        mode::FOLLOW => follow::call(frame),
        mode => record::call(frame, mode == mode::LEAD),
    };
    result.map(|result| frame.rax = result as u64).is_some()
}
