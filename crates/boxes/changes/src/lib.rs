//! What a box changed, and committing it to the host.
//!
//! While a box runs, a [`BaseWriter`] notes what it starts from. [`scan`] compares its [`Layers`] with that and with
//! the host, and gives its [`Changes`], each perhaps with a [`Conflict`] or a [`Risk`]. A [`Journal`] applies a
//! [`Selection`] of them, all or none, and what it replaces is [`Kept`] so that it can be undone.
//!
//! All that is read from a box is hostile. No symbolic link is followed on either side, walks are bounded, and names
//! are shown through [`escape`].

mod base;
mod change;
mod change_set;
mod commit;
mod conflict;
mod content;
mod dir;
mod error;
mod git_index;
mod hidden;
mod layers;
mod ledger;
mod mark;
mod merge;
mod meta;
mod overlay;
mod pins;
mod record;
mod risk;
mod scan;
mod search;
mod tree;
mod version;
mod wine;

pub use base::{BaseWriter, Intent};
pub use change::{Change, Move, Verb};
pub use change_set::Changes;
pub use commit::{
    CommittedTree, Committer, InUse, Journal, KEPT_BYTES, KEPT_FOR, Kept, Outcome, Plan, Purpose, Report, Reversal,
    Selection, Writers, confined_path, refill_box,
};
pub use conflict::Conflict;
pub use git_index::{GitIndex, IndexEntry, LARGEST_INDEX};
pub use hidden::HIDDEN_PASSWORD;
pub use layers::{Layers, Privilege, Run};
pub use mark::is_marked;
pub use merge::{can_merge, merge_text};
pub use meta::{Attrs, GROUP, Kind, Meta, Owner};
pub use overlay::SUBVOLUME;
pub use pins::{Pin, Pins};
pub use risk::{Places, Risk, Risks, resolve};
pub use scan::{BoxTree, Discarded, scan, scan_against_pins, scan_and_note};
pub use tree::{HostTree, Listing, LowerTree, Tree};
pub use version::{NotText, Version};
pub use wine::{PrefixLock, RegistryChange};

/// Is told, on the calling thread, how long work is getting on. `()` is the implementation that shows nothing.
pub trait Progress {
    /// A new activity starts, of `total` items if that is known.
    fn begin(&self, activity: &'static str, total: Option<usize>);
    /// One more item of the current activity has been reached.
    fn advance(&self);
}

impl Progress for () {
    fn begin(&self, _: &'static str, _: Option<usize>) {}
    fn advance(&self) {}
}
