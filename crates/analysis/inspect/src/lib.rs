//! What a recording says, with its box gone and no program in it trusted.
//!
//! [`process`] and [`machine`] each read one kind of recording, and give the same things: a [`History`], [`Files`], a
//! packet capture, and the [`RunData`] for a [`report`]. Nothing else here knows the kind. A history is small enough to
//! keep as an index, and the [`timeline`] and the [`causes`] come from it alone.

mod address;
mod capture;
pub mod causes;
mod departures;
mod encoded;
pub mod extract;
mod file_tree;
mod files;
pub mod history;
mod hosts;
mod index;
mod investigation;
mod layout;
pub mod machine;
pub mod process;
mod refusals;
mod regenerate;
pub mod report;
mod run_data;
pub mod summary;
pub mod timeline;
mod tree_drawing;
pub mod witnesses;
mod words;

pub use capture::Captured;
pub use files::Files;
pub use history::History;
pub use investigation::{Investigation, Progress};
pub use run_data::RunData;
pub use words::count;

/// What to say of a history that [may overstate](History::may_overstate_sent) what was sent.
pub const MAY_OVERSTATE_SENT: &str = "The release that made this recording did not log what left the box, so output that its alarm withheld counts as sent.";
