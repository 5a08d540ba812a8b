//! What counts as the project that the user is in.

use std::path::{Path, PathBuf};

use crate::mounts::{SHARED_DIRECTORIES, is_own_directory};
use crate::visibility::{is_of_the_system, resolve_links, top_of};

/// The repository that holds the working directory, or else that directory. There is none in a directory that is far
/// more than a project: a home or one above it, one of the system's, or a shared one such as `/tmp`.
pub fn working_project() -> Option<PathBuf> {
    let cwd = std::env::current_dir().ok()?;
    let home = std::env::home_dir().map(|home| resolve_links(&home));
    let is_too_wide = |directory: &Path| {
        home.as_ref().is_some_and(|home| home.starts_with(directory))
            || directory.parent().is_none_or(|above| above == Path::new("/home"))
            || ["/home", "/root", "/var", "/media"]
                .iter()
                .chain(SHARED_DIRECTORIES)
                .any(|it| directory == Path::new(it))
            || is_own_directory(directory)
    };
    let repository = top_of(&cwd).filter(|top| !is_too_wide(top));
    repository.or((!is_too_wide(&cwd) && !is_of_the_system(&cwd)).then_some(&cwd)).map(Path::to_owned)
}
