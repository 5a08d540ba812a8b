//! A plain description of a box's files: all that this crate knows of boxes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Owner;

/// No path here has a symbolic link in it.
#[derive(Clone, Debug)]
pub struct Layers {
    /// The name of the box.
    pub name: String,
    /// The upper layers of all its overlays, as one tree that is laid out like `/`.
    pub upper: PathBuf,
    pub privilege: Privilege,
    /// Host paths that looked empty from inside, in any run.
    pub hidden: BTreeSet<PathBuf>,
    /// cordon's state directory. What a box wrote at that path is never a change, lest it forge a journal.
    pub state: PathBuf,
    /// When each run began, earliest first.
    pub runs: Vec<SystemTime>,
    /// A file, kept with the box, in which this crate notes what the box found on the host.
    pub ledger: PathBuf,
}

/// Who mounted the overlays, which decides what their upper layers can record.
#[derive(Clone, Copy, Debug)]
pub enum Privilege {
    /// Owners are recorded, renamed folders are redirects, and the host's hard links are kept together.
    Root,
    /// Everything belongs to `user`, who with `as_root` was uid 0 inside.
    Rootless { user: Owner, as_root: bool },
}

impl Layers {
    pub(crate) fn in_upper(&self, path: &Path) -> PathBuf {
        self.upper.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(crate) fn is_out_of_sight(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.hidden.contains(folder) || folder == self.state)
    }
}
