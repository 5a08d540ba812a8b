//! The syscalls that nothing in a box may make.

use libc::*;

use crate::seccomp::Test::{AnyBit, NoBit, NoneOf, OneOf};
use crate::seccomp::{Action, Rule, Rules, Test};

/// A call's number on x86-64 and on i386, when it is refused, and with which error.
type Row = (i64, i64, &'static [Test], i32);

/// For a call that one of the two architectures lacks.
const NONE: i64 = -1;
const OPEN_TREE_ATTR: i64 = 467;

const NAMESPACES: i32 =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
const FAMILIES: &[i32] = &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET];
const UFFD_USER_MODE_ONLY: i32 = 1;
const SOCKETCALL_SOCKET: i32 = 1;

const DENIED: &[Row] = &[
    // Pushing input into a terminal.
    (SYS_ioctl, 54, &[OneOf(1, &[TIOCSTI as i32, TIOCLINUX as i32, TIOCCONS as i32])], EPERM),
    // clone3 keeps its flags where a filter cannot read.
    (SYS_clone3, 435, &[], ENOSYS),
    // Other families, such as vsock, pay no heed to network namespaces. socketcall hides its family in memory.
    (SYS_socket, 359, &[NoneOf(0, FAMILIES)], EAFNOSUPPORT),
    (NONE, 102, &[OneOf(0, &[SOCKETCALL_SOCKET])], ENOSYS),
    // Told that the kernel has no audit log, sshd, login and sudo do without. They give up if it refuses them.
    (SYS_socket, 359, &[OneOf(0, &[AF_NETLINK]), OneOf(2, &[NETLINK_AUDIT])], EPROTONOSUPPORT),
    // io_uring makes calls that no filter sees.
    (SYS_io_uring_setup, 425, &[], ENOSYS),
    (SYS_io_uring_enter, 426, &[], ENOSYS),
    (SYS_io_uring_register, 427, &[], ENOSYS),
    // Keyrings have no namespace.
    (SYS_add_key, 286, &[], ENOSYS),
    (SYS_request_key, 287, &[], ENOSYS),
    (SYS_keyctl, 288, &[], ENOSYS),
    // Told that the newer calls for mounts are missing, programs use `mount`.
    (SYS_open_tree, 428, &[], ENOSYS),
    (OPEN_TREE_ATTR, OPEN_TREE_ATTR, &[], ENOSYS),
    (SYS_move_mount, 429, &[], ENOSYS),
    (SYS_fsopen, 430, &[], ENOSYS),
    (SYS_fsconfig, 431, &[], ENOSYS),
    (SYS_fsmount, 432, &[], ENOSYS),
    (SYS_fspick, 433, &[], ENOSYS),
    (SYS_mount_setattr, 442, &[], ENOSYS),
    // Reaching files without a path.
    (SYS_open_by_handle_at, 342, &[], EPERM),
    (SYS_fanotify_init, 338, &[], EPERM),
    (SYS_quotactl, 131, &[], EPERM),
    (SYS_quotactl_fd, 443, &[], EPERM),
    // The kernel's code and memory, and the hardware.
    (SYS_init_module, 128, &[], EPERM),
    (SYS_finit_module, 350, &[], EPERM),
    (SYS_delete_module, 129, &[], EPERM),
    (SYS_kexec_load, 283, &[], EPERM),
    (SYS_kexec_file_load, NONE, &[], EPERM),
    (SYS_bpf, 357, &[], EPERM),
    (SYS_perf_event_open, 336, &[], EPERM),
    (SYS_userfaultfd, 374, &[NoBit(0, UFFD_USER_MODE_ONLY)], EPERM),
    (SYS_iopl, 110, &[], EPERM),
    (SYS_ioperm, 101, &[], EPERM),
    // The state of the whole machine.
    (SYS_reboot, 88, &[], EPERM),
    (SYS_swapon, 87, &[], EPERM),
    (SYS_swapoff, 115, &[], EPERM),
    (SYS_acct, 51, &[], EPERM),
    (SYS_syslog, 103, &[], EPERM),
    (SYS_settimeofday, 79, &[], EPERM),
    (SYS_clock_settime, 264, &[], EPERM),
];

/// A new user namespace would bring back every capability.
const NESTING: &[Row] = &[
    (SYS_clone, 120, &[AnyBit(0, NAMESPACES)], EPERM),
    (SYS_unshare, 310, &[AnyBit(0, NAMESPACES | CLONE_NEWTIME)], EPERM),
    (SYS_setns, 346, &[], EPERM),
    (SYS_mount, 21, &[], EPERM),
    (SYS_umount2, 52, &[], EPERM),
    (NONE, 22, &[], EPERM), // umount
    (SYS_pivot_root, 217, &[], EPERM),
];

const SET_AFFINITY: Row = (SYS_sched_setaffinity, 241, &[], EPERM);

/// A box is `pinned` if its CPU quota is an affinity mask, which it must then not change. In one that is `nested`, 64-bit
/// programs may make namespaces and change their mounts. Something else must then stop them making new file systems.
pub fn rules(pinned: bool, nested: bool) -> Rules {
    let (mut native, mut i386) = (Vec::new(), Vec::new());
    let always = DENIED.iter().chain(pinned.then_some(&SET_AFFINITY)).map(|row| (row, false));
    for (&(native_number, i386_number, tests, errno), is_lifted) in
        always.chain(NESTING.iter().map(|row| (row, nested)))
    {
        let rule = |number| (number != NONE).then_some(Rule { number, tests, action: Action::Fail(errno) });
        native.extend(rule(native_number).filter(|_| !is_lifted));
        i386.extend(rule(i386_number));
    }
    Rules { native, i386 }
}

/// The tests by which a syscall is known to make a namespace.
pub fn makers_of_namespaces() -> impl Iterator<Item = (i64, &'static [Test])> {
    NESTING.iter().filter(|row| !row.2.is_empty()).map(|row| (row.0, row.2))
}
