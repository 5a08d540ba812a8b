//! The one error type of the recorder, replay and lockstep.

use cordon_base::{Diagnostic, ErrorKind};

pub type Result<T> = std::result::Result<T, Error>;

/// The first line of each message is the cause; a second is the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Tracee(#[from] cordon_tracee::Error),
    #[error(transparent)]
    Other(#[from] Diagnostic),
    #[error("{0}, which can be neither recorded nor run in lockstep\nrun it without --record or variants")]
    Unrecordable(&'static str),
    /// A variant cannot be made or kept going. The text is cause and remedy.
    #[error("{0}")]
    Variant(String),
    #[error(
        "this processor lacks what the recorded program was shown: {0}\n\
         replay it on a processor like the one that made it, or record with --cpu baseline"
    )]
    CpuLacks(String),
    #[error("the recording has no process {0}\ngive an id as the program saw it, inside its box")]
    NoSuchProcess(u32),
    #[error("the recording has no process at event {0}\n`cordon timeline` shows its events")]
    NoSuchEvent(u64),
    #[error("{cause}\nif you trust the recording, allow it more with {option}")]
    Limit { cause: String, option: &'static str },
    #[error(transparent)]
    Diverged(#[from] Divergence),
    #[error(transparent)]
    Output(std::io::Error),
}

/// Replay did not go as the recording says.
#[derive(Debug, thiserror::Error)]
#[error("replay diverged at event {event}, in process {pid} ({program}): {what}")]
pub struct Divergence {
    pub event: u64,
    pub pid: u32,
    pub program: String,
    pub what: String,
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        match error {
            Error::Other(diagnostic) => diagnostic,
            Error::Output(error) => error.into(),
            Error::Diverged(divergence) => Self::from_message(divergence).of_kind(ErrorKind::Unfaithful),
            other => Self::from_chain(&other),
        }
    }
}

impl Error {
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Tracee(cordon_tracee::Error::Gone))
    }
}

/// Passes over the failure that comes of a task being killed. Such a task reports its end next, so what was being done
/// to it no longer matters.
pub fn unless_gone(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.is_gone() => Ok(()),
        other => other,
    }
}
