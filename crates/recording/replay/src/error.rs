//! The ways in which a recording turns out to be impossible.

use std::fmt::Display;

use cordon_monitor::Error;

pub fn damaged(what: impl Display) -> Error {
    cordon_log::damaged(what).into()
}

pub fn no_process() -> Error {
    damaged("an event belongs to no process")
}

pub fn stream_in_use() -> Error {
    damaged("two processes have one stream")
}

/// For a failure to resume a process. The kernel refuses only registers that no process could have had.
pub fn not_resumed(error: cordon_tracee::Error) -> Error {
    match error {
        cordon_tracee::Error::Io(..) => damaged("an event has impossible registers"),
        gone => gone.into(),
    }
}
