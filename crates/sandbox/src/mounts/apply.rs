//! Carrying out a mount plan, in a new mount namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_sys::setup::restrict_mount;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, fgetxattr, fremovexattr, openat, openat2, statat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree, unmount,
};
use rustix::process::{chdir, fchdir, pivot_root, umask};

use super::plan::{Content, MountPlan, Overlay};
use super::skeleton::{self, make_folder};
use super::{own, relative, scaffold};
use crate::error::{Context, Error, Result};
use crate::tree::{fd_path, open_folder};
use crate::{Owner, StoredBox, remove_tree};

pub(super) const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV.union(MountAttrFlags::MOUNT_ATTR_NOSUID);

/// Where the box's file system is put together: a tmpfs that holds skeleton, masks and the box's own folders.
pub(crate) struct Stage<'a> {
    owner: &'a Owner,
    store: OwnedFd,
    work: OwnedFd,
    top: OwnedFd,
    skeleton: OwnedFd,
    masks: OwnedFd,
    own: Vec<(&'static str, OwnedFd)>,
}

impl<'a> Stage<'a> {
    /// Does all that needs no plan, so that it can be done while the plan is being made.
    pub fn new(stored: &'a StoredBox) -> Result<Self> {
        umask(Mode::empty());
        let folder = |parent: &OwnedFd, name: &str| {
            let made = make_folder(parent, Path::new(name), Mode::RWXU).and_then(|()| open_folder(parent, name));
            made.cannot(format_args!("make the box's folder {name:?}"))
        };
        let (owner, store) = (stored.owner(), open_folder(CWD, stored.path()).cannot_at("open", stored.path())?);
        check_attributes(store.as_fd(), owner).map_err(|error| no_overlay(&error))?;
        let work = folder(&store, "work")?;
        // A layer must be mounted somewhere. Over `work` will do, since that is already open.
        let top = new_mount("tmpfs", &["mode=700"], INERT).cannot("make a tmpfs")?;
        attach(&top, &store, Path::new("work")).cannot("mount a tmpfs")?;
        folder(&top, "root")?;
        let own = own::mount_all(folder(&top, "own")?.as_fd(), stored)?;
        Ok(Self { owner, store, work, skeleton: folder(&top, "skeleton")?, masks: folder(&top, "masks")?, own, top })
    }

    /// Builds the box's file system and makes it this process's root. Returns what the user should know about it.
    pub fn enter(self, plan: &MountPlan) -> Result<Vec<String>> {
        skeleton::build(self.skeleton.as_fd(), plan, self.owner.privileged)?;
        skeleton::build_masks(self.masks.as_fd(), plan)?;
        let uppers = scaffold::raise(self.store.as_fd(), plan, self.owner)?;

        let mut notes = Vec::new();
        let mut overlays = self.mount_overlays(plan, &uppers, &mut notes)?;
        let root = overlays.remove(Path::new("/")).ok_or(Errno::NOENT).cannot("mount the box's root")?;
        attach(&root, &self.top, Path::new("root")).cannot("mount the box's root")?;
        for (at, overlay) in overlays {
            match attach(&overlay, &root, relative(at)) {
                // It lies in a mount that could not be shown.
                Err(Errno::NOENT) => {}
                attached => attached.cannot_at("mount", at)?,
            }
        }
        bind_large_files(plan, &root, &uppers[Path::new("/")], &mut notes)?;
        for (name, mount) in &self.own {
            attach(mount, &root, Path::new(name)).cannot(format_args!("mount /{name}"))?;
        }

        // Stacking the old root on the new one needs no folder to put it in.
        let pivot = fchdir(&root).and_then(|()| pivot_root(".", ".")).and_then(|()| unmount(".", UnmountFlags::DETACH));
        pivot.and_then(|()| chdir("/")).cannot("change to the box's root")?;
        Ok(notes)
    }

    fn mount_overlays<'p>(
        &self,
        plan: &'p MountPlan,
        uppers: &BTreeMap<&'p Path, OwnedFd>,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<&'p Path, OwnedFd>> {
        let holder = |path: &'p PathBuf| Some(plan.overlay_of(path.parent()?));
        let with_masks: BTreeSet<&Path> = plan.masks.iter().filter_map(holder).collect();
        let has_bones = |at: &Path| {
            let mut from_here = plan.skeleton.range(at.to_owned()..);
            from_here.nth(1).is_some_and(|(next, _)| next.starts_with(at))
        };
        let mut mounted = BTreeMap::new();
        // Innermost first: the kernel objects to an upper layer inside one that is already in use.
        for (at, overlay) in plan.overlays.iter().rev() {
            let Some(upper) = uppers.get(at.as_path()) else { continue };
            let masked = with_masks.contains(at.as_path());
            let lowers = [
                (has_bones(at) || masked || !overlay.has_host_layer).then(|| (self.skeleton.as_fd(), relative(at))),
                masked.then(|| (self.masks.as_fd(), relative(at))),
                overlay.has_host_layer.then_some((CWD, at.as_path())),
            ];
            match self.mount_overlay(at, *overlay, upper, lowers.into_iter().flatten()) {
                Ok(mount) => drop(mounted.insert(at.as_path(), mount)),
                Err(error) if at.parent().is_none() => return Err(no_overlay(&error)),
                // Overlayfs refuses some file systems, such as FAT. Binding one instead would let its sockets through.
                Err(error) => notes.push(format!("{at:?} looks empty in the box: it cannot be overlaid: {error}")),
            }
        }
        Ok(mounted)
    }

    fn mount_overlay<'l>(
        &self,
        at: &Path,
        overlay: Overlay,
        upper: &OwnedFd,
        lowers: impl Iterator<Item = (BorrowedFd<'l>, &'l Path)>,
    ) -> io::Result<OwnedFd> {
        let open = |(top, path)| openat(top, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let lowers = lowers.map(open).collect::<Result<Vec<_>, _>>()?;
        let work = self.work_folder(at)?;
        // Naming layers by descriptor needs no escaping, and keeps host paths out of the box's mount table.
        let layers = [
            format!("lowerdir={}", lowers.iter().map(fd_path).collect::<Vec<_>>().join(":")),
            format!("upperdir={}", fd_path(upper)),
            format!("workdir={}", fd_path(&work)),
        ];
        let features: &[&str] = if self.owner.privileged {
            // The index ties an upper layer to its top lower one, and the skeleton is new at every start.
            let _ = fremovexattr(upper, self.owner.overlay_xattr("origin"));
            &["redirect_dir=on", "index=on"]
        } else {
            &["userxattr", "index=off"]
        };
        // Without `volatile`, unmounting waits for all the dirty data of the file system, whoever wrote it.
        let common = ["source=cordon", "volatile", "metacopy=off", "xino=off"];
        let options = [&layers.each_ref().map(String::as_str), features, &common].concat();
        let noexec = if overlay.noexec { MountAttrFlags::MOUNT_ATTR_NOEXEC } else { MountAttrFlags::empty() };
        Ok(new_mount("overlay", &options, INERT | noexec)?)
    }

    /// The same folder at every start, since it holds the overlay's index of hard links.
    fn work_folder(&self, at: &Path) -> io::Result<OwnedFd> {
        let fnv1a = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let name = format!("{:016x}", at.as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, fnv1a));
        make_folder(&self.work, Path::new(&name), Mode::RWXU)?;
        let folder = open_folder(&self.work, name)?;
        // A volatile mount leaves a mark that stops the next one. cordon keeps its own account of unclean stops.
        remove_tree(&Path::new(&fd_path(&folder)).join("work/incompat"))?;
        if let Ok(index) = open_folder(&folder, "index") {
            // This names the upper folder's inode, which pruning and cloning change.
            let _ = fremovexattr(index, self.owner.overlay_xattr("upper"));
        }
        Ok(folder)
    }
}

/// On a file system without extended attributes overlayfs mounts, and then cannot replace or copy up folders properly.
fn check_attributes(store: BorrowedFd, owner: &Owner) -> io::Result<()> {
    match fgetxattr(store, owner.overlay_xattr("opaque"), &mut [0u8; 0]) {
        Err(Errno::NOTSUP) => Err(io::Error::other("the state directory cannot hold extended attributes")),
        _ => Ok(()),
    }
}

fn no_overlay(error: &io::Error) -> Error {
    Error::refused(
        format_args!("cannot mount an overlay: {error}"),
        "the kernel needs overlayfs, and the state directory a local file system such as ext4, XFS or Btrfs \
             (not NFS or another overlay): set CORDON_HOME to a folder on one",
    )
}

fn bind_large_files(plan: &MountPlan, root: &OwnedFd, upper: &OwnedFd, notes: &mut Vec<String>) -> Result<()> {
    let is_untouched = |path: &Path| statat(upper, relative(path), AtFlags::SYMLINK_NOFOLLOW).is_err();
    for (path, _) in plan.skeleton.iter().filter(|(path, bone)| bone.content == Content::Bound && is_untouched(path)) {
        match bind(CWD, path, INERT | MountAttrFlags::MOUNT_ATTR_RDONLY).and_then(|file| attach_file(&file, root, path))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            bound => bound.cannot_at("mount", path)?,
        }
    }
    let mut read_only = plan.read_only().filter(|path| is_untouched(path));
    if let Some(first) = read_only.next() {
        let others = match read_only.count() {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        notes.push(format!(
            "{first:?}{others} is read-only in the box: it lies beside a mount and is too large to copy"
        ));
    }
    Ok(())
}

fn attach_file(file: &OwnedFd, root: &OwnedFd, path: &Path) -> io::Result<()> {
    // The host may have put a socket or a folder there since planning, and those must never be bound.
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(attach(file, root, relative(path))?)
}

/// A new file system, not yet mounted anywhere. Each option is `flag` or `key=value`.
pub(super) fn new_mount(kind: &str, options: &[&str], attributes: MountAttrFlags) -> rustix::io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for option in options {
        match option.split_once('=') {
            Some((key, value)) => fsconfig_set_string(&context, key, value)?,
            None => fsconfig_set_flag(&context, *option)?,
        }
    }
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

/// A second mount of `path`, not yet mounted anywhere.
pub(super) fn bind(parent: BorrowedFd, path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let mount = open_tree(parent, path, flags)?;
    restrict_mount(mount.as_fd(), attributes)?;
    Ok(mount)
}

/// Mounts on `path` beneath `parent`, following no link that the box may have planted.
pub(super) fn attach(mount: &OwnedFd, parent: impl AsFd, path: &Path) -> rustix::io::Result<()> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let target = openat2(parent, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?;
    move_mount(mount, "", target, "", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH)
}
