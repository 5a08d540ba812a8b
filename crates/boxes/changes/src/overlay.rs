//! Overlayfs's own notes in an upper layer.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::dir::{Dir, Place, found, is_plain};
use crate::meta::{ACLS, CAPABILITIES, GROUP, MARK, Xattrs};
use crate::{Layers, Privilege};

/// The one marker that is cordon's own. See [`Markers::is_subvolume`].
pub const SUBVOLUME: &str = "subvolume";

#[derive(Default)]
pub(crate) struct Markers {
    /// The directory is the root of an overlay, although the host has no mount there.
    pub is_subvolume: bool,
    /// As in [`GROUP`], which the box can write too.
    pub group: Option<u32>,
    /// The directory hides the host's directory of the same name.
    pub opaque: bool,
    /// The directory was renamed from this name, or from this path within the overlay.
    redirect: Option<Vec<u8>>,
    /// The entry began as a copy of a host entry, which this names if the kernel could.
    origin: Option<Vec<u8>>,
}

impl Markers {
    /// Takes the markers out of an upper entry's attributes, which leaves those that the box saw.
    pub fn take(xattrs: &mut Xattrs, privilege: Privilege) -> Self {
        let prefix = prefix(privilege);
        let mut markers = Self::default();
        for (name, value) in std::mem::take(xattrs) {
            match name.strip_prefix(prefix) {
                None if name == GROUP => markers.group = String::from_utf8_lossy(&value).parse().ok(),
                None => {
                    xattrs.insert(name, value);
                }
                Some(b"opaque") => markers.opaque = value == b"y",
                // A rootless overlay follows no redirect, so one found there is forged.
                Some(b"redirect") if matches!(privilege, Privilege::Root) => markers.redirect = Some(value),
                Some(name) if name == SUBVOLUME.as_bytes() => markers.is_subvolume = true,
                Some(b"origin") => markers.origin = Some(value),
                Some(other) => {
                    // The box's own attributes of this kind are stored with the prefix doubled.
                    xattrs.extend(other.strip_prefix(b"overlay.").map(|own| ([prefix, own].concat(), value)));
                }
            }
        }
        markers
    }

    pub fn is_copy(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether the host's directory of the same name shows through this one, if its parent's does.
    pub fn is_transparent(&self) -> bool {
        !self.opaque && self.redirect.is_none()
    }

    /// The file handle of the host file that this is a copy of.
    pub fn origin_handle(&self) -> Option<&[u8]> {
        // In `struct ovl_fb` the handle follows version, magic, length, flags, type and a UUID.
        self.origin.as_ref()?.get(5 + 16..).filter(|handle| !handle.is_empty())
    }

    /// The host directory that this one was renamed from, given the overlay's root and the host directory under its
    /// parent.
    pub fn renamed_from(&self, root: &Path, parent: Option<&Path>) -> Option<PathBuf> {
        let redirect = self.redirect.as_deref()?;
        let (start, rest) = redirect.strip_prefix(b"/").map_or((parent, redirect), |rest| (Some(root), rest));
        let mut names = rest.split(|&byte| byte == b'/').map(OsStr::from_bytes);
        names.try_fold(start?.to_owned(), |path, name| is_plain(name).then(|| path.join(name)))
    }
}

/// How the names of overlayfs's attributes begin.
pub(crate) fn prefix(privilege: Privilege) -> &'static [u8] {
    match privilege {
        Privilege::Root => b"trusted.overlay.",
        Privilege::Rootless { .. } => b"user.overlay.",
    }
}

/// Whose entry a box sees at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Hosts,
    /// The host's directory, of which the upper layer has a copy.
    CopiedDirectory,
    /// The box has made, changed, moved or removed the entry, or a directory above it.
    Own,
}

pub(crate) fn presence(layers: &Layers, path: &Path) -> io::Result<Presence> {
    let Some(mut dir) = found(Dir::open(&layers.upper))? else { return Ok(Presence::Hosts) };
    let mut is_copy = true;
    for name in path.iter().skip(1) {
        let entry = dir.entry(name);
        let Some(mut meta) = entry.meta()? else { return Ok(Presence::Hosts) };
        let markers = Markers::take(&mut meta.attrs.xattrs, layers.privilege);
        if !meta.is_dir() || !markers.is_transparent() {
            return Ok(Presence::Own);
        }
        (dir, is_copy) = (entry.open_dir()?, markers.is_copy());
    }
    Ok(if is_copy { Presence::CopiedDirectory } else { Presence::Own })
}

/// Whether the upper layer's entry at `path` began as a copy of some host entry.
pub(crate) fn is_copy(layers: &Layers, path: &Path) -> io::Result<bool> {
    let xattrs = found(Place::of(&layers.in_upper(path)).and_then(|place| place.entry().xattrs()))?;
    Ok(xattrs.is_some_and(|mut xattrs| Markers::take(&mut xattrs, layers.privilege).is_copy()))
}

/// Whether an attribute is one that a program sets, rather than a security module or cordon.
pub(crate) fn is_carried(name: &[u8]) -> bool {
    (name.starts_with(b"user.") && name != MARK && name != GROUP) || name == CAPABILITIES || ACLS.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renamed_from(redirect: &str) -> Option<PathBuf> {
        let mut xattrs = Xattrs::from([(b"trusted.overlay.redirect".to_vec(), redirect.into())]);
        Markers::take(&mut xattrs, Privilege::Root).renamed_from(Path::new("/mnt"), Some(Path::new("/mnt/a")))
    }

    #[test]
    fn redirects_stay_within_their_overlay() {
        assert_eq!(renamed_from("old"), Some("/mnt/a/old".into()));
        assert_eq!(renamed_from("/b/old"), Some("/mnt/b/old".into()));
        assert_eq!(renamed_from("/../etc"), None);
        assert_eq!(renamed_from("//etc"), None);
    }
}
