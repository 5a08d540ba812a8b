use std::fmt::Display;
use std::io;
use std::path::Path;

use cordon_changes::escape;

pub type Result<T> = std::result::Result<T, Error>;

/// The first line of each message is the cause; a second is the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] cordon_log::Error),
    #[error(transparent)]
    Replay(#[from] cordon_monitor::Error),
    #[error(transparent)]
    Sandbox(#[from] cordon_sandbox::Error),
    #[error(transparent)]
    Machine(#[from] cordon_machine::Error),
    #[error("{cause}\n{remedy}")]
    Refused { cause: String, remedy: String },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: String, cause: io::Error },
}

impl Error {
    pub(crate) fn refused(cause: impl Display, remedy: impl Display) -> Self {
        Self::Refused { cause: cause.to_string(), remedy: remedy.to_string() }
    }
}

/// Names the action and the file in an I/O error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: escape(path).to_string(), cause: cause.into() })
    }
}
