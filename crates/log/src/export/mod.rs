//! Recordings as one self-contained file.
//!
//! Inside the [`envelope`] come the [`manifest`], each recording's log, and then each content, as its length and bytes.

mod envelope;
mod manifest;
mod pack;
mod unpack;

pub use pack::{Exported, export};
pub use unpack::Unpacked;
