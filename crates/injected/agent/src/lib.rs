//! Code that runs inside a recorded program, and logs its common calls without leaving the process.
//!
//! A patched call site jumps here. The agent either *handles* the call, and returns past the site's `syscall`
//! instruction, or *declines* it, and returns to that instruction, which seccomp sends to the monitor. Both ways leave
//! the program in the same state, so replay is free to take the other.
//!
//! The agent is trusted with nothing. Only one task of an address space runs at a time, and the monitor neither
//! switches tasks nor delivers signals while one is in here, so there is one stack, one ring and no lock. If the agent
//! faults on a program's pointer, or must stop waiting, the monitor sends it to `BAIL`, which declines.
//!
//! The recorder's `build.rs` links this crate into a flat image, with `--cfg image`.

#![no_std]
#![cfg_attr(image, no_main)]
#![allow(unsafe_code)]

#[cfg(image)]
mod entry;
mod follow;
mod frame;
mod raw;
mod record;
mod replay;
mod shapes;

use cordon_abi::agent::mode;

use crate::frame::Frame;
use crate::raw::control;

/// The entry code calls this for each syscall. Returns false to decline it.
pub extern "C" fn handle(frame: &mut Frame) -> bool {
    let result = match control().mode() {
        mode::OFF => None,
        mode::REPLAY => replay::call(frame),
        mode::FOLLOW => follow::call(frame),
        mode => record::call(frame, mode == mode::LEAD),
    };
    let Some(result) = result else { return false };
    frame.set_result(result);
    true
}
