//! The recording format: events, hash chain, content store and export.
//!
//! A recording is one file of [`schema`] records, and the file content that they name in a [`Store`] which recordings
//! share. Whatever is read here may have been made by an enemy: every length is bounded before it is believed.

mod backlog;
mod catalog;
mod checkpoints;
mod claims;
mod error;
pub mod export;
mod gc;
mod hash;
mod inventory;
mod known;
mod reader;
mod record;
pub mod schema;
mod scratch;
mod segment;
mod store;
#[cfg(test)]
mod tests;
mod tuning;
mod workload;
mod writer;

pub use catalog::{Catalog, Recording, RecordingName};
pub use checkpoints::Place;
pub use error::{damaged, too_new};
pub use gc::Freed;
pub use hash::Hash;
pub use inventory::Inventory;
pub use reader::{Reader, Summary};
pub use scratch::Scratch;
pub use segment::FORMAT_VERSION;
pub use store::{Content, Store};
pub use tuning::Tuning;
pub use workload::WorkloadKind;
pub use writer::{Sealed, Writer};
