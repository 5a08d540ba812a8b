//! One difference between a box and the host.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::base::{Base, Originals};
use crate::conflict::Conflict;
use crate::content::{digest_of, is_text};
use crate::meta::{Kind, Stamp};
use crate::version::{NotText, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Added,
    Modified,
    Deleted,
}

/// The other half of a move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// This entry came from that path, and unless it `is_edited` has the content that it had there.
    From { path: PathBuf, is_edited: bool },
    /// This entry went to that path.
    To(PathBuf),
}

/// One path at which a box differs from the host. At least one of `host` and `boxed` is there.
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
    /// The host's directory holds something that was out of the box's sight, and so may not be removed.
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
    /// Only a directory's time has changed, along with its entries. That is committed, but not listed.
    Unlisted,
    /// Nothing has changed, unless it turns out that the box linked this file to another.
    Undecided,
}

/// Which other names the box's version shares its inode with.
#[derive(Clone, Debug)]
pub(crate) enum Sharing {
    Alone,
    /// It shares with no other name, and must not be written over the host's inode either.
    Severed,
    /// It shares with all others in the group, and with no name on the host.
    Group(LinkGroup),
    /// It is a host file under a renamed directory, and its source is that file.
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
    /// There is none, or it can go only with a directory above it.
    Dependent,
    /// It must stay, and so must the directories above it.
    Needed,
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
            Base::Absent | Base::Directory(_) | Base::Unseen => Ok(None),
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
                let kept = kept.and_then(|(path, digest)| Originals::read(path, digest));
                kept.filter(|bytes| is_text(bytes)).map(Some).ok_or(NotText::NotKept)
            }
        }
    }

    /// The kind and mode of what the box started from, if that was anything.
    pub fn base_mode(&self) -> Option<(Kind, u32)> {
        match self.start.as_ref().map(|start| &start.base) {
            Some(Base::Absent | Base::Unseen) => None,
            Some(Base::Directory(attrs)) => Some((Kind::Dir, attrs.mode)),
            Some(Base::Snapshot(base)) => Some((base.kind, base.attrs.mode)),
            _ => self.host.as_ref().map(|host| (host.meta.kind, host.meta.attrs.mode)),
        }
    }

    /// The host's entry, if that has the content that the box started from.
    pub fn base_on_host(&self) -> Option<&Version> {
        let is_base = |host: &&Version| match &self.start {
            Some(start) => start.base.snapshot().is_some_and(|base| base.has_content_of(host)),
            None => true,
        };
        self.host.as_ref().filter(is_base)
    }

    /// For a change in conflict, whether the box is known to have started from a file or link with this `content`, or
    /// from none.
    pub fn started_from(&self, content: Option<&[u8]>) -> bool {
        match (self.start.as_ref().map(|start| &start.base), content) {
            (Some(Base::Absent | Base::Directory(_)), None) => true,
            (Some(Base::Snapshot(base)), Some(content)) => base.digest == Some(digest_of(content)),
            _ => false,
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

    /// Whether a directory is there on both sides, so that only its own metadata differs.
    pub fn keeps_directory(&self) -> bool {
        is_dir(&self.host) && is_dir(&self.boxed)
    }

    /// The host file with several links that this changes in place.
    pub(crate) fn rewrites(&self) -> Option<Stamp> {
        if let Sharing::Host { twin, stale: true, .. } = &self.sharing { Some(twin.meta.stamp) } else { None }
    }

    pub(crate) fn replaces_mount(&self) -> bool {
        !self.keeps_directory() && self.host.as_ref().is_some_and(|host| host.meta.is_mount && host.meta.is_dir())
    }

    pub(crate) fn makes_directory(&self) -> bool {
        !is_dir(&self.host) && is_dir(&self.boxed)
    }

    pub(crate) fn removes_directory(&self) -> bool {
        is_dir(&self.host) && !is_dir(&self.boxed)
    }
}

fn is_dir(side: &Option<Version>) -> bool {
    side.as_ref().is_some_and(|version| version.meta.is_dir())
}

/// Which of the sorted `changes` are at or beneath `path`.
pub(crate) fn range(changes: &[Change], path: &Path) -> Range<usize> {
    let start = changes.partition_point(|change| change.path.as_path() < path);
    start..start + changes[start..].partition_point(|change| change.path.starts_with(path))
}

pub(crate) fn index_of(changes: &[Change], path: &Path) -> Option<usize> {
    changes.binary_search_by(|change| change.path.as_path().cmp(path)).ok()
}
