//! The calls that the helper looks at, and what their arguments mean.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_sys::process::read_memory;
use libc::*;
use rustix::fs::RenameFlags;
use rustix::process::Pid;

use self::HelpLevel::{Bases, User};
use crate::Layers;
use cordon_confine::seccomp::Test::{AnyBit, NoBit, NoneOf};
use cordon_confine::seccomp::{Action, Rule, Rules, Test};

/// How much help a box needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HelpLevel {
    /// The overlays of real root can copy anything up, so only base versions are noted.
    Bases,
    /// Foreign files are copied up if the user may change them.
    User,
    /// With `--root`, every file must seem to be the user's to change.
    Root,
}

impl HelpLevel {
    /// The seccomp rules that send the helper the calls that it must see.
    pub fn traps(self) -> Rules {
        let mut rules = Rules::default();
        for &(number, i386_numbers, _, tests, _) in CALLS.iter().filter(|row| row.2 <= self) {
            let rule = |number| Rule { number, tests, action: Action::Notify };
            rules.native.push(rule(number));
            rules.i386.extend(i386_numbers.iter().copied().map(rule));
        }
        rules
    }

    pub fn of(layers: &Layers) -> Self {
        match (layers.owner.privileged, layers.owner_is_root_inside) {
            (true, _) => Self::Bases,
            (false, false) => Self::User,
            (false, true) => Self::Root,
        }
    }
}

/// A path in the box, and whether a link at its end is followed.
pub(super) struct Place {
    pub path: PathBuf,
    pub follow: bool,
}

pub(super) enum Call {
    Write {
        file: Place,
        truncates: bool,
        appends: bool,
    },
    Chmod {
        file: Place,
        mode: u32,
    },
    /// A change that the owner may make, or anyone who may write.
    Touch(Place),
    /// A change through a descriptor that is not open for writing, and so has yet to copy its file up.
    AlterOpen(Place),
    /// An `access` that asks about writing, and perhaps about executing.
    CheckWritable {
        file: Place,
        and_executable: bool,
    },
    Chown {
        /// `None` for a descriptor that names no file.
        file: Option<Place>,
        named: Named,
        /// Each is `None` if it is to stay.
        uid: Option<u32>,
        gid: Option<u32>,
    },
    Remove(Place),
    Link {
        from: Place,
        to: Place,
    },
    Rename {
        from: Place,
        to: Place,
        flags: RenameFlags,
    },
}

/// How a call names its file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Named {
    Path,
    Descriptor,
    /// Opening it for writing has copied the file up, and had its base noted.
    WritableDescriptor,
}

/// A call's number on x86-64 and on i386, the boxes that need it, the tests that its arguments must pass, and how to
/// read them.
type Row = (i64, &'static [i64], HelpLevel, &'static [Test], fn(&Args) -> Option<Call>);

const WRITES: i32 = O_WRONLY | O_RDWR | O_TRUNC;
/// These never open an existing file.
const MAKES_NEW: i32 = O_EXCL | O_DIRECTORY;
const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;

/// Calls that only make a new name are absent: where there was nothing, there is no base to note.
#[rustfmt::skip]
const CALLS: &[Row] = &[
    (SYS_openat, &[295], Bases, &[AnyBit(2, WRITES), NoBit(2, MAKES_NEW)], |a| open(a.at(0)?, a.int(2))),
    (SYS_open, &[5], Bases, &[AnyBit(1, WRITES), NoBit(1, MAKES_NEW)], |a| open(a.path(0)?, a.int(1))),
    (SYS_openat2, &[437], Bases, &[], |a| open(a.at(0)?, a.int_behind(2).filter(|flags| flags & WRITES != 0)?)),
    (SYS_creat, &[8], Bases, &[], |a| open(a.path(0)?, O_TRUNC)),
    (SYS_truncate, &[92, 193], Bases, &[], |a| open(a.path(0)?, O_WRONLY)),
    (SYS_unlink, &[10], Bases, &[], |a| Some(Call::Remove(a.path(0)?.itself()))),
    (SYS_unlinkat, &[301], Bases, &[], |a| Some(Call::Remove(a.at(0)?.itself()))),
    (SYS_rmdir, &[40], Bases, &[], |a| Some(Call::Remove(a.path(0)?.itself()))),
    (SYS_rename, &[38], Bases, &[], |a| rename(a.path(0)?, a.path(1)?, 0)),
    (SYS_renameat, &[302], Bases, &[], |a| rename(a.at(0)?, a.at(2)?, 0)),
    (SYS_renameat2, &[353], Bases, &[], |a| rename(a.at(0)?, a.at(2)?, a.int(4))),
    (SYS_link, &[9], Bases, &[], |a| link(a.path(0)?, a.path(1)?, 0)),
    (SYS_linkat, &[303], Bases, &[], |a| link(a.at(0)?, a.at(2)?, a.int(4))),
    (SYS_chmod, &[15], Bases, &[], |a| a.chmod(a.path(0), 1)),
    (SYS_fchmod, &[94], Bases, &[], |a| a.chmod(a.read_only(0), 1)),
    (SYS_fchmodat, &[306], Bases, &[], |a| a.chmod(a.at(0), 2)),
    (SYS_fchmodat2, &[452], Bases, &[], |a| match a.is_about_descriptor(a.int(3)) {
        true => a.chmod(a.read_only(0), 2),
        false => a.chmod(Some(a.at(0)?.flagged(a.int(3))), 2),
    }),
    (SYS_utime, &[30], Bases, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_utimes, &[271], Bases, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_futimesat, &[299], Bases, &[NoneOf(1, &[0])], |a| a.at(0).map(Call::Touch)),
    (SYS_utimensat, &[320, 412], Bases, &[NoneOf(1, &[0])], |a| a.touch_at(a.int(3))),
    (SYS_setxattr, &[226], Bases, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_lsetxattr, &[227], Bases, &[], |a| Some(Call::Touch(a.path(0)?.itself()))),
    (SYS_fsetxattr, &[228], Bases, &[], |a| a.read_only(0).map(Call::AlterOpen)),
    (SETXATTRAT, &[SETXATTRAT], Bases, &[], |a| a.touch_at(a.int(2))),
    (SYS_removexattr, &[235], Bases, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_lremovexattr, &[236], Bases, &[], |a| Some(Call::Touch(a.path(0)?.itself()))),
    (SYS_fremovexattr, &[237], Bases, &[], |a| a.read_only(0).map(Call::AlterOpen)),
    (REMOVEXATTRAT, &[REMOVEXATTRAT], Bases, &[], |a| a.touch_at(a.int(2))),
    (SYS_chown, &[182, 212], Bases, &[], |a| Some(a.chown(Some(a.path(0)?), Named::Path, 1))),
    (SYS_lchown, &[16, 198], Bases, &[], |a| Some(a.chown(Some(a.path(0)?.itself()), Named::Path, 1))),
    (SYS_fchown, &[95, 207], Bases, &[], |a| a.chown_open(1)),
    (SYS_fchownat, &[298], Bases, &[], |a| match a.is_about_descriptor(a.int(4)) {
        true => a.chown_open(2),
        false => Some(a.chown(Some(a.at(0)?.flagged(a.int(4))), Named::Path, 2)),
    }),
    (SYS_access, &[33], User, &[AnyBit(1, W_OK)], |a| access(a.path(0)?, a.int(1))),
    (SYS_faccessat, &[307], User, &[AnyBit(2, W_OK)], |a| access(a.at(0)?, a.int(2))),
    (SYS_faccessat2, &[439], User, &[AnyBit(2, W_OK)], |a| access(a.at(0)?.flagged(a.int(3)), a.int(2))),
];

/// The names by which a process reaches its own descriptors. The C library changes modes that way.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];

/// The supervisor may not look at the calling process, or its path is too long to spell.
pub(super) struct Unreadable;

fn open(file: Place, flags: i32) -> Option<Call> {
    let file = Place { follow: flags & O_NOFOLLOW == 0, ..file };
    Some(Call::Write { file, truncates: flags & O_TRUNC != 0, appends: flags & O_APPEND != 0 })
}

fn access(file: Place, mode: i32) -> Option<Call> {
    Some(Call::CheckWritable { file, and_executable: mode & X_OK != 0 })
}

fn rename(from: Place, to: Place, flags: i32) -> Option<Call> {
    Some(Call::Rename { from: from.itself(), to: to.itself(), flags: RenameFlags::from_bits(flags as u32)? })
}

fn link(from: Place, to: Place, flags: i32) -> Option<Call> {
    Some(Call::Link { from: Place { follow: flags & AT_SYMLINK_FOLLOW != 0, ..from }, to })
}

/// The x86-64 call that takes the same arguments as this one of i386.
pub(super) fn from_i386(number: i64) -> Option<i64> {
    CALLS.iter().find(|row| row.1.contains(&number)).map(|row| row.0)
}

/// `None` if the call is of no interest, or is bound to fail.
pub(super) fn decode(level: HelpLevel, thread: Pid, number: i64, values: [u64; 6]) -> Result<Option<Call>, Unreadable> {
    let Some((.., tests, read)) = CALLS.iter().find(|row| row.0 == number && row.2 <= level) else { return Ok(None) };
    let args = Args { thread, values, is_unreadable: Cell::new(false) };
    let call = if tests.iter().all(|test| test.holds(&values)) { read(&args) } else { None };
    if args.is_unreadable.get() && call.is_none() { Err(Unreadable) } else { Ok(call) }
}

impl Place {
    fn itself(self) -> Self {
        Self { follow: false, ..self }
    }

    fn flagged(self, flags: i32) -> Self {
        Self { follow: flags & AT_SYMLINK_NOFOLLOW == 0, ..self }
    }
}

struct Args {
    thread: Pid,
    values: [u64; 6],
    is_unreadable: Cell<bool>,
}

impl Args {
    fn int(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    fn int_behind(&self, index: usize) -> Option<i32> {
        let mut bytes = [0; 4];
        (self.check(read_memory(self.thread, self.values[index], &mut bytes))? == 4).then(|| i32::from_ne_bytes(bytes))
    }

    /// A path, relative to the working directory.
    fn path(&self, index: usize) -> Option<Place> {
        self.place(AT_FDCWD, index)
    }

    /// A directory's descriptor, and after it a path relative to that.
    fn at(&self, index: usize) -> Option<Place> {
        self.place(self.int(index), index + 1)
    }

    /// A call that takes a descriptor, a path and these `AT_` flags.
    fn touch_at(&self, flags: i32) -> Option<Call> {
        match self.is_about_descriptor(flags) {
            true => self.read_only(0).map(Call::AlterOpen),
            false => Some(Call::Touch(self.at(0)?.flagged(flags))),
        }
    }

    fn is_about_descriptor(&self, flags: i32) -> bool {
        flags & AT_EMPTY_PATH != 0 && self.string(self.values[1]).is_none()
    }

    /// `mode` is the index of the new mode.
    fn chmod(&self, file: Option<Place>, mode: usize) -> Option<Call> {
        Some(Call::Chmod { file: file?, mode: self.int(mode) as u32 })
    }

    /// `uid` is the index of the new owner, which the new group follows.
    fn chown(&self, file: Option<Place>, named: Named, uid: usize) -> Call {
        let id = |index| Some(self.int(index) as u32).filter(|id| *id != u32::MAX);
        Call::Chown { file, named, uid: id(uid), gid: id(uid + 1) }
    }

    /// The same for the descriptor that is the first argument.
    fn chown_open(&self, uid: usize) -> Option<Call> {
        let named = if self.is_open_for_writing(0)? { Named::WritableDescriptor } else { Named::Descriptor };
        let path = self.check(self.descriptor(self.int(0)).read_link())?;
        Some(self.chown(path.has_root().then_some(Place { path, follow: false }), named, uid))
    }

    /// The file of a descriptor, unless that is open for writing.
    fn read_only(&self, index: usize) -> Option<Place> {
        let link = (!self.is_open_for_writing(index)?).then(|| self.descriptor(self.int(index)))?;
        self.check(link.read_link()).filter(|path| path.has_root()).map(|path| Place { path, follow: false })
    }

    fn is_open_for_writing(&self, index: usize) -> Option<bool> {
        // A descriptor's link has its mode. That of the working directory has every permission.
        let link = self.check(self.descriptor(self.int(index)).symlink_metadata())?;
        Some(self.int(index) != AT_FDCWD && link.permissions().mode() & 0o200 != 0)
    }

    /// The link in `/proc` to what a descriptor, or `AT_FDCWD`, stands for.
    fn descriptor(&self, number: i32) -> PathBuf {
        match number {
            AT_FDCWD => self.link("cwd"),
            number => self.link(format_args!("fd/{number}")),
        }
    }

    fn place(&self, directory: i32, index: usize) -> Option<Place> {
        let path = self.string(self.values[index])?;
        let own = OWN_DESCRIPTORS.iter().find_map(|prefix| path.strip_prefix(prefix).ok());
        let (start, rest) = match own.and_then(split_descriptor) {
            Some((descriptor, rest)) => (self.descriptor(descriptor), rest),
            None if path.has_root() => (self.link("root"), path.strip_prefix("/").unwrap_or(&path)),
            None => (self.descriptor(directory), &*path),
        };
        // Seen from outside, these links read as paths from the root of the box.
        let mut path = self.check(start.read_link()).filter(|start| start.has_root())?;
        if !rest.as_os_str().is_empty() {
            path.push(rest);
        }
        Some(Place { path, follow: true })
    }

    fn link(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.thread.as_raw_pid()).into()
    }

    /// `None` if it is empty.
    fn string(&self, address: u64) -> Option<PathBuf> {
        self.check(read_string(self.thread, address))?
    }

    /// A bad address or descriptor fails the call too, and a thread that has ended makes none.
    fn check<T>(&self, result: io::Result<T>) -> Option<T> {
        let is_callers_fault = |error: &io::Error| matches!(error.raw_os_error(), Some(EFAULT | ENOENT | ESRCH));
        result.inspect_err(|error| self.is_unreadable.set(self.is_unreadable.get() || !is_callers_fault(error))).ok()
    }
}

/// Reads a path or the like from a thread's memory. Returns `None` if it is empty, or too long.
pub(super) fn read_string(thread: Pid, address: u64) -> io::Result<Option<PathBuf>> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 256]);
    while bytes.len() < PATH_MAX as usize {
        let read = read_memory(thread, address.wrapping_add(bytes.len() as u64), &mut chunk)?;
        let end = chunk[..read].iter().position(|&byte| byte == 0);
        bytes.extend(&chunk[..end.unwrap_or(read)]);
        if end.is_some() || read == 0 {
            return Ok((!bytes.is_empty()).then(|| OsString::from_vec(bytes).into()));
        }
    }
    Ok(None)
}

/// The number that `path` begins with, and the rest of it.
fn split_descriptor(path: &Path) -> Option<(i32, &Path)> {
    let mut names = path.iter();
    Some((names.next()?.to_str()?.parse().ok().filter(|number| *number >= 0)?, names.as_path()))
}
