//! The driver for a debugger: one process at a time, with stops between events and a way back.
//!
//! A [`Slice`] holds the events that a process needs, from the nearest checkpoint on. A [`Stepper`] replays them one at
//! a time, each after its *interval*: the instructions that lead to its point. Within an interval it can step, stop at
//! [`Traps`], and count the visits to an instruction at nearly full speed, which is all the clock that there is. It can
//! only go forward, but it can go back to a [`Snapshot`].

mod hit;
mod plan;
mod slice;
mod snapshot;
mod stepper;
mod view;

pub use cordon_tracee::Watch;

pub use self::hit::{Hit, WatchHit};
pub use self::plan::{Moment, SliceQuery};
pub use self::slice::{Entry, Slice};
pub use self::snapshot::Snapshot;
pub use self::stepper::{CounterCost, Request, Stepper};
pub use self::view::{Region, View};
pub use crate::engine::{Counter, StopReason, Traps};
