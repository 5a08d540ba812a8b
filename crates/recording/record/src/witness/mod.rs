//! Telling the witnesses what the log claims, and logging what they say; see [`cordon_witness`].
//!
//! [`witnesses`] takes each hook of the recorder's. It holds the kernel's [`counts`] of each task to the log, follows
//! the [`changes`] to files, those that were [`notified`] too, and passes on the data of [`transfers`].

mod changes;
mod counts;
mod notified;
pub mod setup;
mod target;
mod transfers;
pub mod witnesses;

pub use self::transfers::FastCall;
