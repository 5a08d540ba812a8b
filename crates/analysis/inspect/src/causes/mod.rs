//! What led to something, or what it led to.
//!
//! A search follows flows from its subject, and only those that came in time to matter: going back, nothing that
//! reached a program after it last passed anything on. It stops at the edge of the box.

mod graph;
mod text;
mod trace;

pub use self::graph::{write_dot, write_json};
pub use self::text::write_text;
pub(crate) use self::trace::Link;
pub use self::trace::{Question, Subject, Trace, connections_with};
