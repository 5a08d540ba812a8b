//! Namespaces: making them, and explaining why the system would not.

use std::fs;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::fork_server::{self, Program};
use cordon_sys::process::Child;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::Owner;

/// The namespaces that every box has of its own.
pub(crate) const BOX: UnshareFlags = UnshareFlags::NEWNS
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWCGROUP);

/// Spawns the first process of a box's namespaces. It must call [`set_up`] before all else.
pub fn spawn_init(owner: &Owner, init: impl Program, descriptors: Vec<OwnedFd>) -> Result<Child> {
    fork_server::spawn(BOX | user_namespace(owner), init, descriptors).map_err(refusal)
}

pub(crate) fn user_namespace(owner: &Owner) -> UnshareFlags {
    if owner.privileged { UnshareFlags::empty() } else { UnshareFlags::NEWUSER }
}

/// Maps the owner's ids in the new namespaces, and cuts those loose from the host's mounts. The process joins the
/// namespace `network`, which only root can do, or else gets an empty one.
pub fn set_up(owner: &Owner, as_root: bool, network: Option<BorrowedFd>) -> Result<()> {
    map_ids(owner, as_root)?;
    isolate(network)
}

pub(crate) fn isolate(network: Option<BorrowedFd>) -> Result<()> {
    match network {
        Some(network) => {
            move_into_link_name_space(network, Some(LinkNameSpaceType::Network))
                .cannot("join the network namespace")?;
        }
        // This is the slowest to make, and made here it does not hold up the parent.
        None => cordon_sys::setup::unshare_network().map_err(refusal)?,
    }
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .map_err(|error| refusal(error.into()))
}

pub(crate) fn map_ids(owner: &Owner, as_root: bool) -> Result<()> {
    if owner.privileged {
        return Ok(());
    }
    let map = |file, outside| fs::write(file, format!("{} {outside} 1", if as_root { 0 } else { outside }));
    fs::write("/proc/self/setgroups", "deny").map_err(refusal)?;
    map("/proc/self/uid_map", owner.uid).map_err(refusal)?;
    map("/proc/self/gid_map", owner.gid).map_err(refusal)
}

pub(crate) fn refusal(error: io::Error) -> Diagnostic {
    let setting =
        |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).map(|value| value.trim().to_owned()).ok();
    Diagnostic::new(format_args!("cannot make the box's namespaces: {error}"), remedy(error.raw_os_error(), setting))
}

fn remedy(errno: Option<i32>, setting: impl Fn(&str) -> Option<String>) -> &'static str {
    let is = |name, value| setting(name).is_some_and(|found| found == value);
    if std::path::Path::new("/run/cordon/box").exists() {
        "this is already a box, and boxes do not nest: run the command directly"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces here: give cordon a profile with the rule `userns,` (see docs/boxes.md), \
         or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "user namespaces are switched off: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if errno == Some(libc::ENOSPC) {
        "a limit on namespaces is reached or zero: see `sysctl user`, and raise it with, for example, \
         `sudo sysctl user.max_user_namespaces=15000`"
    } else if matches!(errno, Some(libc::EAGAIN | libc::ENOMEM)) {
        "the system is out of processes or memory: stop some boxes"
    } else {
        "cordon needs user namespaces, or root, and cannot run in a chroot; \
         in a container, allow namespaces (with Docker: --security-opt seccomp=unconfined)"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_names_the_setting_that_is_in_the_way() {
        for (name, value) in [("apparmor_restrict_unprivileged_userns", "1"), ("unprivileged_userns_clone", "0")] {
            let setting = |asked: &str| asked.ends_with(name).then(|| value.to_owned());
            assert!(remedy(Some(libc::EPERM), setting).contains(name));
        }
    }
}
