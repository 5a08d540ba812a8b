//! All that the monitor knows of x86-64: its registers, instructions, signal frames and CPU features.
//!
//! The recorder and lockstep name no register and decode no instruction themselves.

pub mod call_site;
mod code;
mod cpu;
pub mod disarm;
pub mod emulate;
pub mod frame;
pub mod functions;
pub mod trampoline;
pub mod xsave;

pub use self::code::{
    Assembly, JUMP, JUMP_WINDOW_BYTES, LONGEST, can_step, enters_kernel, instructions, jump_window, register_value,
};
pub use self::cpu::CpuModel;
