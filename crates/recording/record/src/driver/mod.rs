//! The driver, which owns the subsystems and decides in which order they see each stop. No subsystem imports it.
//!
//! The [`event_loop`] waits for reports and hands out turns. It passes each [`stop`] of a task that has the turn to the
//! subsystem concerned, and a [`syscall`] to each in turn. The [`recorder`] lends every subsystem the others that it
//! needs.

pub mod event_loop;
mod notices;
pub mod recorder;
mod stop;
mod syscall;
mod witness;
