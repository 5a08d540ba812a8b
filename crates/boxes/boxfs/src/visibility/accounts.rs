//! The names of a user and a group that come from a directory service, such as sssd, LDAP or systemd-homed.
//!
//! A box cannot reach those, and many programs fail for a user with no name. So it gets their entries in the usual files.

use std::path::PathBuf;

use cordon_base::OrLog;
use cordon_confine::Owner;
use nix::unistd::{Group, User};

/// `/etc/passwd` and `/etc/group` with the owner's entries, where the host's lack them.
pub(super) fn completed_files(owner: &Owner) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let user = || {
        let User { name, uid, gid, gecos, dir, shell, .. } =
            User::from_uid(owner.uid.into()).or_log("look up the user")??;
        Some(format!("{name}:x:{uid}:{gid}:{}:{}:{}", gecos.to_string_lossy(), dir.display(), shell.display()))
    };
    let group = || {
        let Group { name, gid, .. } = Group::from_gid(owner.gid.into()).or_log("look up the user's group")??;
        Some(format!("{name}:x:{gid}:"))
    };
    completed("/etc/passwd", owner.uid, user).into_iter().chain(completed("/etc/group", owner.gid, group))
}

/// Both files have the id in their third field.
fn completed(file: &str, id: u32, look_up: impl FnOnce() -> Option<String>) -> Option<(PathBuf, Vec<u8>)> {
    let (text, id) = (std::fs::read(file).or_log("read the host's accounts")?, id.to_string());
    let is_its = |line: &[u8]| line.split(|&byte| byte == b':').nth(2) == Some(id.as_bytes());
    if text.split(|&byte| byte == b'\n').any(is_its) {
        return None;
    }
    Some((file.into(), [text.trim_ascii_end(), b"\n", look_up()?.as_bytes(), b"\n"].concat()))
}
