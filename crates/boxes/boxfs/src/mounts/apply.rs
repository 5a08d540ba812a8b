//! Carrying out a mount plan, in a new mount namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, iter};

use cordon_base::{Context, Diagnostic, Result};
use cordon_confine::Owner;
use cordon_sys::cpus::Cpus;
use cordon_sys::tree::{fd_path, open_directory, remove_tree};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fgetxattr, fremovexattr, openat, statat};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, MountAttrFlags, fsmount};
use rustix::process::umask;

use super::mount_api::{INERT, Mounts, attach, bind, new_file_system, new_mount, relative, switch_root};
use super::own::OwnMounts;
use super::plan::{Content, MountPlan};
use super::skeleton::{self, SKELETON, VEILS, make_directory};
use super::{scaffold, veils};

/// Where the box's file system is put together: a tmpfs that holds skeleton, masks and the box's own directories.
pub struct Stage<'a> {
    own_mounts: &'a OwnMounts,
    owner: &'a Owner,
    store: OwnedFd,
    work: OwnedFd,
    top: OwnedFd,
    skeleton: OwnedFd,
    masks: OwnedFd,
    own: OwnedFd,
    is_throwaway: bool,
}

/// A box's file system, once it is this process's root.
pub struct Entered {
    /// What the user should know about it.
    pub notes: Vec<String>,
    /// As in the plan.
    pub writable: BTreeSet<PathBuf>,
    /// The tmpfs that holds the skeleton.
    pub stage: OwnedFd,
    /// For each overlay, the context through which it can be reconfigured.
    pub contexts: Vec<OwnedFd>,
}

const ROOTLESS: &[&str] = &["userxattr", "index=off"];

struct Mounted {
    mount: OwnedFd,
    context: OwnedFd,
}

/// How long the overlays of the box's last run may take to write their file system out, and so let go of its layers.
const TEARDOWN: Duration = Duration::from_secs(120);

impl<'a> Stage<'a> {
    /// Prepares to mount the layers in the directory `store`. This process must be alone in a new mount namespace.
    ///
    /// What a box that `is_throwaway` writes is never synced, whatever it asks for.
    pub fn new(store: &Path, own_mounts: &'a OwnMounts, is_throwaway: bool) -> Result<Self> {
        umask(Mode::empty());
        let directory = |parent: &OwnedFd, name: &str| {
            let made = make_directory(parent, Path::new(name), Mode::RWXU).and_then(|()| open_directory(parent, name));
            made.cannot(format_args!("make the box's folder {name:?}"))
        };
        let owner = &own_mounts.owner;
        let store = open_directory(CWD, store).cannot_at("open", store)?;
        check_attributes(store.as_fd(), owner).map_err(|error| no_overlay(&error))?;
        let work = directory(&store, "work")?;
        // A layer must be mounted somewhere. Over `work` will do, since that is already open.
        let top = new_mount("tmpfs", &["mode=700"], INERT).cannot("make a tmpfs")?;
        attach(&top, &store, Path::new("work")).cannot("mount a tmpfs")?;
        directory(&top, "root")?;
        let (skeleton, masks, own) = (directory(&top, SKELETON)?, directory(&top, "masks")?, directory(&top, "own")?);
        Ok(Self { own_mounts, owner, store, work, skeleton, masks, own, top, is_throwaway })
    }

    /// Builds the box's file system and makes it this process's root.
    ///
    /// This is most of the time that a box takes to start, so two threads share it, and one of them awaits the plan.
    /// It fails with `EBUSY` if another mount still uses the layers.
    pub fn enter(self, cpus: Cpus, await_plan: impl Fn() -> Option<MountPlan> + Sync) -> Result<Entered> {
        let plan = OnceLock::new();
        let plan = || {
            let received = plan.get_or_init(&await_plan).as_ref();
            received.ok_or(io::ErrorKind::UnexpectedEof).cannot("hear the supervisor")
        };
        let (made_uppers, imitated) = (OnceLock::new(), OnceLock::new());
        let uppers =
            || made_uppers.get_or_init(|| scaffold::make(self.store.as_fd(), plan()?, self.owner)).as_ref().ok();
        let imitate = || {
            skeleton::build(self.skeleton.as_fd(), &plan()?.skeleton, self.owner.privileged)?;
            skeleton::build_masks(self.masks.as_fd(), plan()?)
        };
        let is_imitated = || imitated.get_or_init(imitate).is_ok();
        let next = AtomicUsize::new(0);
        let share = || Some(self.mount_inner(plan().ok()?, uppers()?, &next, &is_imitated));
        let ((own, some), others) = cpus.side_by_side(
            || (self.own_mounts.mount_in(self.own.as_fd()), share()),
            || is_imitated().then(share).flatten(),
        );
        let (own, plan) = (own?, plan()?);
        imitated.into_inner().transpose()?;
        let uppers = made_uppers.into_inner().transpose()?.unwrap_or_default();

        // Innermost first: the kernel objects to an upper layer inside one that is already in use.
        let veils = self.mount_veils(plan, &uppers)?;
        let outer = wanted(plan, &uppers).rev().filter(|at| is_outer(plan, at));
        let outer = outer.map(|at| (at, self.mount_overlay(plan, at, &uppers[at])));
        let (mut overlays, mut contexts, mut notes) = (Mounts::new(), Vec::new(), Vec::new());
        for (at, outcome) in some.into_iter().chain(others).flatten().chain(outer) {
            match outcome {
                Ok(Mounted { mount, context }) => {
                    overlays.insert(at, mount);
                    contexts.push(context);
                }
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EBUSY | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOSPC | libc::EDQUOT)
                    ) =>
                {
                    return Err(error).cannot_at("mount", at);
                }
                Err(error) if at.parent().is_none() => return Err(no_overlay(&error)),
                // Overlayfs refuses some file systems, such as FAT. Binding one instead would let its sockets through.
                Err(error) => notes.push(format!("{at:?} looks empty in the box: it cannot be overlaid: {error}")),
            }
        }
        let root = overlays.remove(Path::new("/")).ok_or(Errno::NOENT).cannot("mount the box's root")?;
        attach(&root, &self.top, Path::new("root")).cannot("mount the box's root")?;
        for (name, mount) in &own {
            attach(mount, &root, Path::new(name)).cannot(format_args!("mount /{name}"))?;
        }
        skeleton::fill_run(root.as_fd(), plan, self.owner.privileged)?;
        for (at, overlay) in overlays {
            match attach(&overlay, &root, relative(at)) {
                // It lies in a mount that could not be shown.
                Err(Errno::NOENT) => {}
                attached => attached.cannot_at("mount", at)?,
            }
        }
        bind_large_files(plan, &root, &uppers[Path::new("/")], &mut notes)?;
        let (veils, more): (Mounts, Vec<_>) = veils.into_iter().map(|(at, it)| ((at, it.mount), it.context)).unzip();
        contexts.extend(more);
        veils::draw(&root, &plan.veils, &veils, self.owner.privileged)?;
        switch_root(&root)?;
        Ok(Entered { notes, writable: plan.writable.clone(), stage: self.top, contexts })
    }

    /// Mounts one thread's share of the overlays that have no other beneath them. Those that need no skeleton go first.
    fn mount_inner<'p>(
        &self,
        plan: &MountPlan,
        uppers: &Mounts<'p>,
        next: &AtomicUsize,
        is_imitated: &impl Fn() -> bool,
    ) -> Vec<(&'p Path, io::Result<Mounted>)> {
        let inner = wanted(plan, uppers).filter(|at| !is_outer(plan, at));
        let mut inner = Vec::from_iter(inner.map(|at| (needs_skeleton(plan, at), at)));
        inner.sort();
        let mine = iter::from_fn(|| inner.get(next.fetch_add(1, Relaxed)));
        let ready = mine.filter(|(needs_skeleton, _)| !needs_skeleton || is_imitated());
        ready.map(|&(_, at)| (at, self.mount_overlay(plan, at, &uppers[at]))).collect()
    }

    /// Leaves out those whose directories the box has deleted or replaced.
    fn mount_veils<'p>(&self, plan: &'p MountPlan, uppers: &Mounts) -> Result<Vec<(&'p Path, Mounted)>> {
        if plan.veils.directories.is_empty() {
            return Ok(Vec::new());
        }
        let top =
            make_directory(&self.top, Path::new(VEILS), Mode::RWXU).and_then(|()| open_directory(&self.top, VEILS));
        let top = top.cannot("make the veils' folder")?;
        skeleton::build(top.as_fd(), &plan.veils.skeleton, self.owner.privileged)?;
        let features: &[&str] = if self.owner.privileged { &["redirect_dir=follow", "index=off"] } else { ROOTLESS };
        let mount = |at: &Path, upper| {
            let work = self.work_directory(&Path::new(VEILS).join(relative(at)))?;
            self.mount(
                &[open_directory(&top, relative(at))?],
                upper,
                &work,
                features,
                plan.overlays[plan.overlay_of(at)].noexec,
            )
        };
        let wanted =
            plan.veils.directories.iter().rev().filter_map(|at| Some((at.as_path(), uppers.get(at.as_path())?)));
        wanted.map(|(at, upper)| Ok((at, mount(at, upper).cannot_at("veil", at)?))).collect()
    }

    fn mount_overlay(&self, plan: &MountPlan, at: &Path, upper: &OwnedFd) -> io::Result<Mounted> {
        let (overlay, host) = (plan.overlays[at], plan.pins.source(at));
        let lowers = [
            needs_skeleton(plan, at).then(|| (self.skeleton.as_fd(), relative(at))),
            is_masked(plan, at).then(|| (self.masks.as_fd(), relative(at))),
            overlay.has_host_layer.then_some((CWD, &*host)),
        ];
        let open = |(top, path)| openat(top, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let lowers = lowers.into_iter().flatten().map(open).collect::<Result<Vec<_>, _>>()?;
        let work = self.work_directory(at)?;
        if !self.owner.privileged {
            return self.mount(&lowers, upper, &work, ROOTLESS, overlay.noexec);
        }
        // The index ties an upper layer to its top lower one, and the skeleton is new at every start.
        remove_attribute(upper, &self.owner.overlay_xattr("origin"))?;
        // A veil over the whole overlay shares its upper layer, and the index would make that an error. A pin has no
        // hard links to keep together.
        let index = if plan.veils.directories.contains(at) || plan.pins.is_at(at) { "index=off" } else { "index=on" };
        let mounted = self.mount(&lowers, upper, &work, &["redirect_dir=on", index], overlay.noexec)?;
        scaffold::mark_as_copy(upper, self.owner);
        Ok(mounted)
    }

    fn mount(
        &self,
        lowers: &[OwnedFd],
        upper: &OwnedFd,
        work: &OwnedFd,
        features: &[&str],
        noexec: bool,
    ) -> io::Result<Mounted> {
        // Naming layers by descriptor needs no escaping, and keeps host paths out of the box's mount table.
        let layers = [
            format!("lowerdir={}", lowers.iter().map(fd_path).collect::<Vec<_>>().join(":")),
            format!("upperdir={}", fd_path(upper)),
            format!("workdir={}", fd_path(work)),
        ];
        // Without `xino` a directory gets a new inode number whenever the box follows the host, and `find` gives up on it.
        let common = ["source=cordon", "metacopy=off", "xino=on"];
        let mut options = [&layers.each_ref().map(String::as_str), features, &common].concat();
        options.extend(self.is_throwaway.then_some("volatile"));
        let noexec = if noexec { MountAttrFlags::MOUNT_ATTR_NOEXEC } else { MountAttrFlags::empty() };
        let (deadline, mut pause) = (Instant::now() + TEARDOWN, Duration::from_millis(1));
        let context = loop {
            match new_file_system("overlay", &options) {
                Err(Errno::BUSY) if Instant::now() < deadline => std::thread::sleep(pause),
                made => break made?,
            }
            pause = (pause * 2).min(Duration::from_millis(250));
        };
        Ok(Mounted { mount: fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, INERT | noexec)?, context })
    }

    /// The same directory at every start, since it holds the overlay's index of hard links.
    fn work_directory(&self, at: &Path) -> io::Result<OwnedFd> {
        let fnv1a = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let name = format!("{:016x}", at.as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, fnv1a));
        make_directory(&self.work, Path::new(&name), Mode::RWXU)?;
        let directory = open_directory(&self.work, name)?;
        // A volatile mount leaves a mark that stops the next one. cordon keeps its own account of unclean stops.
        remove_tree(&Path::new(&fd_path(&directory)).join("work/incompat"))?;
        if let Ok(index) = open_directory(&directory, "index") {
            // This names the upper directory's inode, which pruning and cloning change.
            remove_attribute(&index, &self.owner.overlay_xattr("upper"))?;
        }
        Ok(directory)
    }
}

fn remove_attribute(file: &OwnedFd, name: &str) -> io::Result<()> {
    match fremovexattr(file, name) {
        Err(Errno::NODATA) => Ok(()),
        removed => Ok(removed?),
    }
}

/// The overlays that the box has not deleted or replaced.
fn wanted<'p>(plan: &MountPlan, uppers: &Mounts<'p>) -> impl DoubleEndedIterator<Item = &'p Path> {
    uppers.keys().copied().filter(|at| plan.overlays.contains_key(*at))
}

/// Whether another overlay's upper layer lies within this one's.
fn is_outer(plan: &MountPlan, at: &Path) -> bool {
    has_any_beneath(&plan.overlays, at) || plan.veils.directories.iter().any(|veil| veil.starts_with(at))
}

fn needs_skeleton(plan: &MountPlan, at: &Path) -> bool {
    has_any_beneath(&plan.skeleton, at) || !plan.overlays[at].has_host_layer || is_masked(plan, at)
}

fn is_masked(plan: &MountPlan, at: &Path) -> bool {
    let beneath = plan.masks.range::<Path, _>((Bound::Excluded(at), Bound::Unbounded));
    let mut other = None;
    // Those in another overlay come in a long row.
    for mask in beneath {
        if other.is_some_and(|other| mask.starts_with(other) && mask != other) {
            continue;
        }
        let Some(directory) = mask.parent().filter(|directory| directory.starts_with(at)) else { break };
        match plan.overlay_of(directory) {
            overlay if overlay == at => return true,
            overlay => other = Some(overlay),
        }
    }
    false
}

fn has_any_beneath<T>(paths: &BTreeMap<PathBuf, T>, directory: &Path) -> bool {
    let mut later = paths.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
    later.next().is_some_and(|(next, _)| next.starts_with(directory))
}

/// On a file system without extended attributes overlayfs mounts, and then cannot replace or copy up directories properly.
fn check_attributes(store: BorrowedFd, owner: &Owner) -> io::Result<()> {
    match fgetxattr(store, owner.overlay_xattr("opaque"), &mut [0u8; 0]) {
        Err(Errno::NOTSUP) => Err(io::Error::other("the state directory cannot hold extended attributes")),
        _ => Ok(()),
    }
}

fn no_overlay(error: &io::Error) -> Diagnostic {
    Diagnostic::new(
        format_args!("cannot mount an overlay: {error}"),
        "the kernel needs overlayfs, and the state directory a local file system such as ext4, XFS or Btrfs \
             (not NFS or another overlay): set CORDON_HOME to a folder on one",
    )
}

fn bind_large_files(plan: &MountPlan, root: &OwnedFd, upper: &OwnedFd, notes: &mut Vec<String>) -> Result<()> {
    let is_untouched = |path: &Path| statat(upper, relative(path), AtFlags::SYMLINK_NOFOLLOW).is_err();
    for (path, _) in plan.skeleton.iter().filter(|(path, entry)| entry.content == Content::Bound && is_untouched(path))
    {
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
    // The host may have put a socket or a directory there since planning, and those must never be bound.
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(attach(file, root, relative(path))?)
}
