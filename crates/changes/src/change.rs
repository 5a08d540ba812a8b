//! One difference between a box and the host.

use std::fmt::{self, Display};
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::dir::Place;
use crate::error::{Doing, Result};
use crate::meta::{Kind, Meta, Time};
use crate::wine::{Registries, RegistryChange};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Added,
    Modified,
    Deleted,
}

/// Why committing a change would undo something that was done on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Changed,
    Created,
    Deleted,
    /// Deleted, unless the box made it by renaming another file.
    Missing,
    Hidden,
}

/// One side of a change.
#[derive(Clone, Debug)]
pub struct Version {
    pub meta: Meta,
    /// Where it is stored: in an upper layer, or on the host.
    pub(crate) source: PathBuf,
}

/// At least one of `host` and `boxed` is there.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: PathBuf,
    pub host: Option<Version>,
    pub boxed: Option<Version>,
    pub conflict: Option<Conflict>,
    /// Both sides are of one kind, with the same bytes or link target.
    pub same_content: bool,
    /// Why this, a Wine registry file, cannot be reviewed value by value.
    pub unreadable: Option<Box<str>>,
    pub(crate) visibility: Visibility,
    pub(crate) sharing: Sharing,
    pub(crate) upper: Upper,
    /// The host's folder holds something that was out of the box's sight, and so may not be removed.
    pub(crate) shelters: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    Listed,
    /// A folder's times or user attributes: committed, but not worth a line.
    Unlisted,
    /// No change, unless it turns out that the box linked this file to another.
    Undecided,
}

/// Which other names the box's version shares its inode with.
#[derive(Clone, Debug)]
pub(crate) enum Sharing {
    Alone,
    /// All others with the same number, and none on the host.
    Group(LinkGroup),
    /// It is a host file under a renamed folder, and its source is that file.
    Moved,
    /// It is the host file `twin`. If `stale`, the box changed that file for all of its names.
    Host {
        twin: Box<Version>,
        stale: bool,
    },
}

/// An inode of the upper layer.
pub(crate) type LinkGroup = u64;

/// What may become of the upper layer's entry once the change is on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Upper {
    /// Removing it lets the box see the host's entry.
    Removable,
    /// There is none, or it can go only with a folder above it.
    Dependent,
    /// It must stay, and so must the folders above it.
    Pinned,
}

impl Change {
    pub fn verb(&self) -> Verb {
        match (&self.host, &self.boxed) {
            (None, _) => Verb::Added,
            (_, None) => Verb::Deleted,
            _ => Verb::Modified,
        }
    }

    /// The box's version, or the host's if the box deleted it.
    pub fn latest(&self) -> &Version {
        self.boxed.as_ref().or(self.host.as_ref()).expect("a change has a side")
    }

    /// Whether a folder is there on both sides, so that only its own metadata differs.
    pub fn keeps_folder(&self) -> bool {
        is_dir(&self.host) && is_dir(&self.boxed)
    }

    pub(crate) fn makes_folder(&self) -> bool {
        !is_dir(&self.host) && is_dir(&self.boxed)
    }

    pub(crate) fn removes_folder(&self) -> bool {
        is_dir(&self.host) && !is_dir(&self.boxed)
    }
}

fn is_dir(side: &Option<Version>) -> bool {
    side.as_ref().is_some_and(|version| version.meta.is_dir())
}

impl Version {
    /// Opens a regular file for reading.
    pub fn open(&self) -> Result<File> {
        self.place()?.entry().open_file(OFlags::RDONLY).doing("read", &self.source)
    }

    /// Where a symbolic link points.
    pub fn target(&self) -> Result<PathBuf> {
        self.place()?.entry().read_link().doing("read", &self.source)
    }

    fn place(&self) -> Result<Place> {
        Place::of(&self.source).doing("read", &self.source)
    }

    /// Whether both are files with the same bytes, or links to the same place. What cannot be read is not the same.
    pub(crate) fn same_content(&self, other: &Self) -> bool {
        match self.meta.kind {
            kind if kind != other.meta.kind => false,
            Kind::File if self.meta.size != other.meta.size => false,
            Kind::File => matches!(
                (self.open(), other.open()),
                (Ok(ours), Ok(theirs)) if crate::content::starts_with(&ours, &theirs).unwrap_or(false)
            ),
            Kind::Symlink => matches!((self.target(), other.target()), (Ok(ours), Ok(theirs)) if ours == theirs),
            Kind::Dir | Kind::Fifo | Kind::Socket | Kind::Device => self.meta.device == other.meta.device,
        }
    }
}

/// A host folder that a box renamed, and whose files it still reads from their old place.
pub(crate) struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The root of the overlay.
    pub mount: PathBuf,
}

/// Everything that a box changed. A folder comes just before what is in it.
pub struct Changes {
    pub(crate) all: Vec<Change>,
    pub(crate) renames: Vec<Rename>,
    pub(crate) registries: Registries,
    pub(crate) scanned_at: Time,
}

impl Changes {
    /// Those to files.
    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| change.visibility == Visibility::Listed)
    }

    /// Those to Wine's registries. A key comes just before what is in it.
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

    pub(crate) fn range(&self, path: &Path) -> std::ops::Range<usize> {
        let start = self.all.partition_point(|change| change.path.as_path() < path);
        start..start + self.all[start..].partition_point(|change| change.path.starts_with(path))
    }

    pub(crate) fn index_of(&self, path: &Path) -> Option<usize> {
        self.all.binary_search_by(|change| change.path.as_path().cmp(path)).ok()
    }
}

impl Display for Conflict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Changed => "changed on the host after the box copied it",
            Self::Created => "appeared on the host after the box took its copy",
            Self::Deleted => "was deleted on the host after the box copied it",
            Self::Missing => "is a copy of a host file, which may have been deleted while the box ran",
            Self::Hidden => "exists on the host, hidden from the box",
        })
    }
}
