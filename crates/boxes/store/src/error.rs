//! What is said of a box that is not in the state that a command needs.

use cordon_base::{Diagnostic, ErrorKind};

use crate::BoxName;

pub fn no_such_box(name: &BoxName) -> Diagnostic {
    Diagnostic::new(format_args!("there is no box \"{name}\""), "list the boxes with `cordon ls`")
        .of_kind(ErrorKind::NotFound)
}

pub fn exists(name: &BoxName) -> Diagnostic {
    let remedy = format_args!("choose another name, or remove it with `cordon rm {name}`");
    Diagnostic::new(format_args!("box \"{name}\" already exists"), remedy).of_kind(ErrorKind::Exists)
}

pub fn running(name: &BoxName) -> Diagnostic {
    let remedy = format_args!("stop it first with `cordon stop {name}`");
    Diagnostic::new(format_args!("box \"{name}\" is running"), remedy).of_kind(ErrorKind::Running)
}

pub fn not_running(name: &BoxName) -> Diagnostic {
    let remedy = format_args!("start it with `cordon start {name}`");
    Diagnostic::new(format_args!("box \"{name}\" is not running"), remedy).of_kind(ErrorKind::NotRunning)
}

pub fn busy(name: &BoxName) -> Diagnostic {
    let cause = format_args!("box \"{name}\" is in use by another cordon command");
    Diagnostic::new(cause, "try again when that has finished")
}

pub(crate) fn unmapped_owner() -> Diagnostic {
    Diagnostic::new(
        "cannot make a box: this is a user namespace in which your user or your group has no id",
        "map both, as `unshare --map-current-user` does, or run cordon outside it",
    )
}
