//! What a recording says, with its box gone and no program in it trusted.
//!
//! A survey reads the log once and follows processes, names, descriptors and sockets as the kernel did. It gives a
//! [`History`], which is small enough to keep as an index, and from which come the [`timeline`] and the [`causes`].
//! The log holds no byte that a program wrote, so [`Files`] and [`pcap`] first decide which bytes they need, and then
//! have replay make those again.

mod address;
mod case;
pub mod causes;
mod departures;
mod files;
pub mod history;
mod hosts;
mod index;
mod machine;
mod outline;
pub mod pcap;
mod regenerate;
pub mod report;
mod survey;
pub mod timeline;
mod words;

pub use case::{Case, Progress};
pub use files::{Files, Written};
pub use history::History;
pub use words::count;

/// What to say of a history that [may overstate](History::may_overstate_sent) what was sent.
pub const MAY_OVERSTATE_SENT: &str = "The release that made this recording did not log what left the box, so output that its alarm withheld counts as sent.";
