//! A box's changes as they lie on disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cordon_changes::Run;
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

/// Everything needed to read a box's changes with no mounts.
///
/// A box has many overlays but **one upper tree**, laid out like `/`: the overlay at `/usr` has `upper/usr` as its
/// upper layer. The box's version of `/a/b` is therefore `upper/a/b` whatever the host's mount table was or is, and
/// what lies beneath it is the host's `/a/b`, unless that is [hidden](Self::hidden).
///
/// The tree is in overlayfs's format, with attributes named by [`Owner::overlay_xattr`]:
///
/// - A character device 0:0 is a deletion, and a folder whose `opaque` is `y` replaces the host's.
/// - In a [privileged](Owner::privileged) box, a folder with a `redirect` was renamed from there. An absolute redirect
///   starts at the root of the host mount that holds the folder. A copy of a host file with several links has an
///   `nlink` attribute and one more link, under `work/`, through which its other names see the change.
/// - Being in the tree is not being changed: it also holds files that were only opened, and the folders above changes.
/// - In a rootless box everything belongs to the owner. A file or folder that is [foreign](Owner::is_foreign) on the
///   host is here as a stand-in: its owner says nothing, and a folder's mode is unchanged if it is the host's or
///   [`Owner::stand_in_mode`]. So a folder may be neither writable nor readable until its mode is changed.
#[derive(Clone, Debug)]
pub struct Layers {
    pub upper: PathBuf,
    pub owner: Owner,
    /// Whether the owner's uid and gid are 0 inside the box, as with a rootless `--root`.
    pub owner_is_root_inside: bool,
    /// Host paths, with links resolved, that were hidden in any run. The box saw an empty folder or file there, or
    /// nothing, so no deletion in the upper tree is meant for what the host has at or beneath them.
    pub hidden: BTreeSet<PathBuf>,
    /// Folders in which, in some run, nothing showed but what is `shown`.
    pub veiled: BTreeSet<PathBuf>,
    pub shown: BTreeSet<PathBuf>,
    /// Oldest first.
    pub runs: Vec<Run>,
}

impl Layers {
    /// Where the box's version of the absolute `path` is, if it has one.
    pub fn upper_path(&self, path: &Path) -> PathBuf {
        self.upper.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.hidden.contains(ancestor))
    }
}

/// Who made a box. Only they can run it, because the format of its layers depends on who they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    /// Supplementary groups.
    pub groups: Vec<u32>,
    /// Root of the whole machine, who needs no user namespace.
    pub privileged: bool,
}

impl Owner {
    pub fn current() -> Self {
        let may_mount = || capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN));
        // The file is absent from a kernel without user namespaces.
        let in_first_namespace = || {
            std::fs::read_to_string("/proc/self/uid_map")
                .map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]))
        };
        Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            groups: rustix::process::getgroups().unwrap_or_default().iter().map(|group| group.as_raw()).collect(),
            privileged: geteuid().is_root() && may_mount() && in_first_namespace(),
        }
    }

    /// The full name of overlayfs's attribute `name`, such as `opaque`, in this owner's layers.
    pub fn overlay_xattr(&self, name: &str) -> String {
        format!("{}.overlay.{name}", if self.privileged { "trusted" } else { "user" })
    }

    /// Whether a host file with this owner and group is one that overlayfs cannot copy up, since the box's user
    /// namespace has no name for them.
    pub fn is_foreign(&self, uid: u32, gid: u32) -> bool {
        !self.privileged && (uid, gid) != (self.uid, self.gid)
    }

    /// The mode that gives the owner of the box, on a stand-in that they own, the access that they have to the host's
    /// file with this mode, owner and group.
    pub fn stand_in_mode(&self, mode: u32, uid: u32, gid: u32) -> u32 {
        let class = if self.privileged || uid == self.uid {
            6
        } else if gid == self.gid || self.groups.contains(&gid) {
            3
        } else {
            0
        };
        mode & 0o7077 | (mode >> class & 0o7) << 6
    }
}
