//! Reading the files that are judged. One that cannot be read is never taken for routine.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::change_set::Changes;
use crate::meta::Kind;
use crate::version::Version;

/// No more than this is read of a script or a file of settings.
pub const LARGEST_TEXT: u64 = 1 << 20;

/// The box's version of a path, if it changed it and has one.
pub fn boxed_at<'a>(changes: &'a Changes, path: &Path) -> Option<&'a Version> {
    changes.all[changes.index_of(path)?].boxed.as_ref()
}

/// All of a file, if it is small and UTF-8.
pub fn small_text(version: &Version) -> Option<String> {
    let mut text = String::new();
    if version.meta.kind != Kind::File || version.meta.size >= LARGEST_TEXT {
        return None;
    }
    version.open().ok()?.take(LARGEST_TEXT).read_to_string(&mut text).ok().map(|_| text)
}

pub fn link_target(path: &Path, version: &Version) -> Option<PathBuf> {
    Some(path.parent().filter(|_| version.meta.kind == Kind::Symlink)?.join(version.target().ok()?))
}

/// An absolute path with the host's links resolved, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Ok(resolved), _) => resolved,
        (Err(_), Some((directory, name))) => resolve(directory).join(name),
        (Err(_), None) => path.to_owned(),
    }
}
