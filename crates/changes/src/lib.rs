//! What a box changed, and committing it to the host.
//!
//! [`scan`] compares a box's [`Layers`] with the host and gives its [`Changes`], each perhaps with a [`Conflict`] or a
//! [`Risk`]. A [`Journal`] applies a [`Selection`] of them, all or none.
//!
//! All that is read from a box is hostile. No symbolic link is followed on either side, walks are bounded, and names
//! are shown through [`escape`].

mod change;
mod commit;
mod content;
mod dir;
mod error;
mod escape;
mod layers;
mod ledger;
mod mark;
mod meta;
mod overlay;
mod record;
mod risk;
mod scan;
mod wine;

pub use change::{Change, Changes, Conflict, Verb, Version};
pub use commit::{Committer, Journal, Outcome, Plan, Report, Selection, confined_path};
pub use error::{Error, Result};
pub use escape::{escape, escape_line, shell_word};
pub use layers::{Layers, Privilege};
pub use mark::is_marked;
pub use meta::{Attrs, Kind, Meta, Owner};
pub use risk::{Risk, Risks, resolve};
pub use scan::{scan, scan_and_note};
pub use wine::{PrefixLock, RegistryChange};

/// Told how long work is getting on. `()` tells nobody.
pub trait Progress {
    /// A new activity starts, of `total` items if that is known.
    fn begin(&self, activity: &'static str, total: Option<usize>);
    fn advance(&self);
}

impl Progress for () {
    fn begin(&self, _: &'static str, _: Option<usize>) {}
    fn advance(&self) {}
}
