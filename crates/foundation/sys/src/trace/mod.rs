//! What tracing needs of the kernel and the processor.

pub mod alarm;
pub mod memory;
pub mod processor;
pub mod ptrace;
