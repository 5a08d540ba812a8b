//! Boxes: mount plan, namespaces, confinement, quotas and lifecycle.
//!
//! ```text
//!  cordon run ──── supervisor ────┬── init (pid 1)
//!  cordon run ──┘  holds the lock └──── leader ── COMMAND      one leader for each run
//!  each a Client   outside the box    inside the box, confined
//! ```

mod channel;
mod compat;
mod confine;
mod empty;
pub mod error;
mod inside;
mod mounts;
mod processors;
mod quota;
mod screen;
mod sight;
mod store;
mod supervisor;
mod tree;
mod userns;

pub use compat::{Helper, Verdict};
pub use confine::filter::{Action, Rule, Test};
pub use confine::jail::{Jail, Jailed};
pub use confine::{Tracing, check_landlock};
pub use empty::EmptyBox;
pub use inside::{Launch, Prelude, Stdio};
pub use mounts::is_own_folder;
pub use quota::explain_quotas;
pub use screen::ScreenSize;
pub use sight::{check_pattern, is_pattern, resolve_links};
pub use store::{BoxName, BoxOptions, GuardRules, Home, Layers, LockedBox, Owner, Quotas, State, StoredBox};
pub use supervisor::{
    BoxRoot, Client, Ending, Event, Guest, GuestCommand, Held, Job, Killer, Namespaces, Onlooker, OpenedTerminal,
    Outfit, Parting, Removal, Siren, TerminalFeed, TerminalNews, TerminalTap, Watcher, log_paths,
};
pub use tree::remove_tree;
pub use userns::check_namespaces;
