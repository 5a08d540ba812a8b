//! The calls that the helper looks at, and what their arguments mean.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cordon_sys::process::read_memory;
use libc::*;
use rustix::fs::RenameFlags;
use rustix::process::Pid;

use super::Needs::{self, Root, User};
use crate::confine::filter::Test::{AnyBit, NoBit, NoneOf};
use crate::confine::filter::{Action, Rule, Test};

/// A path in the box, and whether a link at its end is followed.
pub(super) struct Place {
    pub path: PathBuf,
    pub follow: bool,
}

pub(super) enum Call {
    Write {
        file: Place,
        truncates: bool,
    },
    /// A change that only the file's owner may make.
    Alter(Place),
    /// A change that the owner may make, or anyone who may write.
    Touch(Place),
    CheckWritable(Place),
    /// A chown to someone whom the box does not have. `None` is a descriptor.
    GiveAway(Option<Place>),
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

/// A call's number, the boxes that need it, the tests that its arguments must pass, and how to read them.
type Row = (i64, Needs, &'static [Test], fn(&Args) -> Option<Call>);

const WRITES: i32 = O_WRONLY | O_RDWR | O_TRUNC;
/// These never open an existing file.
const MAKES_NEW: i32 = O_EXCL | O_DIRECTORY;

#[rustfmt::skip]
const CALLS: &[Row] = &[
    (SYS_openat, User, &[AnyBit(2, WRITES), NoBit(2, MAKES_NEW)], |a| open(a.at(0)?, a.int(2))),
    (SYS_open, User, &[AnyBit(1, WRITES), NoBit(1, MAKES_NEW)], |a| open(a.path(0)?, a.int(1))),
    (SYS_openat2, User, &[], |a| open(a.at(0)?, a.int_behind(2).filter(|flags| flags & WRITES != 0)?)),
    (SYS_creat, User, &[], |a| open(a.path(0)?, O_TRUNC)),
    (SYS_truncate, User, &[], |a| open(a.path(0)?, O_WRONLY)),
    (SYS_rename, User, &[], |a| rename(a.path(0)?, a.path(1)?, 0)),
    (SYS_renameat, User, &[], |a| rename(a.at(0)?, a.at(2)?, 0)),
    (SYS_renameat2, User, &[], |a| rename(a.at(0)?, a.at(2)?, a.int(4))),
    (SYS_link, User, &[], |a| link(a.path(0)?, a.path(1)?, 0)),
    (SYS_linkat, User, &[], |a| link(a.at(0)?, a.at(2)?, a.int(4))),
    (SYS_chmod, User, &[], |a| a.path(0).map(Call::Alter)),
    (SYS_fchmodat, User, &[], |a| a.at(0).map(Call::Alter)),
    (SYS_fchmodat2, User, &[], |a| Some(Call::Alter(a.at(0)?.flagged(a.int(3))))),
    (SYS_utime, User, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_utimes, User, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_utimensat, User, &[NoneOf(1, &[0])], |a| Some(Call::Touch(a.at(0)?.flagged(a.int(3))))),
    (SYS_setxattr, User, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_lsetxattr, User, &[], |a| Some(Call::Touch(a.path(0)?.itself()))),
    (SYS_removexattr, User, &[], |a| a.path(0).map(Call::Touch)),
    (SYS_lremovexattr, User, &[], |a| Some(Call::Touch(a.path(0)?.itself()))),
    (SYS_chown, Root, &[], |a| chown(Some(a.path(0)?), a.int(1), a.int(2))),
    (SYS_lchown, Root, &[], |a| chown(Some(a.path(0)?.itself()), a.int(1), a.int(2))),
    (SYS_fchown, Root, &[], |a| chown(None, a.int(1), a.int(2))),
    (SYS_fchownat, Root, &[], |a| chown(Some(a.at(0)?.flagged(a.int(4))), a.int(2), a.int(3))),
    (SYS_access, Root, &[AnyBit(1, W_OK), NoBit(1, X_OK)], |a| a.path(0).map(Call::CheckWritable)),
    (SYS_faccessat, Root, &[AnyBit(2, W_OK), NoBit(2, X_OK)], |a| a.at(0).map(Call::CheckWritable)),
    (SYS_faccessat2, Root, &[AnyBit(2, W_OK), NoBit(2, X_OK)], |a| a.at(0).map(Call::CheckWritable)),
];

fn open(file: Place, flags: i32) -> Option<Call> {
    let file = Place { follow: flags & O_NOFOLLOW == 0, ..file };
    Some(Call::Write { file, truncates: flags & O_TRUNC != 0 })
}

fn rename(from: Place, to: Place, flags: i32) -> Option<Call> {
    Some(Call::Rename { from: from.itself(), to: to.itself(), flags: RenameFlags::from_bits(flags as u32)? })
}

fn link(from: Place, to: Place, flags: i32) -> Option<Call> {
    Some(Call::Link { from: Place { follow: flags & AT_SYMLINK_FOLLOW != 0, ..from }, to })
}

fn chown(file: Option<Place>, uid: i32, gid: i32) -> Option<Call> {
    let is_root_or_unchanged = |id| id == 0 || id == -1;
    if is_root_or_unchanged(uid) && is_root_or_unchanged(gid) {
        file.map(Call::Alter)
    } else {
        Some(Call::GiveAway(file))
    }
}

/// The seccomp rules that hand a plain box's calls to the helper.
pub(crate) fn traps(needs: Needs) -> impl Iterator<Item = Rule> {
    let wanted = CALLS.iter().filter(move |row| row.1 <= needs);
    wanted.map(|&(number, _, tests, _)| Rule { number, tests, action: Action::Notify })
}

pub(super) fn decode(needs: Needs, thread: Pid, number: i64, values: [u64; 6]) -> Option<Call> {
    let (.., tests, read) = CALLS.iter().find(|row| row.0 == number && row.1 <= needs)?;
    tests.iter().all(|test| test.holds(&values)).then(|| read(&Args { thread, values }))?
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
}

impl Args {
    fn int(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    fn int_behind(&self, index: usize) -> Option<i32> {
        let mut bytes = [0; 4];
        (read_memory(self.thread, self.values[index], &mut bytes).ok()? == 4).then(|| i32::from_ne_bytes(bytes))
    }

    /// A path, relative to the working directory.
    fn path(&self, index: usize) -> Option<Place> {
        self.place(AT_FDCWD, index)
    }

    /// A folder's descriptor, and after it a path relative to that.
    fn at(&self, index: usize) -> Option<Place> {
        self.place(self.int(index), index + 1)
    }

    fn place(&self, folder: i32, index: usize) -> Option<Place> {
        let path = self.string(self.values[index])?;
        let start = match folder {
            _ if path.has_root() => "root".to_owned(),
            AT_FDCWD => "cwd".to_owned(),
            _ => format!("fd/{folder}"),
        };
        // Seen from outside, these links read as paths from the root of the box.
        let start = std::fs::read_link(format!("/proc/{}/{start}", self.thread.as_raw_pid())).ok()?;
        Some(Place { path: start.join(path.strip_prefix("/").unwrap_or(&path)), follow: true })
    }

    fn string(&self, address: u64) -> Option<PathBuf> {
        let (mut bytes, mut chunk) = (Vec::new(), [0; 256]);
        while bytes.len() < PATH_MAX as usize {
            let read = read_memory(self.thread, address.checked_add(bytes.len() as u64)?, &mut chunk).ok()?;
            let end = chunk[..read].iter().position(|&byte| byte == 0);
            bytes.extend(&chunk[..end.unwrap_or(read)]);
            if end.is_some() || read == 0 {
                return (!bytes.is_empty()).then(|| OsString::from_vec(bytes).into());
            }
        }
        None
    }
}
