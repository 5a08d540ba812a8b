//! Replay: rebuilding a recording's processes, and running them as the log says that they ran.
//!
//! Each stream of the log gets a process in an empty box, with one real thread that plays all of the stream's tasks in
//! turn. No system call of the program's ever reaches the kernel.
//!
//! The private `engine` does three things to such a process: it runs it to an event's point, completes an event, and
//! restores a checkpoint. Two drivers decide which event comes next, and how to wait:
//!
//! - [`replay`] goes through a log once, with independent streams in parallel.
//! - [`debugger::Stepper`] runs one process at a time, stops between events, and can go back to a snapshot.

pub mod debugger;
mod engine;
mod error;
mod limits;
mod playback;
mod selection;

pub use self::limits::Limits;
pub use self::playback::{CompletedCall, Options, Regenerator, ReplayHooks, Replayed, Scope, replay};
