//! All that the monitor knows of x86-64: its registers, instructions, signal frames and CPU features.
//!
//! The recorder and lockstep name no register and decode no instruction themselves.

pub mod call_site;
mod code;
mod cpu;
pub mod direct_handler;
pub mod disarm;
mod elf;
mod emulate;
mod frame;
pub mod functions;
mod registers;
mod spin;
pub mod trampoline;
mod wrapper;
mod xsave;

pub use self::code::{
    Assembly, JUMP, JUMP_WINDOW_BYTES, LONGEST, Stepping, can_step, follows_call, instructions, jump_window, stepping,
};
pub use self::cpu::CpuModel;
pub use self::elf::{ELF_MACHINE, empty_program};
pub use self::emulate::Trapped;
pub use self::frame::{Interrupted, SignalFrame};
pub use self::registers::{ALL_REGISTERS, IP_REGISTER, RegistersExt, SEGMENT_BASES, SYSCALL_BYTES, sets_segment_base};
pub use self::spin::is_spinning;
pub use self::wrapper::Wrapper;
pub use self::xsave::Xsave;
