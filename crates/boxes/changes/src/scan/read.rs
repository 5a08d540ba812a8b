//! Reading both sides of one path, in terms that can be compared.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::folder::{Folder, Lower};
use crate::base::Base;
use crate::change::Sharing;
use crate::dir::{Dir, Entry};
use crate::meta::{Attrs, Kind, Owner};
use crate::overlay::{Markers, is_carried};
use crate::version::Version;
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
        let read_upper = |dir: &Dir| Boxed::in_upper(layers, dir.entry(name), layers.in_upper(path));
        let read_host = |dir: &Dir, path: PathBuf| Version::of_host_entry(dir.entry(name), path);
        let upper = parent.upper.as_ref().map(read_upper).transpose()?.flatten();
        let host = parent.host.as_ref().map(|dir| read_host(dir, path.into())).transpose()?.flatten();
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
            (None, Lower::Moved(from, dir)) => read_host(dir, from.join(name))?
                .filter(|version| !version.meta.is_mount && !layers.is_out_of_sight(&version.source))
                .map(|version| Boxed { version, markers: Markers::default(), in_upper: false }),
        };
        if let (Some(boxed), Privilege::Rootless { user, as_root }) = (&mut boxed, layers.privilege) {
            let meta = &mut boxed.version.meta;
            match host.as_ref().filter(|host| host.meta.kind == meta.kind) {
                Some(host) => {
                    see_through_stand_in(&mut meta.attrs, host.meta.is_dir(), &host.meta.attrs, user, as_root)
                }
                None => meta.attrs.owner = parent.attrs.as_ref().map_or(user, |parent| maker(parent, user, as_root)),
            }
        }
        Ok((host.is_some() || boxed.is_some()).then_some(Self { host, boxed }))
    }

    /// The box made a folder only because it could not see the host's, whose attributes are to stay.
    pub fn keep_hosts_folder(&mut self) {
        if let (Some(boxed), Some(host)) = (&mut self.boxed, &self.host)
            && boxed.is_dir()
            && host.meta.is_dir()
        {
            boxed.version.meta.attrs = Attrs { mtime: boxed.version.meta.attrs.mtime, ..host.meta.attrs.clone() };
        }
    }

    /// A folder's stand-in still stands for its `base` once the host has changed the real one's mode.
    pub fn keep_stand_in_at(&mut self, base: &Base, privilege: Privilege) {
        if let (Some(boxed), Base::Folder(base), Privilege::Rootless { user, .. }) = (&mut self.boxed, base, privilege)
            && boxed.is_dir()
            && base.owner.uid != user.uid
            && (boxed.version.meta.attrs.mode ^ base.mode) & !0o700 == 0
        {
            boxed.version.meta.attrs.mode = base.mode;
        }
    }
}

impl Boxed {
    /// The entry of an upper layer that is at `source`.
    pub fn in_upper(layers: &Layers, entry: Entry, source: PathBuf) -> Result<Option<Self>> {
        Ok(entry.meta().cannot_at("read", &source)?.map(|mut meta| {
            let markers = Markers::take(&mut meta.attrs.xattrs, layers.privilege);
            meta.attrs.xattrs.retain(|name, _| is_carried(name));
            Self { version: Version::new(meta, source), markers, in_upper: true }
        }))
    }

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

/// A rootless box cannot change owners, and holds what is not its user's as a stand-in. That belongs to the user, who
/// is given on it whatever permissions they have on the host; a folder's stand-in has no extended attributes.
pub(super) fn see_through_stand_in(attrs: &mut Attrs, is_dir: bool, host: &Attrs, user: Owner, as_root: bool) {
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
