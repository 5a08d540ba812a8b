//! The recorder's side of the agent, which logs common syscalls inside the program.
//!
//! [`call_sites`] are patched to jump to it. The recorder [`control`]s what it may do, and drains its [`ring`] of
//! records into the log.

pub mod call_sites;
pub mod control;
pub mod ring;
pub mod state;
pub mod writable;
