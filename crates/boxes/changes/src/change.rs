//! One difference between a box and the host.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::base::{Base, Originals};
use crate::meta::{Kind, Time};
use crate::version::{NotText, Version};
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
    /// The box moved it here from a path that the host has since deleted.
    SourceDeleted,
    Hidden,
}

/// The other half of a move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// This entry came from that path, and unless it `is_edited` has the content that it had there.
    From { path: PathBuf, is_edited: bool },
    /// This entry went to that path.
    To(PathBuf),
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
    pub moved: Option<Move>,
    /// What the box started from, where that is not what the host has.
    pub(crate) start: Option<Box<Start>>,
    pub(crate) visibility: Visibility,
    pub(crate) sharing: Sharing,
    pub(crate) upper: Upper,
    /// The host's folder holds something that was out of the box's sight, and so may not be removed.
    pub(crate) shelters: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Start {
    pub base: Base,
    /// The file that may hold its text.
    pub original: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    Listed,
    /// A folder's time, which moved with its entries: committed, but not worth a line.
    Unlisted,
    /// No change, unless it turns out that the box linked this file to another.
    Undecided,
}

/// Which other names the box's version shares its inode with.
#[derive(Clone, Debug)]
pub(crate) enum Sharing {
    Alone,
    /// None, and it must not be written over the host's inode either.
    Severed,
    /// All others with the same number, and none on the host.
    Group(LinkGroup),
    /// It is a host file under a renamed folder, and its source is that file.
    Moved,
    /// It is the host file `twin`. If `stale`, the box changed that file for all of its names.
    Host {
        twin: Box<Version>,
        stale: bool,
        /// How many of those names could not be found.
        unlisted: u32,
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
    /// A listed change with nothing special about it.
    pub(crate) fn new(path: PathBuf, host: Option<Version>, boxed: Option<Version>) -> Self {
        Self {
            path,
            host,
            boxed,
            conflict: None,
            same_content: false,
            unreadable: None,
            moved: None,
            start: None,
            visibility: Visibility::Listed,
            sharing: Sharing::Alone,
            upper: Upper::Dependent,
            shelters: false,
        }
    }

    /// The text of the file that the box started from, if it started from a file.
    pub fn base_text(&self) -> Result<Option<Vec<u8>>, NotText> {
        let on_host = || self.host.as_ref().filter(|host| host.meta.kind == Kind::File).map(Version::read_text);
        let Some(start) = &self.start else { return on_host().transpose() };
        match &start.base {
            Base::Absent | Base::Folder(_) | Base::Unseen => Ok(None),
            Base::Snapshot(base) if base.kind == Kind::File && base.size == 0 => Ok(Some(Vec::new())),
            Base::Stamped(_) | Base::Contested if self.conflict == Some(Conflict::Hidden) => Ok(None),
            // Nothing better is known.
            Base::Stamped(_) | Base::Contested => on_host().transpose(),
            Base::Snapshot(base) if base.kind != Kind::File => Ok(None),
            Base::Snapshot(base) if self.host.as_ref().is_some_and(|host| base.has_content_of(host)) => {
                on_host().transpose()
            }
            Base::Snapshot(base) => {
                let kept = start.original.as_ref().zip(base.digest.as_ref());
                kept.and_then(|(path, digest)| Originals::read(path, digest)).map(Some).ok_or(NotText::NotKept)
            }
        }
    }

    /// The text of the box's own file, if it has a file, without whatever of the host's the commit would add to that.
    pub fn own_text(&self) -> Result<Option<Vec<u8>>, NotText> {
        let own = self.boxed.as_ref().filter(|boxed| boxed.meta.kind == Kind::File);
        own.map(|own| own.as_stored().read_text()).transpose()
    }

    /// Whether the box could not see all of the host's file, and its edit will be made to that.
    pub fn is_spliced(&self) -> bool {
        self.shelters && self.boxed.as_ref().is_some_and(|boxed| boxed.text.is_some())
    }

    /// If the file is changed in place for all of its hard links: how many of those are not among the changes.
    pub fn unlisted_links(&self) -> Option<u32> {
        if let Sharing::Host { stale: true, unlisted, .. } = self.sharing { Some(unlisted) } else { None }
    }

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
    pub fn keeps_directory(&self) -> bool {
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

    pub(crate) fn range(&self, path: &Path) -> Range<usize> {
        range(&self.all, path)
    }

    pub(crate) fn index_of(&self, path: &Path) -> Option<usize> {
        index_of(&self.all, path)
    }
}

/// Which of the sorted `changes` are at or beneath `path`.
pub(crate) fn range(changes: &[Change], path: &Path) -> Range<usize> {
    let start = changes.partition_point(|change| change.path.as_path() < path);
    start..start + changes[start..].partition_point(|change| change.path.starts_with(path))
}

pub(crate) fn index_of(changes: &[Change], path: &Path) -> Option<usize> {
    changes.binary_search_by(|change| change.path.as_path().cmp(path)).ok()
}

impl Display for Conflict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Changed => "changed on the host after the box copied it",
            Self::Created => "appeared on the host after the box took its copy",
            Self::Deleted => "was deleted on the host after the box copied it",
            Self::Missing => "is a copy of a host file, which may have been deleted while the box ran",
            Self::SourceDeleted => "was moved here by the box from a path that the host has since deleted",
            Self::Hidden => "exists on the host, hidden from the box",
        })
    }
}
