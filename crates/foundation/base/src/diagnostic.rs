//! The error that crosses crates and processes.

use std::error::Error;
use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{escape, status};

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// A failure: its kind for the code, and its cause and remedy for the user.
///
/// Text that a box chose must be [escaped](escape) before it goes into either.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub kind: ErrorKind,
    /// One line, which starts in lower case.
    pub cause: String,
    /// What the user can do about it, a line for each step. It is empty if cordon cannot tell.
    pub remedy: String,
}

/// What a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The command line makes no sense.
    Usage,
    /// The user's command was not found.
    CommandNotFound,
    /// The user's command cannot be executed.
    CommandNotExecutable,
    /// A recording is damaged, or its replay diverged.
    Unfaithful,
    /// Something was stored by a later release.
    TooNew,
    /// There is no box or recording of that name.
    NotFound,
    /// There is one already.
    Exists,
    /// The box is running, and must not be.
    Running,
    /// The box is stopped, and must not be.
    NotRunning,
    /// A program that cordon runs, such as QEMU, failed.
    Subprocess,
    /// Reading or writing failed, with this `errno` if there was one.
    Io(Option<i32>),
    /// Any other failure, and any kind that a later release adds.
    #[serde(other)]
    Other,
}

impl Diagnostic {
    pub fn new(cause: impl Display, remedy: impl Display) -> Self {
        Self { kind: ErrorKind::Other, cause: cause.to_string(), remedy: remedy.to_string() }
    }

    /// Takes the first line of `message` as the cause, and the others as the remedy.
    pub fn from_message(message: impl Display) -> Self {
        let message = message.to_string();
        let (cause, remedy) = message.split_once('\n').unwrap_or((&message, ""));
        Self::new(cause, remedy)
    }

    /// Joins the causes and the remedies in the chain of `error`. The first link that has a kind gives it.
    pub fn from_chain(error: &(dyn Error + 'static)) -> Self {
        if let Some(own) = error.downcast_ref::<Self>() {
            return own.clone();
        }
        if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            let inner = Self::from_chain(wrapped);
            return if inner.kind == ErrorKind::Other { inner.of_kind(ErrorKind::Io(None)) } else { inner };
        }
        let mut outer = Self::from_message(error);
        if let Some(system) = error.downcast_ref::<io::Error>() {
            outer.kind = ErrorKind::Io(system.raw_os_error());
        }
        match error.source().map(Self::from_chain) {
            Some(inner) => inner.because_of(outer.cause).with_remedy(outer.remedy),
            None => outer,
        }
    }

    #[must_use]
    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts what the failure led to before its cause, as in "cannot read x: permission denied".
    #[must_use]
    pub fn because_of(self, consequence: impl Display) -> Self {
        Self { cause: format!("{consequence}: {}", self.cause), ..self }
    }

    /// Adds a step to the remedy.
    #[must_use]
    pub fn with_remedy(self, step: impl Display) -> Self {
        Self { remedy: format!("{}\n{step}", self.remedy).trim().to_owned(), ..self }
    }

    /// Whether a system call failed with `errno`.
    pub fn is_errno(&self, errno: Errno) -> bool {
        self.kind == ErrorKind::Io(Some(errno.raw_os_error()))
    }

    pub fn is_io(&self) -> bool {
        matches!(self.kind, ErrorKind::Io(_))
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::Usage => status::USAGE,
            ErrorKind::CommandNotFound => status::NOT_FOUND,
            ErrorKind::CommandNotExecutable => status::NOT_EXECUTABLE,
            ErrorKind::Unfaithful => status::UNFAITHFUL,
            _ => status::OWN_ERROR,
        }
    }
}

impl Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.cause)?;
        self.remedy.lines().try_for_each(|step| write!(out, "\n{}", step.trim_start()))
    }
}

impl Error for Diagnostic {}

impl From<io::Error> for Diagnostic {
    fn from(error: io::Error) -> Self {
        Self::from_chain(&error)
    }
}

impl From<io::ErrorKind> for Diagnostic {
    fn from(kind: io::ErrorKind) -> Self {
        io::Error::from(kind).into()
    }
}

impl From<Errno> for Diagnostic {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<std::ffi::NulError> for Diagnostic {
    fn from(error: std::ffi::NulError) -> Self {
        io::Error::from(error).into()
    }
}

impl From<serde_json::Error> for Diagnostic {
    fn from(error: serde_json::Error) -> Self {
        io::Error::from(error).into()
    }
}

/// Says what cordon was doing when something failed. The kind and the remedy are kept.
pub trait Context<T>: Sized {
    /// The cause becomes "cannot ACTION: ...".
    fn cannot(self, action: impl Display) -> Result<T>;

    /// The cause becomes "cannot VERB PATH: ...".
    fn cannot_at(self, verb: &str, path: &Path) -> Result<T> {
        self.cannot(format_args!("{verb} {}", escape(path)))
    }
}

impl<T, E: Into<Diagnostic>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| error.into().because_of(format_args!("cannot {action}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_remedy() {
        let full = Err::<(), _>(Errno::NOSPC).cannot_at("write", Path::new("a\nb")).unwrap_err();
        assert!(full.is_errno(Errno::NOSPC) && full.cause.starts_with(r"cannot write a\nb: No space"), "{full}");

        let damaged = Diagnostic::new("it is damaged", "use a copy").of_kind(ErrorKind::Unfaithful);
        let wrapped = Err::<(), _>(io::Error::other(damaged)).cannot("replay").unwrap_err();
        assert_eq!(wrapped.to_string(), "cannot replay: it is damaged\nuse a copy");
        assert_eq!(wrapped.exit_status(), status::UNFAITHFUL);
    }

    #[test]
    fn a_chain_becomes_one_cause_and_a_list_of_remedies() {
        #[derive(Debug, thiserror::Error)]
        #[error("cannot start\nsee the doctor")]
        struct Outer(#[source] Diagnostic);
        let joined = Diagnostic::from_chain(&Outer(Diagnostic::new("no room", "free some").of_kind(ErrorKind::Usage)));
        assert_eq!(joined.to_string(), "cannot start: no room\nfree some\nsee the doctor");
        assert_eq!(joined.kind, ErrorKind::Usage);
    }

    #[test]
    fn a_kind_from_a_later_release_is_still_an_error() {
        let read: Diagnostic = serde_json::from_str(r#"{"kind": "Novel", "cause": "c", "remedy": "r"}"#).unwrap();
        assert_eq!(read, Diagnostic::new("c", "r"));
    }
}
