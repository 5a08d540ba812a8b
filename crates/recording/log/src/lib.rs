//! The recording format: events, hash chain, content store and export.
//!
//! A recording is one file of [`schema`] records, and the file content that they name in a [`Store`] which recordings
//! share. Whatever is read here may have been made by an attacker: every length is bounded before it is believed.

mod catalog;
mod checkpoints;
mod claims;
mod content;
mod decode;
mod directory;
mod error;
pub mod export;
mod file_range;
mod gc;
mod hash;
mod hash_cache;
mod inventory;
mod reader;
mod recording;
pub mod schema;
mod scratch;
mod segment;
mod store;
mod sync_queue;
#[cfg(test)]
mod tests;
mod tuning;
mod version;
mod writer;

pub use catalog::{Catalog, RecordingName};
pub use content::Content;
pub use directory::Freed;
pub use error::damaged;
pub use gc::collect_garbage;
pub use hash::Hash;
pub use inventory::Inventory;
pub use reader::{NumberedEvents, Reader, Summary};
pub use recording::Recording;
pub use schema::WorkloadKind;
pub use scratch::Scratch;
pub use segment::CheckpointPosition;
pub use store::Store;
pub use tuning::Tuning;
pub use version::{FORMAT_VERSION, too_new};
pub use writer::{Sealed, Writer};
