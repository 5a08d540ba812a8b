//! Recordings as one self-contained file.
//!
//! Inside the [`envelope`] come the [`manifest`], each recording's log, and then each content, as its length and bytes.
//! The [`sparse`] ones come last.
//! A [`compact`] export has its table of sends before the logs, and steps in place of each.

mod compact;
mod envelope;
mod manifest;
mod pack;
mod sparse;
#[cfg(test)]
mod tests;
mod unpack;

pub use compact::{EventSource, Item, Regenerate, SourceEvent, WantedSend};
pub use pack::{Exported, export, export_compact};
pub use unpack::{Unpacked, UnpackedRecording};
