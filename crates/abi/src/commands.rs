//! The commands of calls whose arguments depend on one: `ioctl`, `fcntl`, `prctl` and the like.

use crate::Class::{Effect, Input, Mapping, Process, Signal};
use crate::Role::*;
use crate::Size::*;
use crate::errno::{EINVAL, ENOSYS, EOPNOTSUPP, EPERM};
use crate::table::shape;
use crate::{Command, Refusal, Role, Shape, Traits, nr};

macro_rules! support {
    ($params:tt Refused($errno:expr, $reason:expr)) => {
        Err(Refusal { errno: $errno, reason: Some($reason) })
    };
    ($params:tt $class:ident $($trait:ident)*) => {
        Ok(shape!($params $class $($trait)*))
    };
}

macro_rules! commands {
    ($($call:ident {
        $($code:literal $name:ident $params:tt $kind:ident $(($($detail:tt)*))? $(, $trait:ident)*;)*
    })*) => {
        /// The code of each command, by call.
        pub mod command {
            $(pub mod $call {
                $(pub const $name: u32 = $code;)*
            })*
        }

        pub const COMMANDS: &[Command] = &[$($(Command {
            call: nr::$call,
            code: $code,
            name: stringify!($name),
            support: support!($params $kind $(($($detail)*))? $($trait)*),
        },)*)*];
    };
}

const INT: Role = Out(Bytes(4));
const LONG: Role = Out(Bytes(8));
const INTERFACE: Role = InOut(Bytes(40));
const LOCK: Role = InOut(Bytes(32));

const CLONE: &str = "the copy would be made unseen; programs fall back on copying";
const PRIORITY: &str = "the kernel would write the lock while another thread has the turn";
const PROCESSOR: &str = "it needs processor state that replay does not restore";
const BYPASS: &str = "it would bypass the recorder";

commands! {
    ioctl {
        0x5401 TCGETS(fd, request, settings: Out(Bytes(36))) Input, FAST;
        0x5402 TCSETS() Effect;
        0x5403 TCSETSW() Effect, BLOCKS;
        0x5404 TCSETSF() Effect, BLOCKS;
        0x5405 TCGETA(fd, request, settings: Out(Bytes(18))) Input;
        0x5406 TCSETA() Effect;
        0x5407 TCSETAW() Effect, BLOCKS;
        0x5408 TCSETAF() Effect, BLOCKS;
        0x5409 TCSBRK() Effect, BLOCKS;
        0x540a TCXONC() Effect;
        0x540b TCFLSH() Effect;
        0x540c TIOCEXCL() Effect;
        0x540d TIOCNXCL() Effect;
        0x540e TIOCSCTTY() Effect;
        0x540f TIOCGPGRP(fd, request, group: INT) Input, FAST;
        0x5410 TIOCSPGRP() Effect;
        0x5411 TIOCOUTQ(fd, request, count: INT) Input, FAST;
        0x5412 TIOCSTI() Refused(EPERM, "a box cannot type on a terminal");
        0x5413 TIOCGWINSZ(fd, request, size: LONG) Input, FAST;
        0x5414 TIOCSWINSZ() Effect;
        0x5415 TIOCMGET(fd, request, lines: INT) Input;
        0x5416 TIOCMBIS() Effect;
        0x5417 TIOCMBIC() Effect;
        0x5418 TIOCMSET() Effect;
        0x541b FIONREAD(fd, request, count: INT) Input, FAST;
        0x541c TIOCLINUX() Refused(EPERM, "a box cannot type on a terminal");
        0x5419 TIOCGSOFTCAR(fd, request, local: INT) Input;
        0x541a TIOCSSOFTCAR() Effect;
        0x541e TIOCGSERIAL(fd, request, port: Out(Bytes(72))) Input;
        0x5420 TIOCPKT() Effect;
        0x5421 FIONBIO() Effect;
        0x5422 TIOCNOTTY() Effect;
        0x5423 TIOCSETD() Effect;
        0x5424 TIOCGETD(fd, request, discipline: INT) Input;
        0x5425 TCSBRKP() Effect, BLOCKS;
        0x5427 TIOCSBRK() Effect;
        0x5428 TIOCCBRK() Effect;
        0x5429 TIOCGSID(fd, request, session: INT) Input;
        0x5441 TIOCGPTPEER() Effect, OPENS;
        0x5450 FIONCLEX() Effect, FAST;
        0x5451 FIOCLEX() Effect, FAST;
        0x5452 FIOASYNC() Signal;
        0x5456 TIOCGLCKTRMIOS(fd, request, settings: Out(Bytes(36))) Input;
        0x5460 FIOQSIZE(fd, request, size: LONG) Input;
        0x802c542a TCGETS2(fd, request, settings: Out(Bytes(44))) Input, FAST;
        0x402c542b TCSETS2() Effect;
        0x402c542c TCSETSW2() Effect, BLOCKS;
        0x402c542d TCSETSF2() Effect, BLOCKS;
        0x80045430 TIOCGPTN(fd, request, number: INT) Input;
        0x40045431 TIOCSPTLCK() Effect;
        0x80045432 TIOCGDEV(fd, request, device: INT) Input;
        0x40045436 TIOCSIG() Signal;
        0x80045438 TIOCGPKT(fd, request, mode: INT) Input;
        0x80045439 TIOCGPTLCK(fd, request, locked: INT) Input;
        0x80045440 TIOCGEXCL(fd, request, exclusive: INT) Input;
        0x4b33 KDGKBTYPE(fd, request, kind: Out(Bytes(1))) Input;

        0x8901 FIOSETOWN() Signal;
        0x8902 SIOCSPGRP() Signal;
        0x8903 FIOGETOWN(fd, request, owner: INT) Input;
        0x8904 SIOCGPGRP(fd, request, owner: INT) Input;
        0x8905 SIOCATMARK(fd, request, at_mark: INT) Input;
        0x8906 SIOCGSTAMP(fd, request, time: Out(Bytes(16))) Input;
        0x8907 SIOCGSTAMPNS(fd, request, time: Out(Bytes(16))) Input;
        0x8910 SIOCGIFNAME(fd, request, interface: INTERFACE) Input;
        0x8912 SIOCGIFCONF(fd, request, list: OutIndirect) Input;
        0x8913 SIOCGIFFLAGS(fd, request, interface: INTERFACE) Input;
        0x8914 SIOCSIFFLAGS() Effect;
        0x8915 SIOCGIFADDR(fd, request, interface: INTERFACE) Input;
        0x8917 SIOCGIFDSTADDR(fd, request, interface: INTERFACE) Input;
        0x8919 SIOCGIFBRDADDR(fd, request, interface: INTERFACE) Input;
        0x891b SIOCGIFNETMASK(fd, request, interface: INTERFACE) Input;
        0x891d SIOCGIFMETRIC(fd, request, interface: INTERFACE) Input;
        0x8921 SIOCGIFMTU(fd, request, interface: INTERFACE) Input;
        0x8927 SIOCGIFHWADDR(fd, request, interface: INTERFACE) Input;
        0x8933 SIOCGIFINDEX(fd, request, interface: INTERFACE) Input;
        0x8942 SIOCGIFTXQLEN(fd, request, interface: INTERFACE) Input;
        0x8946 SIOCETHTOOL() Refused(EOPNOTSUPP, "a box has no network card");
        0x894b SIOCOUTQNSD(fd, request, count: INT) Input;
        0x8970 SIOCGIFMAP(fd, request, interface: INTERFACE) Input;

        0x2 FIGETBSZ(fd, request, size: INT) Input;
        0x1268 BLKSSZGET(fd, request, size: INT) Input;
        0x80081272 BLKGETSIZE64(fd, request, size: LONG) Input;
        0x80086601 FS_IOC_GETFLAGS(fd, request, flags: INT) Input;
        0x40086602 FS_IOC_SETFLAGS() Effect;
        0x80087601 FS_IOC_GETVERSION(fd, request, version: INT) Input;
        0x801c581f FS_IOC_FSGETXATTR(fd, request, attributes: Out(Bytes(28))) Input;
        0x401c5820 FS_IOC_FSSETXATTR() Effect;
        0xc020660b FS_IOC_FIEMAP() Refused(EOPNOTSUPP, "programs fall back on SEEK_DATA");
        0x40049409 FICLONE() Refused(EOPNOTSUPP, CLONE);
        0x4020940d FICLONERANGE() Refused(EOPNOTSUPP, CLONE);
        0x80045200 RNDGETENTCNT(fd, request, count: INT) Input;
        0x80306d02 MTIOCGET(fd, request, status: Out(Bytes(48))) Input;
    }
    fcntl {
        0 F_DUPFD() Effect, OPENS;
        1 F_GETFD() Input, FAST;
        2 F_SETFD() Effect, FAST;
        3 F_GETFL() Input, FAST;
        4 F_SETFL() Effect;
        5 F_GETLK(fd, command, lock: LOCK) Input, FAST;
        6 F_SETLK() Effect, FAST;
        7 F_SETLKW() Effect, BLOCKS;
        8 F_SETOWN() Signal;
        9 F_GETOWN() Input;
        10 F_SETSIG() Signal;
        11 F_GETSIG() Input;
        15 F_SETOWN_EX() Signal;
        16 F_GETOWN_EX(fd, command, owner: LONG) Input;
        36 F_OFD_GETLK(fd, command, lock: LOCK) Input, FAST;
        37 F_OFD_SETLK() Effect, FAST;
        38 F_OFD_SETLKW() Effect, BLOCKS;
        1024 F_SETLEASE() Effect;
        1025 F_GETLEASE() Input;
        1026 F_NOTIFY() Signal;
        1027 F_DUPFD_QUERY() Input;
        1028 F_CREATED_QUERY() Input;
        1030 F_DUPFD_CLOEXEC() Effect, OPENS;
        1031 F_SETPIPE_SZ() Effect;
        1032 F_GETPIPE_SZ() Input;
        1033 F_ADD_SEALS() Effect;
        1034 F_GET_SEALS() Input;
        1035 F_GET_RW_HINT(fd, command, hint: LONG) Input;
        1036 F_SET_RW_HINT() Effect;
    }
    futex {
        0 FUTEX_WAIT() Input, BLOCKS;
        1 FUTEX_WAKE() Effect, FAST;
        3 FUTEX_REQUEUE() Effect;
        4 FUTEX_CMP_REQUEUE() Effect;
        5 FUTEX_WAKE_OP(word, operation, value, count, other: InOut(Bytes(4))) Effect;
        6 FUTEX_LOCK_PI() Refused(ENOSYS, PRIORITY);
        7 FUTEX_UNLOCK_PI() Refused(ENOSYS, PRIORITY);
        8 FUTEX_TRYLOCK_PI() Refused(ENOSYS, PRIORITY);
        9 FUTEX_WAIT_BITSET() Input, BLOCKS;
        10 FUTEX_WAKE_BITSET() Effect, FAST;
        11 FUTEX_WAIT_REQUEUE_PI() Refused(ENOSYS, PRIORITY);
        12 FUTEX_CMP_REQUEUE_PI() Refused(ENOSYS, PRIORITY);
        13 FUTEX_LOCK_PI2() Refused(ENOSYS, PRIORITY);
    }
    madvise {
        0 MADV_NORMAL() Mapping;
        1 MADV_RANDOM() Mapping;
        2 MADV_SEQUENTIAL() Mapping;
        3 MADV_WILLNEED() Mapping;
        4 MADV_DONTNEED() Mapping;
        8 MADV_FREE() Mapping;
        9 MADV_REMOVE() Mapping;
        10 MADV_DONTFORK() Mapping;
        11 MADV_DOFORK() Mapping;
        12 MADV_MERGEABLE() Mapping;
        13 MADV_UNMERGEABLE() Mapping;
        14 MADV_HUGEPAGE() Mapping;
        15 MADV_NOHUGEPAGE() Mapping;
        16 MADV_DONTDUMP() Mapping;
        17 MADV_DODUMP() Mapping;
        18 MADV_WIPEONFORK() Mapping;
        19 MADV_KEEPONFORK() Mapping;
        20 MADV_COLD() Mapping;
        21 MADV_PAGEOUT() Mapping;
        22 MADV_POPULATE_READ() Mapping;
        23 MADV_POPULATE_WRITE() Mapping;
        24 MADV_DONTNEED_LOCKED() Mapping;
        25 MADV_COLLAPSE() Mapping;
        102 MADV_GUARD_INSTALL() Refused(EINVAL, "programs fall back on mprotect");
        103 MADV_GUARD_REMOVE() Refused(EINVAL, "programs fall back on mprotect");
    }
    prctl {
        1 PR_SET_PDEATHSIG() Signal;
        2 PR_GET_PDEATHSIG(option, signal: INT) Input;
        3 PR_GET_DUMPABLE() Process;
        4 PR_SET_DUMPABLE() Process;
        7 PR_GET_KEEPCAPS() Input;
        8 PR_SET_KEEPCAPS() Process;
        13 PR_GET_TIMING() Input;
        15 PR_SET_NAME() Process;
        16 PR_GET_NAME(option, name: Out(Bytes(16))) Input;
        21 PR_GET_SECCOMP() Input;
        22 PR_SET_SECCOMP() Process;
        23 PR_CAPBSET_READ() Input;
        24 PR_CAPBSET_DROP() Process;
        25 PR_GET_TSC(option, mode: INT) Input;
        26 PR_SET_TSC() Refused(EPERM, BYPASS);
        27 PR_GET_SECUREBITS() Input;
        28 PR_SET_SECUREBITS() Process;
        29 PR_SET_TIMERSLACK() Process;
        30 PR_GET_TIMERSLACK() Input;
        33 PR_MCE_KILL() Process;
        34 PR_MCE_KILL_GET() Input;
        35 PR_SET_MM() Refused(EPERM, BYPASS);
        36 PR_SET_CHILD_SUBREAPER() Process;
        37 PR_GET_CHILD_SUBREAPER(option, set: INT) Input;
        38 PR_SET_NO_NEW_PRIVS() Process;
        39 PR_GET_NO_NEW_PRIVS() Input;
        40 PR_GET_TID_ADDRESS(option, address: LONG) Input;
        41 PR_SET_THP_DISABLE() Process;
        42 PR_GET_THP_DISABLE() Input;
        47 PR_CAP_AMBIENT() Process;
        52 PR_GET_SPECULATION_CTRL() Input;
        53 PR_SET_SPECULATION_CTRL() Process;
        59 PR_SET_SYSCALL_USER_DISPATCH() Refused(EINVAL, BYPASS);
        65 PR_SET_MDWE() Refused(EINVAL, "the recorder maps code of its own");
        66 PR_GET_MDWE() Input;
        0x41555856 PR_GET_AUXV(option, buf: Out(UpTo(2))) Input;
        0x53564d41 PR_SET_VMA() Mapping;
        0x59616d61 PR_SET_PTRACER() Process;
    }
    arch_prctl {
        0x1001 ARCH_SET_GS() Process;
        0x1002 ARCH_SET_FS() Process;
        0x1003 ARCH_GET_FS(code, base: LONG) Input;
        0x1004 ARCH_GET_GS(code, base: LONG) Input;
        0x1011 ARCH_GET_CPUID() Input;
        0x1012 ARCH_SET_CPUID() Refused(EINVAL, PROCESSOR);
        0x1021 ARCH_GET_XCOMP_SUPP() Refused(EINVAL, PROCESSOR);
        0x1022 ARCH_GET_XCOMP_PERM() Refused(EINVAL, PROCESSOR);
        0x1023 ARCH_REQ_XCOMP_PERM() Refused(EINVAL, PROCESSOR);
        0x3001 ARCH_CET_STATUS() Refused(EINVAL, PROCESSOR);
        0x5001 ARCH_SHSTK_ENABLE() Refused(EINVAL, PROCESSOR);
        0x5005 ARCH_SHSTK_STATUS() Refused(EINVAL, PROCESSOR);
    }
    seccomp {
        0 SECCOMP_SET_MODE_STRICT() Process;
        1 SECCOMP_SET_MODE_FILTER() Process;
        2 SECCOMP_GET_ACTION_AVAIL() Input;
        3 SECCOMP_GET_NOTIF_SIZES() Refused(EINVAL, "a notification would bypass the recorder");
    }
    shmctl {
        0 IPC_RMID() Effect;
        1 IPC_SET() Effect;
        2 IPC_STAT(id, command, status: Out(Bytes(112))) Input;
        3 IPC_INFO(id, command, limits: Out(Bytes(72))) Input;
        11 SHM_LOCK() Effect;
        12 SHM_UNLOCK() Effect;
        13 SHM_STAT(id, command, status: Out(Bytes(112))) Input;
        14 SHM_INFO(id, command, usage: Out(Bytes(48))) Input;
        15 SHM_STAT_ANY(id, command, status: Out(Bytes(112))) Input;
    }
    semctl {
        0 IPC_RMID() Effect;
        1 IPC_SET() Effect;
        2 IPC_STAT(id, index, command, status: Out(Bytes(104))) Input;
        3 IPC_INFO(id, index, command, limits: Out(Bytes(40))) Input;
        11 GETPID() Input;
        12 GETVAL() Input;
        // Only the kernel knows how many semaphores the set has; this is the most.
        13 GETALL(id, index, command, values: Out(Bytes(64000))) Input;
        14 GETNCNT() Input;
        15 GETZCNT() Input;
        16 SETVAL() Effect;
        17 SETALL() Effect;
        18 SEM_STAT(id, index, command, status: Out(Bytes(104))) Input;
        19 SEM_INFO(id, index, command, usage: Out(Bytes(40))) Input;
        20 SEM_STAT_ANY(id, index, command, status: Out(Bytes(104))) Input;
    }
    msgctl {
        0 IPC_RMID() Effect;
        1 IPC_SET() Effect;
        2 IPC_STAT(id, command, status: Out(Bytes(120))) Input;
        3 IPC_INFO(id, command, limits: Out(Bytes(32))) Input;
        11 MSG_STAT(id, command, status: Out(Bytes(120))) Input;
        12 MSG_INFO(id, command, usage: Out(Bytes(32))) Input;
        13 MSG_STAT_ANY(id, command, status: Out(Bytes(120))) Input;
    }
}
