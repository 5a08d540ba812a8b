//! Why there is no protection.

use std::path::PathBuf;
use std::{fmt, io};

/// Why the library could not do what was asked. Whatever a failed section made must not be used.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// Nothing on this machine tells of resets.
    NoSource,
    /// A source exists, but cannot be mapped or holds no generation.
    Unusable(PathBuf, io::Error),
    /// The host began to update the page, and did not finish.
    Unsettled,
    /// A reset interrupted every attempt at a section. Its state is as it was before the first.
    TooManyResets,
    /// The kernel refused memory, randomness, a socket or a thread.
    System(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoSource => {
                write!(f, "nothing here tells of resets: run in a cordon machine, or on a host that offers vmclock")
            }
            Self::Unusable(path, cause) => write!(f, "cannot read the generation from {}: {cause}", path.display()),
            Self::Unsettled => write!(f, "the host left the generation half written: restore the machine again"),
            Self::TooManyResets => write!(f, "a reset interrupted every attempt: shorten the section, or allow more"),
            Self::System(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::System(cause)
    }
}
