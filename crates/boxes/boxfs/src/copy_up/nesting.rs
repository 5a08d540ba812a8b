//! The syscalls by which a box makes namespaces, and file systems in those. Only their registers decide what may go on.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cordon_confine::denylist::makers_of_namespaces;
use cordon_confine::seccomp::Test::{AnyBit, NoBit};
use cordon_confine::seccomp::{Action, Rule, Rules, Test};
use libc::{MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE, SYS_mount};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::process::Pid;

use super::calls::read_string;
use crate::mounts::{MountRequest, Mounter};

const OF_OLD_MOUNTS: i32 = (MS_BIND | MS_MOVE | MS_REMOUNT) as i32;
const PROPAGATION: i32 = (MS_PRIVATE | MS_SHARED | MS_SLAVE | MS_UNBINDABLE) as i32;

/// A `mount` makes a file system if either holds. The kernel drops the upper half of the flags if that is an old magic
/// number, which has the top bit and two of propagation.
const MAKES_FILE_SYSTEM: [&[Test]; 2] =
    [&[NoBit(3, OF_OLD_MOUNTS | PROPAGATION)], &[NoBit(3, OF_OLD_MOUNTS), AnyBit(3, i32::MIN)]];

pub enum Nesting {
    /// The flag says that a program has asked all the same.
    Refused(AtomicBool),
    Allowed(Mounter),
}

impl Nesting {
    /// The rules that send the helper the syscalls which it must decide. They must come before the box's others.
    pub fn traps(&self) -> Rules {
        let native = self.tests().map(|(number, tests)| Rule { number, tests, action: Action::Notify });
        Rules { native: native.collect(), i386: Vec::new() }
    }

    fn tests(&self) -> impl Iterator<Item = (i64, &'static [Test])> {
        let is_allowed = matches!(self, Self::Allowed(_));
        let mounts = MAKES_FILE_SYSTEM.into_iter().map(|tests| (SYS_mount, tests)).filter(move |_| is_allowed);
        mounts.chain(makers_of_namespaces().filter(move |_| !is_allowed))
    }

    fn decides(&self, number: i64, args: &[u64; 6]) -> bool {
        self.tests().any(|(trapped, tests)| trapped == number && tests.iter().all(|test| test.holds(args)))
    }

    /// Returns the result of a syscall that the kernel must not be given.
    pub(super) fn decide(&self, thread: Option<Pid>, number: i64, args: &[u64; 6]) -> Option<i64> {
        self.decides(number, args).then(|| match (self, thread) {
            (Self::Allowed(mounter), Some(thread)) => {
                let text = |index: usize| read_string(thread, args[index]).ok().flatten().unwrap_or_default();
                let [kind, options] = [2, 4].map(|index| OsString::from(text(index)));
                mounter.mount(&MountRequest {
                    thread: thread.as_raw_pid(),
                    target: text(1),
                    kind,
                    flags: args[3],
                    options,
                })
            }
            _ => {
                self.note_refusal(number, args);
                -i64::from(libc::EPERM)
            }
        })
    }

    /// Takes a syscall that has been refused.
    pub fn note_refusal(&self, number: i64, args: &[u64; 6]) {
        if let Self::Refused(has_asked) = self {
            has_asked.fetch_or(self.decides(number, args), Relaxed);
        }
    }

    /// What to tell the user, if a namespace has been refused since this was last asked.
    pub fn take_note(&self) -> Option<String> {
        matches!(self, Self::Refused(has_asked) if has_asked.swap(false, Relaxed)).then(|| {
            "the box was refused a namespace of its own\nif the program has a sandbox, switch that off or add --nested".into()
        })
    }

    /// Whether a thread may see other mounts than the box's, which has the root directory `root`.
    pub(super) fn may_see_other_mounts(&self, thread: Pid, root: BorrowedFd) -> bool {
        let mount =
            |at, path: &str| statx(at, path, AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id).ok();
        matches!(self, Self::Allowed(_))
            && mount(CWD, &format!("/proc/{}/root", thread.as_raw_pid())) != mount(root, "")
    }
}
