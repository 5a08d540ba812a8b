//! Turns, signals and landmarks, and on top of them the recorder, replay and lockstep.
//!
//! [`record`] runs a process tree's real calls and logs all that it learns from outside. Replay runs the same
//! instructions again with no kernel to speak of: it builds each address space from the log and answers every call.
//! In [`lockstep`] the recorder's processes lead, and other variants of them follow in the way of a replay.

pub mod arch;
mod error;
pub mod exit_writes;
pub mod file_passer;
pub mod holes;
pub mod initial_stack;
pub mod landmark;
pub mod layout;
pub mod patches;
pub mod ring;
pub mod seccomp;
pub mod usage;
pub mod zygote;

pub use error::{Divergence, Error, Result};

/// Microseconds of `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// A tracer holds a few descriptors for each process, and the usual soft limit is 1024.
pub fn allow_many_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    // With fewer, only a very wide process tree fails, and says why.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}
