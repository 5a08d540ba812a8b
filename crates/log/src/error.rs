use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

/// The first line of each message is the cause; a second is the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the recording is damaged: {0}\nuse another copy of it, if there is one")]
    Damaged(String),
    #[error("the recording needs format version {0}, and this cordon reads up to {current}\nupgrade cordon", current = crate::FORMAT_VERSION)]
    TooNew(u32),
    #[error("there is no recording {0:?}\n`cordon ls` lists them; `cordon run --record` makes one")]
    NoSuchRecording(String),
    #[error("recording {0} is still being made\nstop its box first")]
    InUse(String),
    #[error("{cause}\n{remedy}")]
    Refused { cause: String, remedy: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    pub(crate) fn refused(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Refused { cause: cause.into(), remedy: remedy.into() }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Names the action and the file in an I/O error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
