//! Reading both sides of one path, in terms that can be compared.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{Folder, Lower};
use crate::change::{Sharing, Version};
use crate::dir::{Dir, found};
use crate::error::{Doing, Result};
use crate::meta::{Attrs, Kind, Meta, Owner};
use crate::overlay::{Markers, is_carried};
use crate::{Layers, Privilege};

/// At least one side is there.
pub(super) struct Sides {
    pub host: Option<Version>,
    pub boxed: Option<Boxed>,
}

/// The box's version of a path.
pub(super) struct Boxed {
    pub version: Version,
    pub markers: Markers,
    /// If not, it shows through from a renamed folder.
    pub in_upper: bool,
}

impl Sides {
    /// `None` if there is nothing to compare.
    pub fn read(layers: &Layers, parent: &Folder, name: &OsStr, path: &Path) -> Result<Option<Self>> {
        let upper = parent.upper.as_ref().map(|dir| read_upper(layers, dir, name, path)).transpose()?.flatten();
        let host = parent.host.as_ref().map(|dir| read_host(dir, name, path.into())).transpose()?.flatten();
        let mut boxed = match (upper, &parent.lower) {
            (Some(upper), _) if upper.version.meta.is_whiteout() => None,
            // A socket is dead without the process that bound it. The box's stay behind, and replace none of the host's.
            (Some(upper), _) if upper.version.meta.kind == Kind::Socket => match &host {
                Some(host) if host.meta.kind == Kind::Socket => return Ok(None),
                _ => None,
            },
            (Some(upper), _) => Some(upper),
            // A running box removed the entry just now.
            (None, Lower::Host) => return Ok(None),
            (None, Lower::Nothing) => None,
            (None, Lower::Moved(from, dir)) => read_host(dir, name, from.join(name))?
                .filter(|version| !version.meta.is_mount && !layers.is_out_of_sight(&version.source))
                .map(|version| Boxed { version, markers: Markers::default(), in_upper: false }),
        };
        if let (Some(boxed), Privilege::Rootless { user, as_root }) = (&mut boxed, layers.privilege) {
            let meta = &mut boxed.version.meta;
            match host.as_ref().filter(|host| host.meta.kind == meta.kind) {
                Some(host) => see_through_stand_in(meta, &host.meta.attrs, user, as_root),
                None => meta.attrs.owner = parent.attrs.as_ref().map_or(user, |parent| maker(parent, user, as_root)),
            }
        }
        Ok((host.is_some() || boxed.is_some()).then_some(Self { host, boxed }))
    }
}

impl Boxed {
    pub fn is_dir(&self) -> bool {
        self.version.meta.is_dir()
    }

    pub fn sharing(&self) -> Sharing {
        match &self.version.meta {
            _ if self.is_dir() => Sharing::Alone,
            _ if !self.in_upper => Sharing::Moved,
            meta if meta.links > 1 => Sharing::Group(meta.stamp.inode),
            _ => Sharing::Alone,
        }
    }
}

fn read_upper(layers: &Layers, dir: &Dir, name: &OsStr, path: &Path) -> Result<Option<Boxed>> {
    let source = layers.in_upper(path);
    Ok(dir.entry(name).meta().doing("read", &source)?.map(|mut meta| {
        let markers = Markers::take(&mut meta.attrs.xattrs, layers.privilege);
        meta.attrs.xattrs.retain(|name, _| is_carried(name));
        Boxed { version: Version { meta, source }, markers, in_upper: true }
    }))
}

fn read_host(dir: &Dir, name: &OsStr, source: PathBuf) -> Result<Option<Version>> {
    Ok(in_sight(dir.entry(name).meta()).doing("read", &source)?.flatten().map(|mut meta| {
        meta.attrs.xattrs.retain(|name, _| is_carried(name));
        Version { meta, source }
    }))
}

/// Like [`found`], but a folder that is closed to the caller, as it was to the box, also counts as empty.
pub(super) fn in_sight<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => found(result),
    }
}

/// A rootless box cannot change owners, and holds what is not its user's as a stand-in. That belongs to the user, who
/// is given on it whatever permissions they have on the host; a folder's stand-in has no extended attributes.
fn see_through_stand_in(boxed: &mut Meta, host: &Attrs, user: Owner, as_root: bool) {
    let is_dir = boxed.is_dir();
    let attrs = &mut boxed.attrs;
    attrs.owner = host.owner;
    if host.owner.uid != user.uid && (is_dir || !as_root) && (attrs.mode ^ host.mode) & !0o700 == 0 {
        attrs.mode = host.mode;
    }
    if is_dir && host.owner != user {
        for (name, value) in &host.xattrs {
            attrs.xattrs.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
}

/// Who would own a new entry of the folder `parent`, had the box's command run natively.
fn maker(parent: &Attrs, user: Owner, as_root: bool) -> Owner {
    let maker = if as_root && parent.owner.uid != user.uid { Owner { uid: 0, gid: 0 } } else { user };
    let setgid = parent.mode & 0o2000 != 0;
    Owner { gid: if setgid { parent.owner.gid } else { maker.gid }, ..maker }
}
