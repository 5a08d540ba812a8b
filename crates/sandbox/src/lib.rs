//! Boxes: mount plan, namespaces, confinement, quotas and lifecycle.

mod error;
mod os_text;
mod size;
mod store;
mod tree;

pub use error::{Error, Result};
pub use size::Size;
pub use store::{BoxName, BoxOptions, Home, Layers, LockedBox, Owner, Quotas, State, StoredBox};
pub use tree::remove_tree;
