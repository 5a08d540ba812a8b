//! Reading both sides of one path, in terms that can be compared.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_base::Result;

use super::boxed::Boxed;
use super::directory::{Directory, Lower};
use crate::base::Base;
use crate::dir::Dir;
use crate::meta::{Attrs, Kind, Owner};
use crate::overlay::Markers;
use crate::version::Version;
use crate::{Layers, Privilege};

/// The host's and the box's versions of a path. At least one of them is there.
pub(super) struct Sides {
    pub host: Option<Version>,
    pub boxed: Option<Boxed>,
}

impl Sides {
    /// Reads both versions of a child of `parent`. `None` if there is nothing to compare.
    pub fn read(layers: &Layers, parent: &Directory, name: &OsStr, path: &Path) -> Result<Option<Self>> {
        let read_upper = |dir: &Dir| Boxed::in_upper(layers, dir.entry(name), layers.in_upper(path));
        let read_host = |dir: &Dir, path: PathBuf| Version::of_host_entry(dir.entry(name), path);
        let upper = parent.upper.as_ref().map(read_upper).transpose()?.flatten();
        let host =
            parent.host.as_ref().map(|dir| read_host(dir, parent.host_path(layers, name))).transpose()?.flatten();
        let mut boxed = match (upper, &parent.lower) {
            (Some(upper), _) if upper.version.meta.is_whiteout() => None,
            // A socket is dead without the process that bound it. The box's stay behind, and replace none of the
            // host's.
            (Some(upper), _) if upper.version.meta.kind == Kind::Socket => match &host {
                Some(host) if host.meta.kind == Kind::Socket => return Ok(None),
                _ => None,
            },
            (Some(upper), _) => Some(upper),
            // A running box removed the entry just now.
            (None, Lower::Host) => return Ok(None),
            (None, Lower::Nothing) => None,
            (None, Lower::Moved(from, dir)) => read_host(dir, parent.stored_at(layers, &from.join(name)))?
                .filter(|version| !version.meta.is_mount && !layers.is_out_of_sight(&from.join(name)))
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
            if let Some(gid) = boxed.markers.group.filter(|gid| *gid == user.gid || layers.groups.contains(gid)) {
                meta.attrs.owner.gid = gid;
            }
        }
        Ok((host.is_some() || boxed.is_some()).then_some(Self { host, boxed }))
    }

    /// The box made a directory only because it could not see the host's, whose attributes are to stay.
    pub fn keep_hosts_directory(&mut self) {
        if let (Some(boxed), Some(host)) = (&mut self.boxed, &self.host)
            && boxed.is_dir()
            && host.meta.is_dir()
        {
            boxed.version.meta.attrs = Attrs { mtime: boxed.version.meta.attrs.mtime, ..host.meta.attrs.clone() };
        }
    }

    /// A directory's stand-in still stands for its `base` once the host has changed the real one's mode.
    pub fn keep_stand_in_at(&mut self, base: &Base, privilege: Privilege) {
        if let (Some(boxed), Base::Directory(base), Privilege::Rootless { user, .. }) =
            (&mut self.boxed, base, privilege)
            && boxed.is_dir()
            && base.owner.uid != user.uid
            && (boxed.version.meta.attrs.mode ^ base.mode) & !0o700 == 0
        {
            boxed.version.meta.attrs.mode = base.mode;
        }
    }
}

/// A rootless box cannot change owners, and holds what is not its user's as a stand-in. That belongs to the user, who
/// is given on it whatever permissions they have on the host; a directory's stand-in has no extended attributes.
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

/// Who would own a new entry of the directory `parent`, had the box's command run natively.
fn maker(parent: &Attrs, user: Owner, as_root: bool) -> Owner {
    let maker = if as_root && parent.owner.uid != user.uid { Owner { uid: 0, gid: 0 } } else { user };
    let setgid = parent.mode & 0o2000 != 0;
    Owner { gid: if setgid { parent.owner.gid } else { maker.gid }, ..maker }
}
