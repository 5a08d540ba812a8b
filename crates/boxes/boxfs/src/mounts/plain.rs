//! A root that is no view of the host: it has no layers, and nothing in it is hidden or can be committed.

use std::os::fd::AsFd;
use std::path::Path;

use cordon_base::{Context, Result};
use cordon_sys::tree::open_directory;
use rustix::fs::{CWD, Mode};
use rustix::process::umask;

use super::mount_api::{INERT, attach, bind, new_mount, switch_root};
use super::own::OwnMounts;

/// Makes the host's directory `tree`, or else an empty one, this process's root, with the box's own directories in it. The
/// process must be alone in a new mount namespace.
pub fn enter_plain_root(tree: Option<&Path>, store: &Path, own_mounts: &OwnMounts) -> Result<()> {
    umask(Mode::empty());
    let root = match tree {
        Some(tree) => bind(CWD, tree, INERT).cannot_at("mount", tree)?,
        None => new_mount("tmpfs", &["mode=755"], INERT).cannot("make a tmpfs")?,
    };
    // It must be mounted somewhere. Over the box's directory will do, since the mount is private.
    let store = open_directory(CWD, store).cannot_at("open", store)?;
    attach(&root, &store, Path::new(".")).cannot("mount the box's root")?;
    own_mounts.mount_in(root.as_fd())?;
    switch_root(&root)
}
