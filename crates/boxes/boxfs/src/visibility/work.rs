//! The paths that a command is about.

use std::path::{Path, PathBuf};

use cordon_sys::command::CommandSpec;

use super::git;
use super::stores::is_of_the_system;
use crate::mounts::{SHARED_DIRECTORIES, is_own_directory};

/// The repository that holds the working directory, or else that directory. There is none in a directory that is far
/// more than a project: a home or one above it, one of the system's, or a shared one such as `/tmp`.
pub fn working_project() -> Option<PathBuf> {
    let cwd = std::env::current_dir().ok()?;
    let home = std::env::home_dir().map(|home| super::resolve_links(&home));
    let is_too_wide = |directory: &Path| {
        home.as_ref().is_some_and(|home| home.starts_with(directory))
            || directory.parent().is_none_or(|above| above == Path::new("/home"))
            || ["/home", "/root", "/var", "/media"]
                .iter()
                .chain(SHARED_DIRECTORIES)
                .any(|it| directory == Path::new(it))
            || is_own_directory(directory)
    };
    let repository = git::top_of(&cwd).filter(|top| !is_too_wide(top));
    repository.or((!is_too_wide(&cwd) && !is_of_the_system(&cwd)).then_some(&cwd)).map(Path::to_owned)
}

/// Where a command works.
pub(super) struct Work {
    pub cwd: PathBuf,
    /// The directories and files that its command line names, as they were spelt.
    pub arguments: Vec<PathBuf>,
    /// The name to look for on `PATH`.
    pub program: Option<PathBuf>,
}

impl Work {
    pub fn of(command: Option<&CommandSpec>) -> Self {
        let cwd =
            command.map(|command| command.cwd.clone()).or_else(|| std::env::current_dir().ok()).unwrap_or("/".into());
        let program =
            command.and_then(|command| command.argv.first()).map(PathBuf::from).filter(|name| name.iter().count() == 1);
        let words = command.iter().flat_map(|command| command.argv.iter().chain([&command.program]));
        let arguments = words.flat_map(|word| paths_in(word)).map(|path| cwd.join(path));
        Self { arguments: arguments.filter(|path| path.symlink_metadata().is_ok()).collect(), cwd, program }
    }
}

/// A word of a command line may be a path, or an option whose value is one.
fn paths_in(word: &std::ffi::OsStr) -> impl Iterator<Item = &Path> {
    use std::os::unix::ffi::OsStrExt;
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(std::ffi::OsStr::from_bytes);
    [word].into_iter().chain(value).filter(|path| !path.is_empty()).map(Path::new)
}
