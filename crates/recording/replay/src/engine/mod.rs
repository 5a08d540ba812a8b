//! The core that both drivers share.
//!
//! An *interval* is what a task executes from one of its stream's events to the point of the next. A driver replays an
//! event in three steps: a [`Run`] takes the process through the interval, [`check_arrival`] compares where it stopped
//! with the log, and [`complete`] applies what the kernel did there. A process comes from an event that execs or forks,
//! or from [`restore`].
//!
//! Nothing here waits for the program to run. A driver resumes the process as its [`Run`] says, and hands each stop
//! back. All of it must be used on the thread that made the [`Environment`], which is the tracer.

mod batch;
mod checkpoint;
mod compare;
mod complete;
mod detour;
mod environment;
mod probes;
mod process;
mod resources;
mod rewind;
mod run;
mod search;
mod sites;
mod traps;

pub use self::batch::Batch;
pub use self::checkpoint::restore;
pub use self::compare::{Logged, check_arrival, check_budget};
pub use self::complete::{Syscall, complete};
pub use self::detour::Window;
pub use self::environment::{Environment, check_header, check_needs};
pub use self::probes::guards_for;
pub use self::process::{Paused, Process};
pub use self::resources::{Resources, SavedObjects};
pub use self::run::{Context, End, Run};
pub use self::search::{LandmarkSearch, landmark_of};
pub use self::traps::{Counter, Steering, StopReason, Traps};
