//! Checkpoints, from which replay can start.
//!
//! A group is [`save`]d as a whole, by the task that has its turn, just after an event: then all its other tasks stand
//! where the log left them too. The [`clock`] says when.

pub mod clock;
pub mod memory;
pub mod save;
