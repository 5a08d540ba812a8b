//! Who may run, and when.
//!
//! Tasks that share memory which any of them can change form a [`group`], and take turns; groups run in parallel. The
//! [`scheduler`] keeps the groups and the tasks' timers. Those two are only bookkeeping, which touches no task and
//! reads no clock. [`handover`] acts on the tasks whose turn is wanted.

pub mod group;
pub mod handover;
pub mod scheduler;
