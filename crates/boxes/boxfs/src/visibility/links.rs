//! Following the host's symbolic links.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As the kernel's limit.
const MOST_LINKS: usize = 40;

/// The absolute `path` with its links resolved, as far as it exists.
pub fn resolve_links(path: &Path) -> PathBuf {
    Resolver::default().follow(path).end
}

/// The way to a path.
#[derive(Clone)]
pub(super) struct Trail {
    /// Each link on the way. No other is in its path.
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
    pub exists: bool,
}

#[derive(Clone)]
enum Found {
    Nothing,
    Link(PathBuf),
    Other,
}

/// It remembers what it finds, since the lists name hundreds of paths in a few directories.
#[derive(Default)]
pub(super) struct Resolver {
    found: HashMap<OsString, Found>,
    /// The way to each directory that a path was asked for in.
    directories: HashMap<OsString, Trail>,
}

impl Resolver {
    pub fn follow(&mut self, path: &Path) -> Trail {
        let (mut trail, rest) = match path.parent().zip(path.file_name()) {
            Some((directory, name)) => (self.follow_directory(directory), Path::new(name)),
            None => (Trail { links: Vec::new(), end: PathBuf::new(), exists: true }, path),
        };
        self.walk(rest, &mut trail);
        trail
    }

    fn follow_directory(&mut self, directory: &Path) -> Trail {
        if let Some(trail) = self.directories.get(directory.as_os_str()) {
            return trail.clone();
        }
        let mut trail = Trail { links: Vec::new(), end: PathBuf::new(), exists: true };
        self.walk(directory, &mut trail);
        self.directories.insert(directory.into(), trail.clone());
        trail
    }

    fn walk(&mut self, rest: &Path, trail: &mut Trail) {
        for component in rest.components() {
            match component {
                Component::ParentDir => _ = trail.end.pop(),
                Component::CurDir => {}
                name => trail.end.push(name),
            }
            if !trail.exists || !matches!(component, Component::Normal(_)) {
                continue;
            }
            match self.look(&trail.end) {
                Found::Link(target) if trail.links.len() < MOST_LINKS => {
                    trail.links.push(trail.end.clone());
                    trail.end.pop();
                    self.walk(&target, trail);
                }
                Found::Nothing | Found::Link(_) => trail.exists = false,
                Found::Other => {}
            }
        }
    }

    fn look(&mut self, path: &Path) -> Found {
        if let Some(found) = self.found.get(path.as_os_str()) {
            return found.clone();
        }
        let found = match path.read_link() {
            Ok(target) => Found::Link(target),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => Found::Other,
            Err(_) => Found::Nothing,
        };
        self.found.insert(path.into(), found.clone());
        found
    }
}
