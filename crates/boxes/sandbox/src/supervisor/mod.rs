//! The process that stands outside a running box, and the client that talks to it.

mod client;
mod freeze;
mod guest;
mod life;
mod live;
mod log;
mod outfit;
mod peer;
pub(crate) mod processes;
mod protocol;
mod requests;
mod serve;
mod tap;

pub use client::{Client, Event, OpenedTerminal};
pub use guest::{Guest, GuestCommand};
pub use log::log_paths;
pub use outfit::{BoxRoot, Held, Killer, Namespaces, Onlooker, Outfit, Parting, Siren, Watcher};
pub use protocol::{Ending, Job, Removal};
pub use tap::{TerminalFeed, TerminalNews, TerminalTap};
