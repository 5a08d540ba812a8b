//! What tracing needs of the kernel and the CPU.

pub mod cpu;
pub mod memory;
pub mod ptrace;
pub mod timer;
