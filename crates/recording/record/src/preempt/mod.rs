//! Stopping a task that makes no syscall, at a landmark.
//!
//! The task is stepped to an instruction that replay can patch, and then run to its next visit there, to see what
//! changes from one visit to the next: that is the [`search`]. Any event on the way is better than a landmark, and ends
//! it. The [`preemptor`] decides when to search, and logs the result.

pub mod preemptor;
pub mod search;
