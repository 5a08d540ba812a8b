//! The process that stands outside a running box, and the client that talks to it.
//!
//! ```text
//!  cordon run ───┬── supervisor ─── Workload: processes in namespaces, or a machine
//!  cordon stop ──┘   holds the       │
//!  each a Client     box's lock      └── a CommandChannel for each command
//! ```
//!
//! The supervisor answers clients, follows their commands, and stops the box when nobody is using it. It does not know
//! what kind of thing it runs: a [`Driver`] boots a [`Workload`] for it, and boots another after an alarm.

mod client;
pub mod command;
mod console;
mod notice;
mod peer;
mod phase;
mod process;
mod protocol;
mod screen;
mod server;
#[cfg(test)]
mod server_tests;
mod service_log;
mod stdio;
mod terminal;
mod workload;

pub use client::{Client, Event, Started};
pub use console::Attachment;
pub use notice::Notices;
pub use protocol::{Ending, Job, Removal, SERVICE_FILE, Service};
pub use screen::TerminalSize;
pub use service_log::log_paths;
pub use stdio::{Stdio, Wiring, set_stdio};
pub use terminal::{OpenedTerminal, TerminalEvent, TerminalFeed, TerminalTap};
pub use workload::{Booted, Driver, Outcome, Stopped, Workload};
