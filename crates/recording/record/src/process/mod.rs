//! Making and ending tasks, and the syscalls that change one.

pub mod attach;
pub mod attributes;
pub mod exec;
pub mod lifecycle;
