//! The helper, which sees each call that is about to change one of the host's files in a box.
//!
//! First it has the file's base version noted. Then it does for a rootless box what overlayfs there cannot: copy up a
//! file whose owner or group is not the user's (EOVERFLOW), or rename a host folder (EXDEV). It puts an equal file or
//! folder of the box's own in place, working through the mount, and lets the call go on.
//!
//! It is no security boundary: what it reads from a program may change before the kernel reads it. It is harmless
//! because it resolves every path inside the box's root, and changes only overlays.

mod bases;
mod calls;
mod remake;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_changes::BaseWriter;
use cordon_sys::seccomp::Notifier;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{
    Access, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Stat, StatxFlags, fstat, fstatfs, openat2,
    renameat_with, statx,
};
use rustix::io::Errno;
use rustix::process::Pid;

pub(crate) use calls::traps;
use calls::{Call, Place};

use crate::tree::fd_path;
use crate::{Layers, Owner};

/// How much help a box needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    /// The overlays of real root need none.
    Bases,
    User,
    /// With `--root`, every file must seem to be the user's to change.
    Root,
}

/// What is to become of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Let the kernel run it.
    Proceed,
    /// Skip it, and return this: a negative errno for failure.
    Finish(i64),
}

/// The helper for one running box. It keeps the box's root mounted, so drop it when the box ends.
#[derive(Clone)]
pub struct Helper {
    root: Arc<OwnedFd>,
    bases: Arc<Mutex<BaseWriter>>,
    /// As in the mount plan, and whether any of them is a file.
    protected: Arc<BTreeSet<PathBuf>>,
    protects_files: bool,
    upper: PathBuf,
    owner: Owner,
    needs: Needs,
}

/// A file in the box: its folder, its name there and its status.
struct Found {
    folder: OwnedFd,
    path: PathBuf,
    status: Stat,
}

impl Found {
    fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }
}

impl Needs {
    pub fn of(layers: &Layers) -> Self {
        match (layers.owner.privileged, layers.owner_is_root_inside) {
            (true, _) => Self::Bases,
            (false, false) => Self::User,
            (false, true) => Self::Root,
        }
    }
}

impl Helper {
    pub(crate) fn new(root: Arc<OwnedFd>, layers: &Layers, bases: BaseWriter, protected: BTreeSet<PathBuf>) -> Self {
        let bases = Arc::new(Mutex::new(bases));
        let protects_files = protected.iter().any(|path| path.is_file());
        Self {
            root,
            bases,
            protected: Arc::new(protected),
            protects_files,
            upper: layers.upper.clone(),
            owner: layers.owner.clone(),
            needs: Needs::of(layers),
        }
    }

    /// Prepares the box for the x86-64 call `number`, before which the thread with the host id `thread` is stopped.
    /// Any call may be passed; most are judged by their number alone.
    pub fn assist(&self, thread: Pid, number: i64, args: [u64; 6]) -> Verdict {
        let call = calls::decode(self.needs, thread, number, args);
        if call.as_ref().is_ok_and(|call| call.as_ref().is_some_and(|call| self.is_refused(call))) {
            return Verdict::Finish(-i64::from(libc::EACCES));
        }
        if let Err(error) = self.note_bases(&call) {
            // A change with no base could later overwrite the host's work unseen.
            return Verdict::Finish(-i64::from(error.raw_os_error().unwrap_or(libc::EIO)));
        }
        // When help fails the call goes on, and the kernel tells the program what is wrong.
        let call = call.ok().flatten().filter(|_| self.needs >= Needs::User);
        call.and_then(|call| self.help(thread, call).ok()).unwrap_or(Verdict::Proceed)
    }

    /// Answers a plain box's notifier until the box's last process is gone.
    pub(crate) fn serve(&self, notifier: &Notifier) {
        loop {
            let mut waiting = [PollFd::new(notifier, PollFlags::IN)];
            if poll(&mut waiting, None).is_ok() && !waiting[0].revents().contains(PollFlags::IN) {
                return;
            }
            // Both steps fail when the caller is killed meanwhile.
            let Ok(call) = notifier.receive() else { continue };
            let number = if call.is_i386 { calls::from_i386(call.number) } else { Some(call.number) };
            let result = match call.thread.zip(number).map(|(thread, number)| self.assist(thread, number, call.args)) {
                Some(Verdict::Finish(result)) => Some(result),
                _ => None,
            };
            let _ = notifier.answer(call, result);
        }
    }

    /// Whether the call is one that a stand-in's mode allows and the host's would not. Landlock refuses the other kinds.
    fn is_refused(&self, call: &Call) -> bool {
        let is_protected = |path: Option<&Path>| path.is_some_and(|path| self.protected.contains(path));
        let real = |path: io::Result<Option<PathBuf>>| path.ok().flatten();
        match call {
            _ if self.protected.is_empty() => false,
            Call::CheckWritable { file, .. } => is_protected(real(self.real_path(file)).as_deref()),
            Call::Write { file, .. } => self.protects_files && is_protected(real(self.real_path(file)).as_deref()),
            // The helper renames folders itself, and Landlock does not hold it.
            Call::Rename { from, to, .. } => [from, to]
                .into_iter()
                .any(|place| is_protected(real(self.real_name(place)).as_deref().and_then(Path::parent))),
            _ => false,
        }
    }

    fn help(&self, thread: Pid, call: Call) -> io::Result<Verdict> {
        match call {
            Call::Write { file, truncates, .. } => self.adopt(&file, truncates, |found| self.may_write(found))?,
            Call::Alter(file) => self.adopt(&file, false, |found| self.may_alter(found))?,
            Call::Touch(file) => self.adopt(&file, false, |found| self.may_alter(found) || self.may_write(found))?,
            Call::CheckWritable { file, and_executable: false } if self.needs == Needs::Root => {
                return Ok(self.find_foreign(&file)?.map_or(Verdict::Proceed, |_| Verdict::Finish(0)));
            }
            // The box has one user, so root's giving a file away can only be pretended.
            Call::Chown { file, by_name, gives_away: true } if self.needs == Needs::Root => {
                file.filter(|_| by_name).map(|file| self.open(&file)).transpose()?;
                return Ok(Verdict::Finish(0));
            }
            Call::Chown { file: Some(file), by_name: true, .. } if self.needs == Needs::Root => {
                self.adopt(&file, false, |_| true)?;
            }
            Call::CheckWritable { .. } | Call::Chown { .. } | Call::AlterOpen(_) | Call::Remove(_) => {}
            Call::Link { from, to } => {
                if self.is_git_cloning(thread, &from, &to) {
                    return Ok(Verdict::Finish(-i64::from(libc::EXDEV)));
                }
                self.adopt(&from, false, |found| self.may_alter(found) || self.may_write(found))?;
            }
            Call::Rename { from, to, flags } => return self.rename(&from, &to, flags),
        }
        Ok(Verdict::Proceed)
    }

    /// If `file` is foreign and the call is `allowed`, replaces it with a copy of the box's own.
    fn adopt(&self, file: &Place, truncates: bool, allowed: impl FnOnce(&Found) -> bool) -> io::Result<()> {
        match self.find_foreign(file)? {
            Some(found) if allowed(&found) => remake::file(found.folder.as_fd(), found.name(), truncates),
            _ => Ok(()),
        }
    }

    fn rename(&self, from: &Place, to: &Place, flags: RenameFlags) -> io::Result<Verdict> {
        let moved = [Some(from), flags.contains(RenameFlags::EXCHANGE).then_some(to)];
        let mut folders = Vec::new();
        for place in moved.into_iter().flatten() {
            let (file, status) = self.open(place)?;
            if is_mount_point(&file) {
                return Ok(Verdict::Proceed);
            } else if FileType::from_raw_mode(status.st_mode).is_dir() {
                folders.push(self.locate(&file, status)?);
            } else if self.owner.is_foreign(status.st_uid, status.st_gid) {
                self.adopt(place, false, |found| self.needs == Needs::Root || can_write(&found.folder, "."))?;
            }
        }
        if folders.is_empty() || self.open(to).is_ok_and(|(file, _)| is_mount_point(&file)) {
            return Ok(Verdict::Proceed);
        }
        // Only trying tells whether overlayfs can move a folder.
        let ((from_folder, from_name), (to_folder, to_name)) = (self.open_parent(from)?, self.open_parent(to)?);
        match renameat_with(&from_folder, from_name, &to_folder, to_name, flags) {
            Ok(()) => return Ok(Verdict::Finish(0)),
            Err(Errno::XDEV) if mount_id(&from_folder)? == mount_id(&to_folder)? => {
                folders.iter().try_for_each(|found| remake::folder(found.folder.as_fd(), found.name()))?;
            }
            Err(_) => {}
        }
        Ok(Verdict::Proceed)
    }

    /// Linking to a host file copies it up under a new inode number. `git clone` takes that for an attack and dies,
    /// but copies instead when told that the link would cross file systems.
    fn is_git_cloning(&self, thread: Pid, from: &Place, to: &Place) -> bool {
        let is_git = || std::fs::read(format!("/proc/{}/comm", thread.as_raw_pid())).is_ok_and(|name| name == b"git\n");
        let is_the_hosts = |found: Found| {
            self.upper.join(found.path.strip_prefix("/").unwrap_or(&found.path)).symlink_metadata().is_err()
        };
        from.path.parent() != to.path.parent()
            && is_git()
            && self.open(from).and_then(|(file, status)| self.locate(&file, status)).is_ok_and(is_the_hosts)
    }

    fn may_write(&self, found: &Found) -> bool {
        self.needs == Needs::Root || can_write(&found.folder, found.name())
    }

    fn may_alter(&self, found: &Found) -> bool {
        self.needs == Needs::Root || found.status.st_uid == self.owner.uid
    }

    fn find_foreign(&self, place: &Place) -> io::Result<Option<Found>> {
        let (file, status) = self.open(place)?;
        if !self.owner.is_foreign(status.st_uid, status.st_gid) {
            return Ok(None);
        }
        Ok(Some(self.locate(&file, status)?).filter(|found| found.kind().is_file() || found.kind().is_symlink()))
    }

    fn open(&self, place: &Place) -> io::Result<(OwnedFd, Stat)> {
        let file =
            self.resolve(&place.path, if place.follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW })?;
        let status = fstat(&file)?;
        Ok((file, status))
    }

    /// Finds the folder that really holds `file`, which a link may have led to.
    fn locate(&self, file: &OwnedFd, status: Stat) -> io::Result<Found> {
        let place = Place { path: std::fs::read_link(fd_path(file))?, follow: false };
        let (folder, _) = self.open_parent(&place)?;
        Ok(Found { folder, path: place.path, status })
    }

    fn open_parent<'a>(&self, place: &'a Place) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = place.path.parent().zip(place.path.file_name()).ok_or(Errno::INVAL)?;
        let folder = self.resolve(parent, OFlags::RDONLY | OFlags::DIRECTORY)?;
        if fstatfs(&folder)?.f_type != libc::OVERLAYFS_SUPER_MAGIC {
            return Err(Errno::XDEV.into());
        }
        Ok((folder, name))
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let attempt = || openat2(&*self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), within);
        // A `..` is refused if anything on the machine was renamed meanwhile.
        std::iter::repeat_with(attempt)
            .take(32)
            .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }
}

fn can_write(folder: &OwnedFd, name: impl rustix::path::Arg) -> bool {
    rustix::fs::accessat(folder, name, Access::WRITE_OK, AtFlags::empty()).is_ok()
}

/// The kernel protects a mount point only from its own mount namespace. From outside, renaming one would unmount it.
fn is_mount_point(file: impl AsFd) -> bool {
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(rustix::fs::StatxAttributes::MOUNT_ROOT))
}

fn mount_id(folder: &OwnedFd) -> io::Result<u64> {
    Ok(statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
