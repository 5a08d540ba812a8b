//! The box under review, and the user who reviews it, in the terms of `cordon_changes`.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::shell_word;
use cordon_changes::{Changes, Committer, Layers, Owner, resolve};
use cordon_store::{Home, StoredBox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn layers(stored: &StoredBox) -> Result<Layers> {
    cordon_runtime::kind_of(stored.options()).check_reviewable(stored)?;
    stored.settle()?;
    Ok(stored.layers_to_review()?)
}

/// Who this process is. It must not yet have been [prepared to walk](prepare_to_walk).
pub fn committer() -> Committer {
    let me = cordon_confine::Owner::current();
    Committer { id: Owner { uid: me.uid, gid: me.gid }, privileged: me.privileged }
}

/// What to type to have root run cordon with these `arguments`, on this state directory.
pub fn sudo_command(home: &Home, arguments: &[&OsStr]) -> Result<String> {
    let cordon = super::launcher::own_path()?;
    let start = [OsStr::new("sudo"), cordon.as_os_str(), "--home".as_ref(), home.path().as_os_str()];
    Ok(start.iter().chain(arguments).map(shell_word).collect::<Vec<_>>().join(" "))
}

/// Readies this process to walk whatever a box has left, which may be deep, and closed even to its owner. The process
/// can start no box afterwards.
pub fn prepare_to_walk() {
    // Both only widen what can be reached. Without them, the walk itself says what it cannot read.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if !cordon_confine::Owner::current().privileged {
        let _ = cordon_sys::own_files::override_own_file_modes();
    }
}

pub fn print_noted(stored: &StoredBox) -> Result<()> {
    prepare_to_walk();
    let count = cordon_runtime::changes::scan(stored)?;
    Ok(writeln!(std::io::stdout(), "{count}")?)
}

/// The path in `changes` that a user means by `typed`. The host's links are followed only as far as is needed to come
/// upon a change, since a link may be the very thing that changed.
pub fn locate(typed: &Path, changes: &Changes) -> Result<PathBuf> {
    let mut literal = PathBuf::new();
    for component in std::path::absolute(typed).context("cannot find the working directory")?.components() {
        match component {
            Component::ParentDir => literal = resolve(&literal).parent().unwrap_or(Path::new("/")).to_owned(),
            name => literal.push(name),
        }
    }
    let in_real_directory =
        literal.parent().zip(literal.file_name()).map(|(directory, name)| resolve(directory).join(name));
    let readings = [Some(literal.clone()), in_real_directory, Some(resolve(&literal))];
    Ok(readings.into_iter().flatten().find(|path| changes.any_within(path)).unwrap_or(literal))
}
