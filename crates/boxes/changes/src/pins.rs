//! Folders that a box sees as they once were.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::os_text;
use serde::{Deserialize, Serialize};

/// A copy of a host directory, which takes its place as a lower layer and is the root of an overlay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    #[serde(with = "os_text")]
    pub copy: PathBuf,
    pub taken: SystemTime,
    /// The host's paths that were hidden then, and so are empty in the copy.
    #[serde(with = "os_text::list")]
    pub left_out: BTreeSet<PathBuf>,
}

/// A box's pins, by the host directory that each stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pins(#[serde(with = "os_text::keys")] pub BTreeMap<PathBuf, Pin>);

impl Pins {
    /// The innermost pin at or above `path`, and its directory.
    pub fn holding(&self, path: &Path) -> Option<(&PathBuf, &Pin)> {
        self.0.iter().rfind(|(directory, _)| path.starts_with(directory))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.holding(path).is_some()
    }

    pub fn is_at(&self, directory: &Path) -> bool {
        self.0.contains_key(directory)
    }

    /// Where the entry is stored that a box sees at `path` until it changes that.
    pub fn source(&self, path: &Path) -> PathBuf {
        match self.holding(path) {
            Some((directory, pin)) => pin.copy.iter().chain(path.iter().skip(directory.iter().count())).collect(),
            None => path.to_owned(),
        }
    }
}
