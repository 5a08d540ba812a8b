//! A program's memory: its [`mapping`]s, the [`objects`] that it shares, the [`scratch`] buffers of syscalls that
//! block, and which pages are [`dirty`].

pub mod buffers;
pub mod dirty;
pub mod mapping;
pub mod objects;
mod partial;
pub mod pool;
pub mod relocation;
pub mod scratch;
pub mod sharing;
