//! The box's mounts: planned as a value from a view of the host, then made.

mod apply;
mod host;
mod imitation;
mod mount_api;
mod nested;
mod own;
mod plain;
mod plan;
#[cfg(test)]
mod plan_tests;
mod refresh;
pub mod scaffold;
mod skeleton;
mod veils;

pub use apply::{Entered, Stage};
pub use host::RealHost;
pub use imitation::Imitation;
pub(crate) use nested::MountRequest;
pub use nested::Mounter;
pub use own::{OwnMounts, is_own_directory};
pub use plain::enter_plain_root;
pub(crate) use plan::SHARED_DIRECTORIES;
pub use plan::{MountPlan, PlanInputs};
pub use refresh::Refresher;
