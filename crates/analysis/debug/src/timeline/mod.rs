//! Moving through a replay, in both directions.
//!
//! A stepper only runs forward, so going back means restoring a snapshot and running to an earlier [`Position`].
//! Snapshots are taken as it goes, which bounds that run. A [`Timeline`] goes to any position that it has named, and
//! [`backward`] finds the earlier position to go to.

pub mod backward;
mod forward;
mod position;
mod snapshots;
mod steppable;
#[cfg(test)]
mod tests;

pub use self::forward::{Arrival, Timeline};
pub use self::position::Position;
