//! Why changes cannot be reviewed, committed or taken back.

use std::path::Path;

use cordon_base::{Diagnostic, escape};

pub(crate) fn too_deep(path: &Path) -> Diagnostic {
    let cause = format!("the folders under {} are nested too deeply to review", escape(path));
    Diagnostic::new(cause, "remove them from inside the box")
}

pub(crate) fn too_many() -> Diagnostic {
    Diagnostic::new("the box has too many changes to review", "remove some from inside the box")
}

pub(crate) fn overtaken(path: &Path) -> Diagnostic {
    let cause = format!("{} changed on the host during the commit, or was opened for writing", escape(path));
    Diagnostic::from_message(cause)
}

pub(crate) fn split_rename(from: &Path, to: &Path) -> Diagnostic {
    let cause = format!("the box renamed {} to {}", escape(from), escape(to));
    Diagnostic::new(cause, "commit the whole of the second, alone or with the first")
}

pub(crate) fn shelters(path: &Path) -> Diagnostic {
    let cause = format!("the box replaced {}, but on the host that is a mount or holds something hidden", escape(path));
    Diagnostic::new(cause, "commit the other paths by name")
}

pub(crate) fn in_the_way(path: &Path) -> Diagnostic {
    let cause = format!("{} is in the way of a confined program", escape(path));
    Diagnostic::new(cause, "move it, or commit that program without --confined")
}

pub(crate) fn renamed_since(path: &Path) -> Diagnostic {
    let cause = format!("the box has since renamed {}, whose files it reads from the host", escape(path));
    Diagnostic::new(cause, "commit or remove the box first")
}

pub(crate) fn unfinished() -> Diagnostic {
    Diagnostic::new("an earlier commit of it is unfinished", "any cordon command finishes it, once the cause is gone")
}

pub(crate) fn damaged(path: &Path) -> Diagnostic {
    let cause = format!("{} is damaged, or from a newer cordon", escape(path));
    Diagnostic::new(cause, "upgrade cordon, or remove that file")
}
