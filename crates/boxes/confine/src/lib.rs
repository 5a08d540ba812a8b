//! Confinement: what keeps a process from the host, and within its quotas.
//!
//! Namespaces and the loss of capabilities are the first barrier. Landlock and seccomp are a second, which holds should
//! the first have a gap. Nothing here knows what a box's file system looks like, or how boxes are stored.

pub mod cgroup;
pub mod denylist;
mod empty;
mod freeze;
mod jail;
pub mod namespaces;
mod owner;
mod owner_process;
mod privilege;
pub mod processes;
pub mod quota;
pub mod seccomp;

pub use empty::EmptyBox;
pub use freeze::Frozen;
pub use jail::{Jail, Jailed, seal};
pub use owner::Owner;
pub use owner_process::{OwnerJob, OwnerProcess};
pub use privilege::{check_landlock, drop_privilege};
