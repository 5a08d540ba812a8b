//! Starts runs. This is where the parts of cordon are put together.
//!
//! ```text
//!  flags ──┐
//!  policy ─┴─> RunOptions ─> RunSpec ─> run() ─> a supervisor, with the Driver of the box's kind
//!  a stored service ─────────────┘                 ├─ processes: sandbox + recorder + guard + lockstep
//!                                                  └─ machine:   QEMU + its recorder + its guard
//! ```
//!
//! Nothing here parses a command line or prints. What the user should be told goes to a [`Ui`], or is returned.

pub mod alarms;
mod attach;
pub mod changes;
mod credentials;
pub mod display;
mod foreground;
mod kind;
mod kinds;
pub mod lifecycle;
pub mod machine;
pub mod network;
mod overview;
mod processes;
mod prompt;
mod recording;
mod run;
mod scanners;
pub mod snapshots;
pub mod spec;
mod ui;

pub use attach::attach;
pub use credentials::without_credentials;
pub use kind::Kind;
pub use kinds::kind_of;
pub use overview::Overview;
pub use recording::catalog;
pub use run::{Ran, restore, run, run_once, start};
pub use spec::{RunOptions, RunSpec};
pub use ui::Ui;
