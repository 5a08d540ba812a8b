//! The system-call table, and the layouts shared with code inside a box.
//!
//! The seccomp filter, the recorder, replay, lockstep, the agent and the table in the docs all read the same rows. This
//! crate is compiled into the agent too, so it has no dependencies and allocates nothing.

#![no_std]

mod acl;
pub mod agent;
mod checksum;
mod commands;
pub mod errno;
mod form;
pub mod heap;
pub mod lockstep;
mod lookup;
mod names;
mod regions;
mod row;
pub mod socket;
mod table;

pub use acl::permissions_set;
pub use checksum::{Checksum, input_checksum, register_checksum};
pub use commands::{COMMANDS, command};
pub use form::Form;
pub use names::{Name, names};
pub use regions::{IOVEC, LONGEST_ADDRESS, MMSGHDR, MOST_VECTORS, MSGHDR, Memory, Region, Room};
pub use regions::{inputs, other_end, outputs, path_length};
pub use row::{Args, Class, Command, Refusal, Role, Row, Shape, Size, Support, Traits};
pub use table::{ROWS, nr, row};

/// The size of a page of memory.
pub const PAGE: u64 = 4096;

/// Whether a raw system-call result is an errno.
pub const fn failed(result: i64) -> bool {
    -4096 < result && result < 0
}
