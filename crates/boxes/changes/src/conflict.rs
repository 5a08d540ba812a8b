//! Why a change cannot be committed as it is.

use std::fmt::{self, Display};

/// Why committing a change would undo something that was done on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Changed,
    Created,
    Deleted,
    /// The host has deleted it, unless the box made it by renaming another file.
    Missing,
    /// The box moved it here from a path that the host has since deleted.
    SourceDeleted,
    Hidden,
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
