//! Namespaces: making them, and explaining why the system would not.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::process::{Child, fork};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;

use crate::Owner;
use crate::channel::Channel;

const BOX: UnshareFlags = UnshareFlags::NEWNS
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWCGROUP);

/// Forks the first process of a box's namespaces. It must call [`settle_in`] before all else.
pub(crate) fn fork_init(owner: &Owner, keep: &[RawFd], body: impl FnOnce() -> u8) -> Result<Child> {
    fork(BOX | user_namespace(owner), keep, body).map_err(refusal)
}

fn user_namespace(owner: &Owner) -> UnshareFlags {
    if owner.privileged { UnshareFlags::empty() } else { UnshareFlags::NEWUSER }
}

/// Gives the owner a name in the new namespaces, and cuts them loose from the host's network and mounts.
pub(crate) fn settle_in(owner: &Owner, as_root: bool) -> Result<()> {
    map_ids(owner, as_root)?;
    // This is the slowest to make, and made here it does not hold up the parent.
    cordon_sys::setup::unshare_network().map_err(refusal)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .map_err(|error| refusal(error.into()))
}

fn map_ids(owner: &Owner, as_root: bool) -> Result<()> {
    if owner.privileged {
        return Ok(());
    }
    let map = |file, outside| fs::write(file, format!("{} {outside} 1", if as_root { 0 } else { outside }));
    let mapped = fs::write("/proc/self/setgroups", "deny").and_then(|()| map("/proc/self/uid_map", owner.uid));
    mapped.and_then(|()| map("/proc/self/gid_map", owner.gid)).map_err(refusal)
}

/// A forked process that has power over all of the owner's files, whatever modes a box gave them, and one job.
pub(crate) struct Errand {
    process: Child,
    outcome: Channel<(), Result<(), String>>,
}

impl Errand {
    pub fn start(owner: &Owner, keep: &[RawFd], job: impl FnOnce() -> Result<()>) -> Result<Self> {
        Self::start_in(user_namespace(owner), keep, || map_ids(owner, false).and_then(|()| job()))
    }

    fn start_in(namespaces: UnshareFlags, keep: &[RawFd], job: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (outcome, far) = Channel::pair().cannot("make a socket")?;
        let process = fork(namespaces, &[keep, &[far.as_raw_fd()]].concat(), || {
            let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
            Channel::<_, ()>::new(far).send(&job().map_err(|error| error.to_string())).map_or(1, |()| 0)
        });
        Ok(Self { process: process.map_err(refusal)?, outcome })
    }

    pub fn finish(self) -> Result<()> {
        let outcome = self.outcome.receive().unwrap_or_else(|| Err("one of cordon's processes was killed".into()));
        // Fails only if SIGCHLD is ignored, and then there is nothing to reap.
        let _ = self.process.wait();
        outcome.map_err(Diagnostic::from_message)
    }
}

/// Fails as starting a box would if this user cannot have namespaces.
pub fn check_namespaces() -> Result<()> {
    let owner = Owner::current();
    Errand::start_in(BOX | user_namespace(&owner), &[], || settle_in(&owner, false))?.finish()
}

fn refusal(error: io::Error) -> Diagnostic {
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
