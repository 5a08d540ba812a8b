//! The helper, which sees each call that is about to change one of the host's files in a box.
//!
//! First it has the file's base version noted. Then it does for a rootless box what overlayfs there cannot: copy up a
//! file whose owner or group is not the user's (EOVERFLOW), or rename a host directory (EXDEV). It puts an equal file or
//! directory of the box's own in place, working through the mount, and lets the call go on.
//!
//! But for [`Nesting`], it is no security boundary: what it reads from a program may change before the kernel reads it.
//! It is harmless because it resolves every path inside the box's root, and changes only overlays.

mod bases;
mod calls;
mod group;
mod nesting;
mod remake;
mod resolve;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_base::Cancellation;
use cordon_changes::BaseWriter;
use cordon_sys::seccomp::Notifier;
use rustix::fs::{Access, AtFlags, FileType, RenameFlags, StatxFlags, fstatfs, renameat_with, statx};
use rustix::io::Errno;
use rustix::process::Pid;

use bases::BaseNotes;
pub use calls::HelpLevel;
use calls::{Call, Named, Place, Unreadable};
pub use nesting::Nesting;
use resolve::{Found, Resolver, is_mount_point};

use crate::Layers;
use cordon_confine::Owner;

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
pub struct CopyUpHelper {
    paths: Resolver,
    bases: Arc<BaseNotes>,
    /// As in the mount plan, and whether any of them is a file.
    protected: Arc<BTreeSet<PathBuf>>,
    protects_files: bool,
    upper: PathBuf,
    owner: Owner,
    level: HelpLevel,
    is_killed: Cancellation,
    pub nesting: Arc<Nesting>,
}

impl CopyUpHelper {
    pub fn new(
        root: Arc<OwnedFd>,
        layers: &Layers,
        bases: BaseWriter,
        protected: BTreeSet<PathBuf>,
        is_killed: Cancellation,
        nesting: Nesting,
    ) -> Self {
        let paths = Resolver::new(root, HelpLevel::of(layers));
        let bases = Arc::new(BaseNotes::new(paths.clone(), bases.cancelled_by(is_killed.clone())));
        let protects_files = protected.iter().any(|path| path.is_file());
        Self {
            paths,
            bases,
            protected: Arc::new(protected),
            protects_files,
            upper: layers.upper.clone(),
            owner: layers.owner.clone(),
            level: HelpLevel::of(layers),
            is_killed,
            nesting: Arc::new(nesting),
        }
    }

    /// Prepares the box for the x86-64 call `number`, before which the thread with the host id `thread` is stopped.
    /// Any call may be passed; most are judged by their number alone.
    pub fn assist(&self, thread: Pid, number: i64, args: [u64; 6]) -> Verdict {
        if let Some(result) = self.nesting.decide(Some(thread), number, &args) {
            return Verdict::Finish(result);
        }
        let call = calls::decode(self.level, thread, number, args);
        if !matches!(call, Ok(None)) && self.nesting.may_see_other_mounts(thread, self.paths.root()) {
            // Most paths mean the same there, so their bases are worth noting. But nothing may be done on a guess.
            let noted = self.bases.note(&Err(Unreadable)).and_then(|()| self.bases.note(&call));
            return noted.map_or(Verdict::Finish(-i64::from(libc::EIO)), |()| Verdict::Proceed);
        }
        if matches!(&call, Ok(Some(call)) if self.makes_new_file(call)) {
            return Verdict::Proceed;
        }
        if matches!(&call, Ok(Some(call)) if self.is_refused(call)) {
            return Verdict::Finish(-i64::from(libc::EACCES));
        }
        if let Err(error) = self.bases.note(&call) {
            // A change with no base could later overwrite the host's work unseen.
            return Verdict::Finish(-i64::from(error.raw_os_error().unwrap_or(libc::EIO)));
        }
        if self.is_killed.is_requested() && !matches!(call, Ok(None)) {
            // Its bases may not all have been noted.
            return Verdict::Finish(-i64::from(libc::ECANCELED));
        }
        // When help fails the call goes on, and the kernel tells the program what is wrong.
        match call {
            Ok(Some(call)) if self.level >= HelpLevel::User => self.help(thread, call).unwrap_or(Verdict::Proceed),
            _ => Verdict::Proceed,
        }
    }

    /// Answers a plain box's notifier until the box's last process is gone.
    pub fn serve(&self, notifier: &Notifier) {
        notifier.serve(|call| {
            let number = if call.is_i386 { calls::from_i386(call.number)? } else { call.number };
            let Some(thread) = call.thread else { return self.nesting.decide(None, number, &call.args) };
            match self.assist(thread, number, call.args) {
                Verdict::Finish(result) => Some(result),
                Verdict::Proceed => None,
            }
        });
    }

    /// The commonest call of all, which needs neither a base nor help. An append may be to a file that is hidden.
    fn makes_new_file(&self, call: &Call) -> bool {
        matches!(call, Call::Write { file, appends: false, .. } if self.paths.is_absent(file))
    }

    /// Whether the call is one that a stand-in's mode allows and the host's would not. Landlock refuses the other kinds.
    fn is_refused(&self, call: &Call) -> bool {
        let is_protected = |path: Option<&Path>| path.is_some_and(|path| self.protected.contains(path));
        let real = |path: io::Result<Option<PathBuf>>| path.ok().flatten();
        match call {
            _ if self.protected.is_empty() => false,
            Call::CheckWritable { file, .. } => is_protected(real(self.paths.real_path(file)).as_deref()),
            Call::Write { file, .. } => {
                self.protects_files && is_protected(real(self.paths.real_path(file)).as_deref())
            }
            // The helper renames directories itself, and Landlock does not hold it.
            Call::Rename { from, to, .. } => [from, to]
                .into_iter()
                .any(|place| is_protected(real(self.paths.real_name(place)).as_deref().and_then(Path::parent))),
            _ => false,
        }
    }

    fn help(&self, thread: Pid, call: Call) -> io::Result<Verdict> {
        match call {
            Call::Write { file, truncates, .. } => self.adopt(&file, truncates, |found| self.may_write(found))?,
            // The call may name the file by a descriptor, which would go on leading to the foreign one.
            Call::Chmod { file, mode } => {
                if let Some(found) = self.find_foreign(&file)?.filter(|it| it.kind().is_file() && self.may_alter(it)) {
                    remake::file(found.directory.as_fd(), found.name(), false, Some(mode), &self.is_killed)?;
                    return Ok(Verdict::Finish(0));
                }
            }
            Call::Touch(file) => self.adopt(&file, false, |found| self.may_alter(found) || self.may_write(found))?,
            Call::CheckWritable { file, and_executable: false } if self.level == HelpLevel::Root => {
                return Ok(self.find_foreign(&file)?.map_or(Verdict::Proceed, |_| Verdict::Finish(0)));
            }
            Call::Chown { file, named, uid, gid } if self.level == HelpLevel::Root => {
                return self.chown_as_root(file.as_ref(), named, [uid, gid]);
            }
            Call::Chown { file: Some(file), uid, gid: Some(gid), .. } if uid.is_none_or(|it| it == self.owner.uid) => {
                return self.change_group(&file, gid);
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

    /// The box has one user. So root's giving a file away can only be pretended, and so is its taking one that is foreign.
    fn chown_as_root(&self, file: Option<&Place>, named: Named, ids: [Option<u32>; 2]) -> io::Result<Verdict> {
        let is_foreign = match file.map(|file| self.paths.open(file)) {
            Some(Ok((_, status))) => self.owner.is_foreign(status.st_uid, status.st_gid),
            // For a file that is missing, the kernel is to give its own error.
            Some(Err(error)) if named == Named::Path => return Err(error),
            // An open file with no name may be a foreign one that a copy has replaced.
            _ => true,
        };
        let gives_away = ids.into_iter().flatten().any(|id| id != 0);
        Ok(if is_foreign || gives_away { Verdict::Finish(0) } else { Verdict::Proceed })
    }

    /// The box has one group, so a file's being given another of the user's is noted for the commit.
    fn change_group(&self, place: &Place, gid: u32) -> io::Result<Verdict> {
        let (file, status) = self.paths.open(place)?;
        let is_primary = gid == self.owner.gid;
        let is_plain = status.st_gid == self.owner.gid && !group::is_noted(&file);
        if status.st_uid != self.owner.uid || is_primary && is_plain {
            return Ok(Verdict::Proceed);
        }
        // On the host a terminal starts in the group that sshd and screen go on to give it.
        if fstatfs(&file)?.f_type == libc::DEVPTS_SUPER_MAGIC {
            return Ok(Verdict::Finish(0));
        }
        if !is_primary && !self.owner.groups.contains(&gid) {
            return Ok(Verdict::Finish(-i64::from(libc::EPERM)));
        }
        self.adopt(place, false, |_| true)?;
        group::note(&self.paths.open(place)?.0, gid).map(|()| Verdict::Finish(0))
    }

    /// If `file` is foreign and the call is `allowed`, replaces it with a copy of the box's own.
    fn adopt(&self, file: &Place, truncates: bool, allowed: impl FnOnce(&Found) -> bool) -> io::Result<()> {
        match self.find_foreign(file)? {
            Some(found) if allowed(&found) => {
                remake::file(found.directory.as_fd(), found.name(), truncates, None, &self.is_killed)
            }
            _ => Ok(()),
        }
    }

    fn rename(&self, from: &Place, to: &Place, flags: RenameFlags) -> io::Result<Verdict> {
        let moved = [Some(from), flags.contains(RenameFlags::EXCHANGE).then_some(to)];
        let mut directories = Vec::new();
        for place in moved.into_iter().flatten() {
            let (file, status) = self.paths.open(place)?;
            if is_mount_point(&file) {
                return Ok(Verdict::Proceed);
            } else if FileType::from_raw_mode(status.st_mode).is_dir() {
                directories.push(self.paths.locate(&file, status)?);
            } else if self.owner.is_foreign(status.st_uid, status.st_gid) {
                self.adopt(place, false, |found| self.level == HelpLevel::Root || can_write(&found.directory, "."))?;
            }
        }
        if directories.is_empty() || self.paths.open(to).is_ok_and(|(file, _)| is_mount_point(&file)) {
            return Ok(Verdict::Proceed);
        }
        // Only trying tells whether overlayfs can move a directory.
        let ((from_directory, from_name), (to_directory, to_name)) =
            (self.paths.open_parent(from)?, self.paths.open_parent(to)?);
        match renameat_with(&from_directory, from_name, &to_directory, to_name, flags) {
            Ok(()) => return Ok(Verdict::Finish(0)),
            Err(Errno::XDEV) if mount_id(&from_directory)? == mount_id(&to_directory)? => {
                directories
                    .iter()
                    .try_for_each(|found| remake::directory(found.directory.as_fd(), found.name(), &self.is_killed))?;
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
            && self.paths.open(from).and_then(|(file, status)| self.paths.locate(&file, status)).is_ok_and(is_the_hosts)
    }

    fn may_write(&self, found: &Found) -> bool {
        self.level == HelpLevel::Root || can_write(&found.directory, found.name())
    }

    fn may_alter(&self, found: &Found) -> bool {
        self.level == HelpLevel::Root || found.status.st_uid == self.owner.uid
    }

    fn find_foreign(&self, place: &Place) -> io::Result<Option<Found>> {
        let (file, status) = self.paths.open(place)?;
        if !self.owner.is_foreign(status.st_uid, status.st_gid) {
            return Ok(None);
        }
        Ok(Some(self.paths.locate(&file, status)?).filter(|found| found.kind().is_file() || found.kind().is_symlink()))
    }
}

fn can_write(directory: &OwnedFd, name: impl rustix::path::Arg) -> bool {
    rustix::fs::accessat(directory, name, Access::WRITE_OK, AtFlags::empty()).is_ok()
}

fn mount_id(directory: &OwnedFd) -> io::Result<u64> {
    Ok(statx(directory, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
