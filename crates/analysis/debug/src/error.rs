//! Why a search or a session fails.

use std::io;
use std::path::PathBuf;

use cordon_base::Diagnostic;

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
    Unrepeatable(u64),
    #[error("the search was interrupted")]
    Interrupted,
    #[error("cannot understand the debugger: {0}\nit must be gdb 9 or later, or speak as that does")]
    Gdb(String),
    #[error("cannot write {}: {cause}", path.display())]
    Core { path: PathBuf, cause: io::Error },
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        match error {
            Error::Replay(error) => error.into(),
            other => Self::from_chain(&other),
        }
    }
}
