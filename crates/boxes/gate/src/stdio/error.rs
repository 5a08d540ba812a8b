//! Errors of standard input. The first line of a message is the cause, and the second is the remedy.

use std::io;

/// The command was not given its input as it was.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(
        "cannot read standard input, so the command's input ended early: {0}\n\
         do not rely on what it made of it; if it needs no input, run it with </dev/null"
    )]
    Unreadable(#[from] io::Error),
    #[error(
        "another process was reading the same standard input, so the command got some of it wrongly\n\
         give the command a pipe of its own, as in `cat | cordon run ...`"
    )]
    Shared,
    #[error(
        "cannot move standard input back to where the command stopped reading: {0}\n\
         if it needs no input, run it with </dev/null"
    )]
    NotRewound(io::Error),
}
