//! Going back and forth in a recording: the culprit search, and a server for gdb.
//!
//! Both stand on a [`Timeline`], which gives every instruction of a replay a name and can go to any that it has named.

pub mod culprit;
mod evidence;
pub mod gdb;
mod timeline;

use std::io;
use std::path::PathBuf;

pub use timeline::{Arrival, Position, Quarry, Timeline};

pub type Result<T> = std::result::Result<T, Error>;

/// The first line of each message is the cause; a second is the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Replay(#[from] cordon_monitor::Error),
    #[error(
        "the program did not run the same way twice on its way to event {0}\n\
         it may read or rewrite the code that it is running; `cordon verify` says whether it replays at all"
    )]
    Astray(u64),
    #[error("the search was interrupted")]
    Interrupted,
    #[error("cannot understand the debugger: {0}\nit must be gdb 9 or later, or speak as that does")]
    Gdb(String),
    #[error("cannot write {}: {cause}", path.display())]
    Core { path: PathBuf, cause: io::Error },
}
