//! Reading a file system that is not mounted: a box's, or the host's as a commit would leave it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use cordon_base::{Context, Result};

use crate::Layers;
use crate::dir::{Dir, in_sight};
use crate::meta::Kind;
use crate::version::Version;

/// As the kernel's limit.
const MOST_LINKS: usize = 40;

/// A directory's entries, by name.
pub type Listing = BTreeMap<OsString, Version>;

/// Paths are absolute, and but for [`Self::resolve`] have no symbolic link in them.
pub trait Tree {
    fn entry(&self, path: &Path) -> Result<Option<Version>>;

    /// What is in a directory. Anything else holds nothing.
    fn list(&self, directory: &Path) -> Result<Listing>;

    /// As [`Self::list`], but may leave out what is also in one of the directory's [`Self::bases`].
    fn list_own(&self, _directory: &Path) -> Result<Listing> {
        Ok(Listing::new())
    }

    /// The real directories that this one adds to. They may have what it lacks.
    fn bases(&self, directory: &Path) -> Vec<PathBuf> {
        vec![directory.to_owned()]
    }

    /// Follows the links in `path` within the tree. Returns where they lead and what is there, if anything.
    fn resolve(&self, path: &Path) -> Result<Option<(PathBuf, Version)>> {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return Ok(self.entry(&real)?.map(|entry| (real, entry))) };
            let mut after = components.as_path().to_owned();
            match next {
                Component::ParentDir => _ = real.pop(),
                Component::Normal(name) => match self.entry(&real.join(name))? {
                    Some(link) if link.meta.kind == Kind::Symlink && links < MOST_LINKS => {
                        (after, links) = (link.target()?.join(after), links + 1);
                    }
                    Some(entry) if entry.meta.kind != Kind::Symlink => real.push(name),
                    _ => return Ok(None),
                },
                Component::RootDir => real = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    /// The bytes of the regular file that `path` leads to, which must be at `most` so many.
    fn read(&self, path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
        let file = self.resolve(path)?.filter(|(_, entry)| entry.meta.kind == Kind::File);
        file.map(|(_, file)| file.read(most)).transpose()
    }
}

/// The host as it is.
pub struct HostTree;

impl Tree for HostTree {
    fn entry(&self, path: &Path) -> Result<Option<Version>> {
        Version::on_host(path)
    }

    fn list(&self, directory: &Path) -> Result<Listing> {
        let opened = Dir::open(directory).and_then(|dir| Ok((dir.names()?, dir)));
        let Some((names, dir)) = in_sight(opened).cannot_at("list", directory)? else { return Ok(Listing::new()) };
        let mut listing = Listing::new();
        for name in names {
            listing.extend(Version::of_host_entry(dir.entry(&name), directory.join(&name))?.map(|it| (name, it)));
        }
        Ok(listing)
    }
}

/// What a box would see if it had changed nothing: its pins and the host, without what is hidden.
pub struct LowerTree<'a>(pub &'a Layers);

impl Tree for LowerTree<'_> {
    fn entry(&self, path: &Path) -> Result<Option<Version>> {
        if self.0.may_hide(path) { Ok(None) } else { Version::on_host(&self.0.pins.source(path)) }
    }

    fn list(&self, directory: &Path) -> Result<Listing> {
        let mut listing = HostTree.list(&self.0.pins.source(directory))?;
        listing.retain(|name, _| !self.0.may_hide(&directory.join(name)));
        Ok(listing)
    }

    fn bases(&self, directory: &Path) -> Vec<PathBuf> {
        let mut bases = vec![self.0.pins.source(directory), directory.to_owned()];
        bases.dedup();
        if self.0.may_hide(directory) { Vec::new() } else { bases }
    }
}
