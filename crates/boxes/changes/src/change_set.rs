//! All that a scan of one box has found.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::change::{Change, Visibility, index_of, range};
use crate::meta::Time;
use crate::wine::{Registries, RegistryChange};

/// A host directory that a box renamed, and whose files it still reads from their old place.
pub(crate) struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The root of the overlay.
    pub mount: PathBuf,
}

/// Everything that a box changed. A directory comes just before what is in it.
pub struct Changes {
    pub(crate) all: Vec<Change>,
    pub(crate) renames: Vec<Rename>,
    pub(crate) registries: Registries,
    pub(crate) scanned_at: Time,
}

impl Changes {
    /// Returns the changes to files that are to be listed.
    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| change.visibility == Visibility::Listed)
    }

    /// Returns the changes to Wine's registries. A key comes just before what is in it.
    pub fn registry(&self) -> &[RegistryChange] {
        &self.registries.changes
    }

    pub fn count(&self) -> usize {
        self.iter().count() + self.registry().len()
    }

    /// Whether anything changed at `path` or beneath it.
    pub fn any_within(&self, path: &Path) -> bool {
        self.all[self.range(path)].iter().any(|change| change.visibility == Visibility::Listed)
            || self.registry().iter().any(|change| change.file.starts_with(path))
    }

    /// Whether the box has renamed a host directory into or out of `path`, and still reads it from its old place.
    pub fn has_rename_within(&self, path: &Path) -> bool {
        let bears_on = |other: &Path| other.starts_with(path) || path.starts_with(other);
        self.renames.iter().any(|rename| bears_on(&rename.from) || bears_on(&rename.to))
    }

    pub(crate) fn range(&self, path: &Path) -> Range<usize> {
        range(&self.all, path)
    }

    pub(crate) fn index_of(&self, path: &Path) -> Option<usize> {
        index_of(&self.all, path)
    }
}
