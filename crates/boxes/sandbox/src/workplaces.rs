//! Guessing where a command will write.
//!
//! A rootless overlay can change nothing beneath a foreign directory that has no stand-in. None can be added once the box
//! runs: the overlay keeps the directories that are in use as it first found them, and Landlock's rules are fixed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_confine::Owner;
use cordon_sys::command::CommandSpec;
use rustix::fs::{Access, access};

/// So many arguments are looked at, and so many of the paths that are only mentioned.
const MOST_ARGUMENTS: usize = 32;
const MOST_MENTIONED: usize = 256;

/// The directories that `command` is likely to write in or beneath, with links resolved: home, its working directory,
/// those that it is given, and the foreign ones above what it mentions or the box has `exposed`.
pub fn find(command: Option<&CommandSpec>, exposed: &BTreeSet<PathBuf>, owner: &Owner) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(std::env::home_dir());
    paths.extend(command.map(|command| command.cwd.clone()).or_else(|| std::env::current_dir().ok()));
    let mut mentioned = exposed.clone();
    if let Some(command) = command {
        let variables = ["HOME", "TMPDIR"].into_iter().filter_map(|name| command.variable(name));
        let arguments = command.argv.iter().skip(1).take(MOST_ARGUMENTS).map(AsRef::as_ref);
        paths.extend(variables.chain(arguments).map(|path| command.cwd.join(path)));

        // A list of places to search, such as PATH, says nothing of where a program writes.
        let variables = command.env.iter().filter(|variable| !variable.as_bytes().contains(&b':'));
        let words = command.argv.iter().skip(1).chain(variables).flat_map(|text| paths_in(text));
        mentioned.extend(words.take(MOST_MENTIONED).map(|path| command.cwd.join(path)));
    }
    let mut found = BTreeSet::from_iter(paths.iter().filter_map(|path| nearest_directory(path)));
    if !owner.privileged {
        found.extend(mentioned.iter().filter_map(|path| foreign_directory_above(path, owner)));
    }
    found.into_iter().collect()
}

/// The words that may be paths in an option, a variable or a shell's script.
fn paths_in(text: &OsStr) -> impl Iterator<Item = &Path> {
    let words = text.as_bytes().split(|byte| byte.is_ascii_whitespace() || b"\"'`;&|<>()=,".contains(byte));
    words.filter(|word| word.contains(&b'/')).map(|word| Path::new(OsStr::from_bytes(word)))
}

fn nearest_directory(path: &Path) -> Option<PathBuf> {
    path.ancestors().find(|above| above.is_dir())?.canonicalize().ok()
}

/// The innermost one, if the user may write at `path`.
fn foreign_directory_above(path: &Path, owner: &Owner) -> Option<PathBuf> {
    let existing = path.ancestors().find(|above| above.exists())?;
    let directory = nearest_directory(access(existing, Access::WRITE_OK).is_ok().then_some(existing)?)?;
    let is_foreign = |above: &&Path| above.metadata().is_ok_and(|it| owner.is_foreign(it.uid(), it.gid()));
    directory.ancestors().find(is_foreign).map(Path::to_owned)
}
