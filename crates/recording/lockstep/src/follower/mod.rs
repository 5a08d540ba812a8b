//! One variant of one of the leader's address spaces.
//!
//! A follower is a [`process`] with one real thread, which plays whichever task has the turn. None of its syscalls is
//! ever made. It stands *before* each, so that a signal can come first, until it is given a result. The other modules
//! do the kernel's work for it.

pub mod load;
pub mod mapping;
pub mod outcome;
pub mod process;
pub mod reads;
pub mod signal;
