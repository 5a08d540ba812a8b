//! Errors. The first line of a message is the cause; further lines are the remedy.

use std::fmt::Display;
use std::io;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{cause}\n{remedy}")]
    Refused { cause: String, remedy: String },
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
    /// What QEMU said when it refused or ended.
    #[error("QEMU failed: {0}")]
    Qemu(String),
    #[error("its replay {0}\nthe recording may be forged, or QEMU may have failed to log something")]
    Unfaithful(String),
    #[error(transparent)]
    Log(#[from] cordon_log::Error),
    #[error(transparent)]
    Sandbox(#[from] cordon_sandbox::Error),
}

impl Error {
    /// Whether a recording is damaged, or its replay diverged.
    pub fn is_unfaithful(&self) -> bool {
        matches!(self, Self::Unfaithful(_) | Self::Log(cordon_log::Error::Damaged(_)))
    }

    pub(crate) fn refused(cause: impl Display, remedy: impl Display) -> Self {
        Self::Refused { cause: cause.to_string(), remedy: remedy.to_string() }
    }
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

/// The last few lines of what another program said, made safe to show.
pub(crate) fn last_lines(said: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(said);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    let safe = |line: &&str| String::from_iter(line.chars().take(300).map(|it| if it.is_control() { '?' } else { it }));
    Vec::from_iter(lines[lines.len().saturating_sub(count)..].iter().map(safe)).join("\n")
}
