//! The user whom a box belongs to.

use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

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
