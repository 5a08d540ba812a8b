//! A box's files, read from its layers as overlayfs would.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::boxed::Boxed;
use super::directory::{Directory, Lower};
use crate::Layers;
use crate::dir::found;
use crate::overlay::Markers;
use crate::tree::{Listing, LowerTree, Tree};
use crate::version::Version;

/// The box may be running. What is hidden from it is absent.
pub struct BoxTree<'a> {
    layers: &'a Layers,
    /// The directory that was last read and those above it, outermost first, since the next is mostly near.
    open: RefCell<Vec<Directory>>,
}

impl<'a> BoxTree<'a> {
    pub fn new(layers: &'a Layers) -> Result<Self> {
        Ok(Self { layers, open: RefCell::new(vec![Directory::root(layers, false)?]) })
    }

    /// Calls `read` with the box's directory at `path`, if it has one.
    fn within<T: Default>(&self, path: &Path, read: impl FnOnce(&Directory) -> Result<T>) -> Result<T> {
        let mut open = self.open.borrow_mut();
        let shared = open.iter().take_while(|directory| path.starts_with(&directory.path)).count();
        open.truncate(shared.max(1));
        for name in path.iter().skip(open.len()) {
            let parent = &open[open.len() - 1];
            let Some(boxed) = self.child(parent, name)?.filter(Boxed::is_dir) else { return Ok(T::default()) };
            let host = Version::on_host(&parent.path.join(name))?;
            let entered = parent.enter(self.layers, name, Some(&boxed), host.as_ref())?;
            open.push(entered.expect("it is a directory"));
        }
        read(&open[open.len() - 1])
    }

    fn child(&self, parent: &Directory, name: &OsStr) -> Result<Option<Boxed>> {
        let path = parent.path.join(name);
        let in_upper =
            |dir| Boxed::in_upper(self.layers, crate::dir::Dir::entry(dir, name), self.layers.in_upper(&path));
        if let Some(own) = parent.upper.as_ref().map(in_upper).transpose()?.flatten() {
            return Ok(Some(own).filter(|own| !own.version.meta.is_whiteout()));
        }
        let lower = lower_path(parent).map(|lower| LowerTree(self.layers).entry(&lower.join(name))).transpose()?;
        Ok(lower.flatten().map(|version| Boxed { version, markers: Markers::default(), in_upper: false }))
    }

    /// Lays the upper layer's entries over the `lower` ones.
    fn merge(&self, directory: &Directory, mut lower: Listing) -> Result<Listing> {
        let names = directory.upper.as_ref().map(|upper| found(upper.names())).transpose();
        for name in names.cannot_at("list", &directory.path)?.flatten().unwrap_or_default() {
            match self.child(directory, &name)? {
                Some(own) => lower.insert(name, own.version),
                None => lower.remove(&name),
            };
        }
        Ok(lower)
    }

    fn list_lower(&self, directory: &Directory) -> Result<Listing> {
        lower_path(directory).map_or(Ok(Listing::new()), |lower| LowerTree(self.layers).list(lower))
    }
}

/// The host directory that shows through this one.
fn lower_path(directory: &Directory) -> Option<&Path> {
    match &directory.lower {
        Lower::Host => Some(&directory.path),
        Lower::Nothing => None,
        Lower::Moved(from, _) => Some(from),
    }
}

impl Tree for BoxTree<'_> {
    fn entry(&self, path: &Path) -> Result<Option<Version>> {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return Version::on_host(path) };
        Ok(self.within(directory, |parent| self.child(parent, name))?.map(|boxed| boxed.version))
    }

    fn list(&self, directory: &Path) -> Result<Listing> {
        self.within(directory, |directory| self.merge(directory, self.list_lower(directory)?))
    }

    fn list_own(&self, directory: &Path) -> Result<Listing> {
        self.within(directory, |directory| match directory.lower {
            Lower::Moved(..) => self.merge(directory, self.list_lower(directory)?),
            Lower::Host | Lower::Nothing => self.merge(directory, Listing::new()),
        })
    }

    fn bases(&self, directory: &Path) -> Vec<PathBuf> {
        LowerTree(self.layers).bases(directory)
    }
}
