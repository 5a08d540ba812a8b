//! Errors. The first line of a message is the cause; a second line, if any, is the remedy.

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::BoxName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no box \"{0}\"\nlist the boxes with `cordon ls`")]
    NoSuchBox(BoxName),
    #[error("box \"{0}\" already exists\nchoose another name, or remove it with `cordon rm {0}`")]
    Exists(BoxName),
    #[error("box \"{0}\" is running\nstop it first with `cordon stop {0}`")]
    Running(BoxName),
    #[error("box \"{0}\" is not running\nstart it with `cordon start {0}`")]
    NotRunning(BoxName),
    #[error("box \"{0}\" is in use by another cordon command\ntry again when that has finished")]
    Busy(BoxName),
    #[error("{cause}\n{remedy}")]
    Refused { cause: String, remedy: String },
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
    /// An error in another of cordon's processes, already put into words.
    #[error("{0}")]
    Relayed(String),
}

impl Error {
    pub(crate) fn refused(cause: impl Display, remedy: impl Display) -> Self {
        Self::Refused { cause: cause.to_string(), remedy: remedy.to_string() }
    }
}

/// The causes in `error`'s chain on one line, then their remedies, a line each.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let messages: Vec<String> = chain.map(ToString::to_string).collect();
    let causes: Vec<&str> = messages.iter().filter_map(|message| message.lines().next()).collect();
    let remedies = messages.iter().flat_map(|message| message.lines().skip(1));
    remedies.fold(causes.join(": "), |text, remedy| format!("{text}\n{}", remedy.trim_start()))
}

/// Says what cordon was doing when the system refused.
pub(crate) trait Context<T>: Sized {
    fn cannot(self, action: impl Display) -> Result<T>;

    fn cannot_at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot(format_args!("{verb} {path:?}"))
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.to_string(), source: source.into() })
    }
}
