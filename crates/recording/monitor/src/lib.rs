//! What the recorder, replay and lockstep share.
//!
//! Each of them keeps a [`layout`] of every address space, and patches code by way of [`arch`] and [`patches`]. The
//! recorder makes [`landmark`]s and replay finds them. Replay and lockstep both fork their processes from a [`zygote`].

pub mod arch;
mod clock;
mod error;
pub mod exit_writes;
pub mod file_passer;
mod gaps;
pub mod holes;
pub mod initial_stack;
pub mod landmark;
pub mod layout;
pub mod patches;
pub mod random;
pub mod ring;
pub mod seccomp;
pub mod usage;
pub mod zygote;

pub use clock::now;
pub use error::{Divergence, Error, Result, unless_gone};
pub use usage::allow_many_descriptors;
