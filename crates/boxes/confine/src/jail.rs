//! Confining one of the host's programs that is fed hostile input, such as QEMU, to the files that it is given.
//!
//! Unlike a box, a jail can be made by a process that has threads: one new thread gives up its own privilege, and the
//! program inherits that.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use cordon_base::{Context, Result};
use landlock::{AccessFs, BitFlags, PathBeneath, PathFd, RulesetCreatedAttr, make_bitflags};
use libc::*;
use rustix::fs::{OFlags, fcntl_get_seals, fcntl_getfl};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use crate::denylist;
use crate::privilege::{landlock_rules, no_landlock};
use crate::seccomp::{Action, Filter, Rule, Test};

const SYSTEM: [&str; 6] = ["/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", "/dev/urandom"];

const RUN: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | Execute});
const CHANGE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate});
const CHANGE_NAMES: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadDir | MakeDir | MakeReg | RemoveDir | RemoveFile | Refer});

/// Beyond a box's denylist: the ways to other processes and to files' attributes, which a box closes with namespaces.
#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS_socket, SYS_connect, SYS_bind,
    SYS_kill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_pidfd_open, SYS_ptrace, SYS_setpriority, SYS_ioprio_set,
    SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr, SYS_sched_setaffinity,
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat, SYS_truncate,
    SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    463, 466, 469, // setxattrat, removexattrat and file_setattr
];

const LIMITED: &[(c_long, &[Test])] = &[
    // A datagram socket could be aimed at any address. This kind is how a failed exec is reported.
    (SYS_socketpair, &[Test::NoneOf(1, &[SOCK_SEQPACKET | SOCK_CLOEXEC])]),
    (SYS_prlimit64, &[Test::NoneOf(0, &[0])]),
    // This flag would connect a TCP socket whose connection is over to any address.
    (SYS_sendto, &[Test::AnyBit(3, MSG_FASTOPEN)]),
    (SYS_sendmsg, &[Test::AnyBit(2, MSG_FASTOPEN)]),
    (SYS_sendmmsg, &[Test::AnyBit(3, MSG_FASTOPEN)]),
];

/// What a program may reach, besides the system's own programs and libraries.
#[derive(Default)]
pub struct Jail<'a> {
    /// Directories that it may read and execute.
    pub directories: Vec<&'a Path>,
    /// Directories in which it may also make, change and remove files.
    pub scratch: Vec<&'a Path>,
    /// Whether root's program may use all those directories whoever owns them.
    pub overrides_modes: bool,
    /// It inherits these, and may open each again as `/proc/self/fd/N`, for writing if it is open for that.
    pub files: Vec<&'a File>,
    pub sockets: Vec<BorrowedFd<'a>>,
    pub devices: Vec<&'a Path>,
}

/// Dropping it kills the program, as does the end of this process.
pub struct Jailed {
    pub child: Child,
    /// Keeps the thread that is the program's parent from ending, which would kill it.
    _parent: Sender<()>,
}

impl Jail<'_> {
    pub fn spawn(&self, mut command: Command) -> Result<Jailed> {
        let mut rules = landlock_rules().map_err(no_landlock)?;
        let readable = SYSTEM.iter().map(Path::new).chain(self.directories.iter().copied());
        let readable = readable.map(|path| (path, if path.is_dir() { RUN | AccessFs::ReadDir } else { RUN }));
        let writable = self.devices.iter().copied().chain([Path::new("/dev/null")]).map(|path| (path, CHANGE));
        let scratch = self.scratch.iter().map(|&path| (path, CHANGE | CHANGE_NAMES));
        for (path, access) in readable.chain(writable).chain(scratch) {
            let Ok(path) = PathFd::new(path) else { continue };
            rules = rules.add_rule(PathBeneath::new(path, access)).map_err(no_landlock)?;
        }
        // A memfd has no path, so Landlock has no say in it.
        for file in self.files.iter().filter(|file| !is_memfd(file)) {
            let is_writable = fcntl_getfl(file).cannot("examine a file")?.intersects(OFlags::RDWR | OFlags::WRONLY);
            let access = if is_writable { CHANGE } else { AccessFs::ReadFile.into() };
            rules = rules.add_rule(PathBeneath::new(file, access)).map_err(no_landlock)?;
        }
        let passed = self.files.iter().map(AsFd::as_fd).chain(self.sockets.iter().copied());
        cordon_sys::process::inherit_and_tie_to_thread(&mut command, passed.map(|it| it.as_raw_fd()).collect())
            .process_group(0);

        let program = command.get_program().to_owned();
        let kept = if self.overrides_modes { CapabilitySet::DAC_OVERRIDE } else { CapabilitySet::empty() };
        let (to_caller, outcome) = channel();
        let (parent, dropped) = channel::<()>();
        let work = move || {
            let confined = rules.restrict_self().map_err(no_landlock).and_then(|_| give_up_privilege(kept));
            let spawned = confined.and_then(|()| Ok(command.spawn()?));
            drop(command);
            if to_caller.send(spawned).is_ok() {
                // Nothing is ever sent: this returns when the `Jailed` is dropped.
                let _ = dropped.recv();
            }
        };
        thread::Builder::new().name("jail".into()).spawn(work).cannot("start a thread")?;
        let child = outcome.recv().map_err(io::Error::other)?.cannot(format_args!("start {program:?}"))?;
        Ok(Jailed { child, _parent: parent })
    }
}

impl Drop for Jailed {
    fn drop(&mut self) {
        // Either fails only if it has already been waited for.
        let _ = self.child.kill().and(self.child.wait());
    }
}

/// Jails this process, which must have one thread, with nothing but the descriptors that it has or is sent. It loses
/// its standard streams, and its memory can be neither read nor dumped.
pub fn seal() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect a process's memory")?;
    cordon_sys::process::leave_caller().cannot("let go of the caller's streams")?;
    landlock_rules().and_then(|rules| rules.restrict_self()).map_err(no_landlock)?;
    give_up_privilege(CapabilitySet::empty())
}

fn is_memfd(file: &File) -> bool {
    let name = std::fs::read_link(cordon_sys::tree::fd_path(file)).unwrap_or_default();
    fcntl_get_seals(file).is_ok() && name.to_string_lossy().starts_with("/memfd:")
}

/// Affects this thread alone, which keeps those of its capabilities that are `kept`.
fn give_up_privilege(kept: CapabilitySet) -> Result<()> {
    set_no_new_privs(true)?;
    let kept = kept & capabilities(None)?.effective;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })?;
    let refuse = |(number, tests)| Rule { number, tests, action: Action::Fail(EPERM) };
    let mut rules = denylist::rules(false, false).native;
    // These outrank the denylist.
    rules.splice(..0, REFUSED.iter().map(|&number| (number, &[][..])).chain(LIMITED.iter().copied()).map(refuse));
    Filter::native_only(&rules).install()
}
