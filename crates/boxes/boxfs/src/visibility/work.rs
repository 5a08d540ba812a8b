//! The paths that a command is about.

use std::path::{Path, PathBuf};

use cordon_sys::command::CommandSpec;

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
