//! What the host was like when the box took its copies.
//!
//! Overlayfs keeps no base version. So the first scan after a run notes the host's side of each path that the run
//! touched, and trusts it only if it is older than the run.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::change::Conflict;
use crate::error::Result;
use crate::meta::{Attrs, Meta, Stamp, Time};
use crate::wine::Bases;
use crate::{dir, record};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Every run that began before this has been noted.
    pub noted_at: Option<Time>,
    pub notes: HashMap<OsString, Note>,
    pub bases: Bases,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    pub base: Base,
    /// The ctime that the upper entry had when it last equalled the host's. While it keeps it, it is a mere copy.
    pub idle: Option<Time>,
    /// Since when the box has not seen what the host has in this folder.
    pub covered: Option<Time>,
    /// The box made this folder where the host had none.
    pub born: bool,
}

/// The host's entry that the box's version derives from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Base {
    Absent,
    /// A folder is known by its attributes, since its ctime also moves with its entries.
    Folder(Box<Attrs>),
    Other(Stamp),
    /// The host changed the path while the box ran, so there is no telling what the box saw.
    Contested,
}

impl Base {
    pub fn of(host: Option<&Meta>) -> Self {
        match host {
            None => Self::Absent,
            Some(meta) if meta.is_dir() => Self::Folder(Box::new(meta.attrs.clone())),
            Some(meta) => Self::Other(meta.stamp),
        }
    }

    pub fn conflict_with(&self, host: Option<&Meta>) -> Option<Conflict> {
        match (self, host) {
            (Self::Absent, None) => None,
            (Self::Absent, Some(_)) => Some(Conflict::Created),
            (Self::Contested, None) => Some(Conflict::Missing),
            (_, None) => Some(Conflict::Deleted),
            (Self::Folder(attrs), Some(host)) if host.is_dir() && attrs.mode == host.attrs.mode => None,
            (Self::Other(stamp), Some(host)) if *stamp == host.stamp => None,
            _ => Some(Conflict::Changed),
        }
    }
}

impl Ledger {
    pub fn load(file: &Path) -> Result<Self> {
        Ok(record::load(file)?.unwrap_or_default())
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        record::save(file, self)
    }

    /// Renaming or linking a file moves its ctime. Where a commit did that, to the given versions with the given
    /// mtimes, it must not later pass for someone's edit.
    pub fn excuse(&mut self, disturbed: &[(Stamp, Time)]) {
        let disturbed: HashMap<_, _> = disturbed.iter().copied().collect();
        for (path, note) in &mut self.notes {
            if let Base::Other(stamp) = &mut note.base
                && let Some(&mtime) = disturbed.get(stamp)
                && let Ok(Some(host)) = dir::stat(Path::new(path))
                && (host.stamp.inode, host.attrs.mtime) == (stamp.inode, mtime)
            {
                *stamp = host.stamp;
            }
        }
    }
}
