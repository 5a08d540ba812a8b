//! The failures that callers tell apart.

use std::fmt::Display;

use cordon_base::{Diagnostic, ErrorKind};

pub fn damaged(what: impl Display) -> Diagnostic {
    Diagnostic::new(format_args!("the recording is damaged: {what}"), "use another copy of it, if there is one")
        .of_kind(ErrorKind::Unfaithful)
}

pub(crate) fn no_such_recording(name: &str) -> Diagnostic {
    let remedy = "`cordon ls` lists them; `cordon run --record` makes one";
    Diagnostic::new(format_args!("there is no recording {name:?}"), remedy).of_kind(ErrorKind::NotFound)
}
