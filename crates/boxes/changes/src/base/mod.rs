//! Base versions: what a box saw at each path just before it first changed that path.
//!
//! Overlayfs keeps none. So the supervisor shows a [`BaseWriter`] each call that is about to change a file, and that
//! appends a [`Snapshot`] to the box's log of bases. The first scan after a run moves the log into the ledger.

mod entry;
mod log;
mod originals;
mod snapshot;
mod writer;

pub(crate) use self::entry::Base;
pub(crate) use self::log::BaseLog;
pub(crate) use self::originals::Originals;
pub use self::snapshot::Intent;
pub(crate) use self::snapshot::Snapshot;
pub use self::writer::BaseWriter;
