//! The guard of a machine, which sees nothing but its RAM.
//!
//! [`MachineGuard`] puts a guest behind the same audit gate as a box's processes. An audit reads the guest while it
//! runs, and one that finds nothing never stops it. What it does find is looked at again with the guest halted. Even a
//! halted kernel may be half way through changing a list, and then the guest is let go on until it has finished.
//!
//! [`culprit`] runs the same checks on a replay, to find the instruction that did the harm.

mod checks;
pub mod culprit;
mod evidence;
mod guard;
mod guest;
mod names;
mod seekable_replay;

pub use self::checks::Rules;
pub use self::guard::{MachineGuard, Options};
