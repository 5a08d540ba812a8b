//! Names for addresses, stacks, and cores.
//!
//! Everything here works from plain values: a process's [`Mapping`]s, its [`Registers`], and a function that reads its
//! memory. So it serves a live process and a replayed one alike. All of those, and the mapped files, may have been made
//! by an attacker: what makes no sense yields less, and never an error.

mod core;
mod core_layout;
mod disassemble;
mod elf;
mod frame;
mod module;
mod process;
mod symbols;
mod unwind;

pub use self::core::{Core, Thread};
pub use self::disassemble::instruction_text;
pub use self::frame::Frame;
pub use self::process::{Mapping, Memory, Registers};
pub use self::symbols::Symbols;
