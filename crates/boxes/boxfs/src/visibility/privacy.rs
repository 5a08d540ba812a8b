//! Telling a user's private files from those that a command needs for its work.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cordon_base::Result;
use cordon_confine::Owner;
use cordon_sys::command::CommandSpec;

use super::lists::{Lists, SETTINGS, STORES};
use super::work::Work;
use super::{SHADOW_FILES, veil};

pub struct Privacy {
    homes: BTreeSet<PathBuf>,
    /// What a box with a way out would see of those.
    needed: BTreeSet<PathBuf>,
    stores: BTreeSet<PathBuf>,
}

impl Privacy {
    pub fn new(owner: &Owner, command: &CommandSpec) -> Result<Self> {
        let lists = Lists::new(owner, Some(command))?;
        // Tools read their settings all the time, and get them redacted.
        let settings = lists.paths(SETTINGS);
        let stores = lists.paths(STORES).into_iter().filter(|path| !settings.contains(path));
        Ok(Self {
            homes: lists.homes.iter().chain(&lists.other_homes).cloned().chain(["/home".into()]).collect(),
            needed: veil::needed(&lists, &Work::of(Some(command))),
            stores: stores.chain(SHADOW_FILES.map(PathBuf::from)).collect(),
        })
    }

    /// Whether it is in a store of credentials, or in a home and no part of the command's work or its tools.
    pub fn is_private(&self, path: &Path) -> bool {
        let is_in = |places: &BTreeSet<PathBuf>| path.ancestors().any(|above| places.contains(above));
        is_in(&self.stores) || path.ends_with(".env") || is_in(&self.homes) && !is_in(&self.needed)
    }
}
