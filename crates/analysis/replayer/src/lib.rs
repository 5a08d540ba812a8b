//! One interface to a recording, whatever it is of.
//!
//! [`open`] reads a log's header and chooses a [`Replayer`]. That is the only place where anything depends on the kind
//! of workload that was recorded, so a new kind needs an implementation and an arm there.

mod alarms;
mod culprit;
mod guest_target;
mod machine;
mod open;
pub mod other_runs;
mod process;
mod replayer;

pub use self::alarms::needs_culprit;
pub use self::open::{LimitChoices, open};
pub use self::replayer::{DebugTarget, Replayer, RestoredBox};
