//! The base of one path, and whether the host still agrees with it.

use serde::{Deserialize, Serialize};

use super::snapshot::{Intent, Snapshot};
use crate::conflict::Conflict;
use crate::meta::{Attrs, Stamp};
use crate::version::Version;

/// The host's entry that the box's version derives from. It is stored: add variants only at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Base {
    Absent,
    /// A directory is known by its attributes. Each entry in it has a base of its own.
    Directory(Box<Attrs>),
    /// Anything else, where nothing is known of its content.
    Stamped(Stamp),
    /// The host changed the path during a run that kept no base for it, so there is no telling what the box saw.
    Contested,
    Snapshot(Box<Snapshot>),
    /// The box could not see the host's file, and began by appending to what looked empty or absent.
    Unseen,
}

impl Base {
    /// What the host has now, as the base of a change of this kind.
    pub fn of(host: Option<&Version>, intent: Intent) -> Self {
        match host {
            None => Self::Absent,
            Some(host) if host.meta.is_dir() => Self::Directory(Box::new(host.meta.attrs.clone())),
            Some(host) => Self::Snapshot(Box::new(Snapshot::of(host, intent))),
        }
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        if let Self::Snapshot(snapshot) = self { Some(snapshot) } else { None }
    }

    pub fn conflict_with(&self, host: Option<&Version>) -> Option<Conflict> {
        let Some(host) = host else {
            return match self {
                Self::Absent | Self::Unseen => None,
                Self::Contested => Some(Conflict::Missing),
                _ => Some(Conflict::Deleted),
            };
        };
        let is_unchanged = match self {
            Self::Absent | Self::Unseen => return Some(Conflict::Created),
            Self::Directory(attrs) => host.meta.is_dir() && attrs.mode == host.meta.attrs.mode,
            Self::Stamped(stamp) => *stamp == host.meta.stamp,
            Self::Contested => false,
            Self::Snapshot(snapshot) => {
                snapshot.attrs.same_but_for_time(&host.meta.attrs) && snapshot.has_content_of(host)
            }
        };
        (!is_unchanged).then_some(Conflict::Changed)
    }
}
