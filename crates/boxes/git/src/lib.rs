//! A box's work in a git repository.
//!
//! A box's repository is hostile, and git is never run in it. It runs in a *replica*: a scratch repository that has the
//! box's refs and objects, and none of its hooks or configuration. That git is jailed, with no network, and can write
//! only in the scratch directory. The host's own repository gets nothing but objects that a second replica has checked.

mod branch;
mod check;
mod describe;
mod host;
mod jailed;
mod layout;
mod replica;

pub use branch::{Branch, BranchPlan, LeftOut};
pub use check::{Damage, find_damage};
pub use describe::{Commit, RefChange, describe};
pub use host::HostRepository;
pub use jailed::Git;
pub use layout::{is_bookkeeping, is_repository, repositories};
