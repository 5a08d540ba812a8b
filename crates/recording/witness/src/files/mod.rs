//! The files that a run writes to.
//!
//! Only the monitor opens a file for writing, so each is known here. Its [`shadow`] gets the writes that the log
//! claims, and is compared with the file once the kernel says that nobody can write to that any more, before any of it
//! is cut off, and at the end of the run.

mod extents;
mod ledger;
mod shadow;
mod watched;
mod workspace;

pub(crate) use self::extents::each_piece;
pub use self::ledger::Files;
