//! The instructions whose results come from the CPU, such as `cpuid` and `rdrand`.
//!
//! They are disarmed, so that they fault: in files as soon as those are mapped ([`traps`]), and in [`generated`] code
//! when the program jumps there. The recorder then emulates them, and logs the result.

pub mod generated;
pub mod patcher;
pub mod traps;
pub mod watches;
