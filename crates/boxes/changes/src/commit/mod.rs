//! Applying a box's changes to the host, all or none.
//!
//! A [`Selection`] of the changes becomes a [`Plan`], which a [`Journal`] carries out: it builds every new entry beside
//! its place under a spare name, swaps them all in, and only then removes what they displaced.

mod attrs;
mod in_use;
mod journal;
mod outcome;
mod plan;
mod selection;
mod stage;
mod step;
mod tidy;
mod times;
mod undo;

pub use attrs::Committer;
pub use in_use::{InUse, Writers};
pub use journal::{Journal, Outcome, Purpose, Report};
pub use outcome::CommittedTree;
pub use plan::Plan;
pub use selection::{Selection, confined_path};
pub use undo::{KEPT_BYTES, KEPT_FOR, Kept, Reversal, refill_box};
