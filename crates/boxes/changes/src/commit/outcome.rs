//! The host as it would be after a commit.

use std::path::Path;

use cordon_base::Result;

use super::Selection;
use crate::change::{index_of, range};
use crate::tree::{HostTree, Listing, Tree};
use crate::version::Version;

pub struct CommittedTree<'a>(pub &'a Selection);

impl CommittedTree<'_> {
    /// Lays the chosen changes in `directory` over the host's `listing`.
    fn merge(&self, directory: &Path, mut listing: Listing) -> Listing {
        let within = &self.0.chosen[range(&self.0.chosen, directory)];
        for change in within.iter().filter(|change| change.path.parent() == Some(directory)) {
            let name = change.path.file_name().unwrap_or_default();
            match &change.boxed {
                Some(boxed) => listing.insert(name.into(), boxed.clone()),
                None => listing.remove(name),
            };
        }
        listing
    }
}

impl Tree for CommittedTree<'_> {
    fn entry(&self, path: &Path) -> Result<Option<Version>> {
        index_of(&self.0.chosen, path).map_or_else(|| HostTree.entry(path), |at| Ok(self.0.chosen[at].boxed.clone()))
    }

    fn list(&self, directory: &Path) -> Result<Listing> {
        Ok(self.merge(directory, HostTree.list(directory)?))
    }

    fn list_own(&self, directory: &Path) -> Result<Listing> {
        // A directory that stays is no change, though something in it may be.
        let mut directories = HostTree.list(directory)?;
        directories
            .retain(|name, entry| entry.meta.is_dir() && !range(&self.0.chosen, &directory.join(name)).is_empty());
        Ok(self.merge(directory, directories))
    }
}
