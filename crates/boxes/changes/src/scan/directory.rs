//! One directory, as the box has it and as the host has it.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cordon_base::{Context, Result};

use super::boxed::Boxed;
use crate::change_set::Rename;
use crate::dir::{Dir, MAX_DEPTH, found, in_sight};
use crate::meta::{Attrs, Time};
use crate::version::Version;
use crate::{Layers, error};

pub(super) struct Directory {
    pub path: PathBuf,
    pub upper: Option<Dir>,
    pub lower: Lower,
    pub host: Option<Dir>,
    /// Whether `host` is the pin's directory, where there is one.
    takes_pins_for_host: bool,
    /// The root of the host mount, subvolume or pin that holds the directory, and so of its overlay.
    pub mount: Rc<Path>,
    /// What the directory will be like on the host, which decides who owns what is made in it.
    pub attrs: Option<Attrs>,
    pub covered: Option<Time>,
    pub born: bool,
    pub hidden: bool,
    depth: usize,
    host_ctime: Option<Time>,
    originals: OnceCell<HashSet<(Time, u64)>>,
}

/// What shows through where a directory's upper layer has no entry.
pub(super) enum Lower {
    Host,
    Nothing,
    /// The host directory that it was renamed from.
    Moved(PathBuf, Dir),
}

impl Directory {
    pub fn root(layers: &Layers, takes_pins_for_host: bool) -> Result<Self> {
        let root = Path::new("/");
        let host = Dir::open(root).cannot_at("open", root)?;
        let meta = host.entry(".").stat().cannot_at("read", root)?;
        Ok(Self {
            path: root.into(),
            upper: found(Dir::open(&layers.upper)).cannot_at("open", &layers.upper)?,
            lower: Lower::Host,
            host: Some(host),
            takes_pins_for_host,
            mount: root.into(),
            host_ctime: meta.as_ref().map(|meta| meta.stamp.ctime),
            attrs: meta.map(|meta| meta.attrs),
            covered: None,
            born: false,
            hidden: false,
            depth: 0,
            originals: OnceCell::new(),
        })
    }

    /// Opens a child, if it is a directory on either side.
    pub fn enter(
        &self,
        layers: &Layers,
        name: &OsStr,
        boxed: Option<&Boxed>,
        host: Option<&Version>,
    ) -> Result<Option<Self>> {
        let boxed = boxed.filter(|boxed| boxed.is_dir());
        let host = host.filter(|host| host.meta.is_dir());
        let Some(latest) = boxed.map(|boxed| &boxed.version).or(host) else { return Ok(None) };
        let path = self.path.join(name);
        if self.depth >= MAX_DEPTH {
            return Err(error::too_deep(&path.components().take(8).collect::<std::path::PathBuf>()));
        }
        let lower = match boxed.and_then(|boxed| self.source_of(name, boxed)) {
            Some(from) if from == path => Lower::Host,
            Some(from) if !layers.is_out_of_sight(&from) => {
                let dir = found(Dir::open(&self.stored_at(layers, &from))).cannot_at("open", &from)?;
                dir.map_or(Lower::Nothing, |dir| Lower::Moved(from, dir))
            }
            _ => Lower::Nothing,
        };
        let open = |parent: &Option<Dir>, wanted: bool| {
            let parent = parent.as_ref().filter(|_| wanted);
            parent.map_or(Ok(None), |dir| found(dir.entry(name).open_dir())).cannot_at("open", &path)
        };
        let has_own_overlay = match layers.pins.holding(&path) {
            Some((pinned, _)) => *pinned == path,
            None => host.is_some_and(|host| host.meta.is_mount) || boxed.is_some_and(|it| it.markers.is_subvolume),
        };
        Ok(Some(Self {
            upper: open(&self.upper, boxed.is_some_and(|boxed| boxed.in_upper))?,
            lower,
            host: match self.takes_pins_for_host && layers.pins.is_at(&path) {
                true => found(Dir::open(&layers.pins.source(&path))).cannot_at("open", &path)?,
                false => open(&self.host, host.is_some())?,
            },
            takes_pins_for_host: self.takes_pins_for_host,
            mount: if has_own_overlay { (*path).into() } else { Rc::clone(&self.mount) },
            attrs: Some(latest.meta.attrs.clone()),
            covered: None,
            born: false,
            hidden: false,
            depth: self.depth + 1,
            host_ctime: host.map(|host| host.meta.stamp.ctime),
            originals: OnceCell::new(),
            path,
        }))
    }

    /// Where the entry is stored that counts as the host's version of the child `name`.
    pub fn host_path(&self, layers: &Layers, name: &OsStr) -> PathBuf {
        let path = self.path.join(name);
        if self.takes_pins_for_host { self.stored_at(layers, &path) } else { path }
    }

    /// Where this directory's overlay has its lower version of `path`.
    pub fn stored_at(&self, layers: &Layers, path: &Path) -> PathBuf {
        if layers.pins.is_at(&self.mount) { layers.pins.source(path) } else { path.to_owned() }
    }

    /// The host directory that shows through the box's child directory `name`.
    fn source_of(&self, name: &OsStr, boxed: &Boxed) -> Option<PathBuf> {
        let below = match &self.lower {
            _ if boxed.markers.opaque => return None,
            Lower::Host => Some(&*self.path),
            Lower::Nothing => None,
            Lower::Moved(from, _) => Some(&**from),
        };
        boxed.markers.renamed_from(&self.mount, below).or_else(|| Some(below?.join(name)))
    }

    /// The rename that made this directory, unless it merely came along with `parent`.
    pub fn rename(&self, parent: &Self) -> Option<Rename> {
        let Lower::Moved(from, _) = &self.lower else { return None };
        let came_along = matches!(&parent.lower, Lower::Moved(above, _) if from.parent() == Some(above))
            && from.file_name() == self.path.file_name();
        (!came_along).then(|| Rename { from: from.clone(), to: self.path.clone(), mount: self.mount.to_path_buf() })
    }

    /// The names that may differ, and whether the host has others that cannot be listed. `known` says whether the box
    /// has had to do with a path.
    pub fn names(&self, known: impl Fn(&Path) -> bool) -> Result<(BTreeSet<OsString>, bool)> {
        let moved = if let Lower::Moved(_, dir) = &self.lower { Some(dir) } else { None };
        let mut names = BTreeSet::new();
        for dir in self.upper.iter().chain(moved) {
            names.extend(found(dir.names()).cannot_at("list", &self.path)?.into_iter().flatten());
        }
        let (Some(host), Lower::Nothing | Lower::Moved(..)) = (&self.host, &self.lower) else {
            return Ok((names, false));
        };
        let Some(on_host) = in_sight(host.names()).cannot_at("list", &self.path)? else { return Ok((names, true)) };
        // A directory that the box made deletes nothing by covering one that the host made later.
        names.extend(on_host.into_iter().filter(|name| !self.born || known(&self.path.join(name))));
        Ok((names, false))
    }

    /// Whether a child with no counterpart on the host may have lost it during the run. It is a copy of a host file,
    /// the host has changed this directory, and nothing shows that the box renamed or linked another file to make it.
    pub fn lost_on_host(&self, boxed: &Boxed, since: Time) -> bool {
        let meta = &boxed.version.meta;
        boxed.markers.is_copy()
            && !boxed.is_dir()
            && self.host_ctime.is_some_and(|ctime| ctime >= since)
            && !self.originals().contains(&(meta.attrs.mtime, meta.size))
    }

    /// The time and size, which a rename or link keeps, of each host file here that the box has copied or removed.
    fn originals(&self) -> &HashSet<(Time, u64)> {
        self.originals.get_or_init(|| {
            let names = self.upper.iter().flat_map(Dir::names).flatten();
            let on_host = names.filter_map(|name| self.host.as_ref()?.entry(&name).stat().ok()?);
            on_host.map(|meta| (meta.attrs.mtime, meta.size)).collect()
        })
    }
}
