//! What is known of each path that a box has had to do with. The first scan after a run brings it up to date.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cordon_base::Result;
use serde::{Deserialize, Serialize};

use crate::base::Base;
use crate::meta::{Stamp, Time};
use crate::wine::Bases;
use crate::{Layers, dir, record};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// Every run that began before this has been noted.
    pub noted_at: Option<Time>,
    pub notes: HashMap<OsString, Note>,
    pub bases: Bases,
    /// Where each entry that the box has moved is now, and where the host has it.
    pub moves: BTreeMap<OsString, OsString>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    pub base: Base,
    /// The ctime that the upper entry had when it last equalled the host's. While it keeps it, it is a mere copy.
    pub idle: Option<Time>,
    /// Since when the box has not seen what the host has in this directory.
    pub covered: Option<Time>,
    /// The box made this directory where the host had none.
    pub born: bool,
}

impl Note {
    pub fn new(base: Base) -> Self {
        Self { born: matches!(base, Base::Absent), base, idle: None, covered: None }
    }
}

impl Ledger {
    pub fn path(layers: &Layers) -> PathBuf {
        layers.directory.join("ledger")
    }

    pub fn load(layers: &Layers) -> Result<Self> {
        Ok(record::load(&Self::path(layers))?.unwrap_or_default())
    }

    pub fn save(&self, layers: &Layers) -> Result<()> {
        record::save(&Self::path(layers), self)
    }

    /// Renaming or linking a file moves its ctime. Where a commit did that, to the given versions with the given
    /// mtimes, it must not later pass for someone's edit.
    pub fn excuse(&mut self, disturbed: &[(Stamp, Time)]) {
        let disturbed: HashMap<_, _> = disturbed.iter().copied().collect();
        for (path, note) in &mut self.notes {
            let stamp = match &mut note.base {
                Base::Stamped(stamp) => Some(stamp),
                Base::Snapshot(snapshot) => snapshot.stamp.as_mut(),
                _ => None,
            };
            if let Some(stamp) = stamp
                && let Some(&mtime) = disturbed.get(stamp)
                && let Ok(Some(host)) = dir::stat(Path::new(path))
                && (host.stamp.inode, host.attrs.mtime) == (stamp.inode, mtime)
            {
                *stamp = host.stamp;
            }
        }
    }
}
