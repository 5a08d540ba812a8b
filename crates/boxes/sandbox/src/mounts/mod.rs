//! The box's file system: planned as a value from a view of the host, then mounted.

mod apply;
mod follow;
mod host;
mod imitation;
mod own;
mod plan;
#[cfg(test)]
mod plan_tests;
pub(crate) mod scaffold;
mod skeleton;
pub(crate) mod table;
mod veils;

use std::path::Path;

pub(crate) use apply::{Entered, Stage};
pub(crate) use follow::Follower;
pub(crate) use host::{Look, RealHost};
pub(crate) use imitation::Imitation;
pub use own::is_own_folder;
pub(crate) use plan::{MountPlan, Wishes};

/// The absolute `path` as a path to open beneath a folder that mirrors `/`.
fn relative(path: &Path) -> &Path {
    match path.strip_prefix("/") {
        Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
        rest => rest.unwrap_or(path),
    }
}
