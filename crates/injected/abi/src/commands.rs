//! The commands of calls whose arguments depend on one: `ioctl`, `fcntl`, `prctl` and the like.

use crate::Class::{Effect, Input, Mapping, Process, Signal};
use crate::Form::*;
use crate::Role::*;
use crate::Size::*;
use crate::errno::{EINVAL, EOPNOTSUPP, EPERM};
use crate::table::shape;
use crate::{Command, Refusal, Role, Shape, Traits, nr};

macro_rules! support {
    ($params:tt Refused($errno:expr, $reason:expr)) => {
        Err(Refusal::new($errno, $reason))
    };
    ($params:tt Routine($errno:expr, $reason:expr)) => {
        Err(Refusal::routine($errno, $reason))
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
const POINTER: Role = Out(One(Pointer));
const NEW_INT: Role = Given(Bytes(4));
const WHEN: Role = Given(Bytes(16));
const INTERFACE: Role = InOut(Loose(40));
const LOCK: Role = InOut(One(Flock));
const NEW_LOCK: Role = Given(One(Flock));

const CLONE: &str = "the copy would be made unseen; programs fall back on copying";
const TRACED: &str = "a task has one tracer, and that is the recorder";
const PROCESSOR: &str = "it needs processor state that replay does not restore";
const BYPASS: &str = "it would bypass the recorder";

commands! {
    ioctl {
        0x5401 TCGETS(fd, request, settings: Out(Bytes(36))) Input, FAST;
        0x5402 TCSETS(fd, request, settings: Given(Bytes(36))) Effect;
        0x5403 TCSETSW(fd, request, settings: Given(Bytes(36))) Effect, BLOCKS;
        0x5404 TCSETSF(fd, request, settings: Given(Bytes(36))) Effect, BLOCKS;
        0x5405 TCGETA(fd, request, settings: Out(Bytes(18))) Input;
        0x5406 TCSETA(fd, request, settings: Given(Bytes(17))) Effect;
        0x5407 TCSETAW(fd, request, settings: Given(Bytes(17))) Effect, BLOCKS;
        0x5408 TCSETAF(fd, request, settings: Given(Bytes(17))) Effect, BLOCKS;
        0x5409 TCSBRK(fd, request, value) Effect, BLOCKS;
        0x540a TCXONC(fd, request, value) Effect;
        0x540b TCFLSH(fd, request, value) Effect;
        0x540c TIOCEXCL(fd, request) Effect;
        0x540d TIOCNXCL(fd, request) Effect;
        0x540e TIOCSCTTY(fd, request, value) Effect;
        0x540f TIOCGPGRP(fd, request, group: INT) Input, FAST;
        0x5410 TIOCSPGRP(fd, request, value: NEW_INT) Effect;
        0x5411 TIOCOUTQ(fd, request, count: INT) Input, FAST;
        0x5412 TIOCSTI() Refused(EPERM, "a box cannot type on a terminal");
        0x5413 TIOCGWINSZ(fd, request, size: LONG) Input, FAST;
        0x5414 TIOCSWINSZ(fd, request, size: Given(Bytes(8))) Effect;
        0x5415 TIOCMGET(fd, request, lines: INT) Input;
        0x5416 TIOCMBIS(fd, request, value: NEW_INT) Effect;
        0x5417 TIOCMBIC(fd, request, value: NEW_INT) Effect;
        0x5418 TIOCMSET(fd, request, value: NEW_INT) Effect;
        0x541b FIONREAD(fd, request, count: INT) Input, FAST;
        0x541c TIOCLINUX() Refused(EPERM, "a box cannot type on a terminal");
        0x5419 TIOCGSOFTCAR(fd, request, local: INT) Input;
        0x541a TIOCSSOFTCAR(fd, request, value: NEW_INT) Effect;
        0x541e TIOCGSERIAL(fd, request, port: Out(Bytes(72))) Input;
        0x5420 TIOCPKT(fd, request, value: NEW_INT) Effect;
        0x5421 FIONBIO(fd, request, value: NEW_INT) Effect;
        0x5422 TIOCNOTTY(fd, request) Effect;
        0x5423 TIOCSETD(fd, request, value: NEW_INT) Effect;
        0x5424 TIOCGETD(fd, request, discipline: INT) Input;
        0x5425 TCSBRKP(fd, request, value) Effect, BLOCKS;
        0x5427 TIOCSBRK(fd, request) Effect;
        0x5428 TIOCCBRK(fd, request) Effect;
        0x5429 TIOCGSID(fd, request, session: INT) Input;
        0x5441 TIOCGPTPEER(fd, request, value) Effect, OPENS;
        0x5450 FIONCLEX(fd, request) Effect, FAST;
        0x5451 FIOCLEX(fd, request) Effect, FAST;
        0x5452 FIOASYNC(fd, request, value: NEW_INT) Signal;
        0x5456 TIOCGLCKTRMIOS(fd, request, settings: Out(Bytes(36))) Input;
        0x545d TIOCGICOUNT(fd, request, counts: Out(Bytes(80))) Input;
        0x5460 FIOQSIZE(fd, request, size: LONG) Input;
        0x802c542a TCGETS2(fd, request, settings: Out(Bytes(44))) Input, FAST;
        0x402c542b TCSETS2(fd, request, settings: Given(Bytes(44))) Effect;
        0x402c542c TCSETSW2(fd, request, settings: Given(Bytes(44))) Effect, BLOCKS;
        0x402c542d TCSETSF2(fd, request, settings: Given(Bytes(44))) Effect, BLOCKS;
        0x80045430 TIOCGPTN(fd, request, number: INT) Input;
        0x40045431 TIOCSPTLCK(fd, request, value: NEW_INT) Effect;
        0x80045432 TIOCGDEV(fd, request, device: INT) Input;
        0x40045436 TIOCSIG(fd, request, value) Signal;
        0x80045438 TIOCGPKT(fd, request, mode: INT) Input;
        0x80045439 TIOCGPTLCK(fd, request, locked: INT) Input;
        0x80045440 TIOCGEXCL(fd, request, exclusive: INT) Input;
        0x4b33 KDGKBTYPE(fd, request, kind: Out(Bytes(1))) Input;

        0x8901 FIOSETOWN(fd, request, value: NEW_INT) Signal;
        0x8902 SIOCSPGRP(fd, request, value: NEW_INT) Signal;
        0x8903 FIOGETOWN(fd, request, owner: INT) Input;
        0x8904 SIOCGPGRP(fd, request, owner: INT) Input;
        0x8905 SIOCATMARK(fd, request, at_mark: INT) Input;
        0x8906 SIOCGSTAMP(fd, request, time: Out(Bytes(16))) Input;
        0x8907 SIOCGSTAMPNS(fd, request, time: Out(Bytes(16))) Input;
        0x80108906 SIOCGSTAMP_NEW(fd, request, time: Out(Bytes(16))) Input;
        0x80108907 SIOCGSTAMPNS_NEW(fd, request, time: Out(Bytes(16))) Input;
        0x8910 SIOCGIFNAME(fd, request, interface: INTERFACE) Input;
        0x8912 SIOCGIFCONF(fd, request, list: OutIndirect) Input;
        0x8913 SIOCGIFFLAGS(fd, request, interface: INTERFACE) Input;
        0x8914 SIOCSIFFLAGS(fd, request, interface: Text) Effect;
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
        0x40086602 FS_IOC_SETFLAGS(fd, request, value: NEW_INT) Effect;
        0x80087601 FS_IOC_GETVERSION(fd, request, version: INT) Input;
        0x801c581f FS_IOC_FSGETXATTR(fd, request, attributes: Out(Bytes(28))) Input;
        0x401c5820 FS_IOC_FSSETXATTR(fd, request, attributes: Given(Bytes(20))) Effect;
        0x81009431 FS_IOC_GETFSLABEL(fd, request, label: Out(Bytes(256))) Input;
        0x80111500 FS_IOC_GETFSUUID(fd, request, uuid: Out(Bytes(17))) Input;
        0xc020660b FS_IOC_FIEMAP() Refused(EOPNOTSUPP, "programs fall back on SEEK_DATA");
        0x40049409 FICLONE() Routine(EOPNOTSUPP, CLONE);
        0x4020940d FICLONERANGE() Routine(EOPNOTSUPP, CLONE);
        0x40085400 TFD_IOC_SET_TICKS(fd, request, ticks: Given(Bytes(8))) Effect;
        0x40088a01 EPIOCSPARAMS(fd, request, parameters: Given(Bytes(8))) Effect;
        0x80088a02 EPIOCGPARAMS(fd, request, parameters: LONG) Input;
        0x80045200 RNDGETENTCNT(fd, request, count: INT) Input;
        0x80306d02 MTIOCGET(fd, request, status: Out(Bytes(48))) Input;
    }
    fcntl {
        0 F_DUPFD(fd, command, value) Effect, OPENS;
        1 F_GETFD(fd, command) Input, FAST;
        2 F_SETFD(fd, command, value) Effect, FAST;
        3 F_GETFL(fd, command) Input, FAST;
        4 F_SETFL(fd, command, value) Effect;
        5 F_GETLK(fd, command, lock: LOCK) Input, FAST;
        6 F_SETLK(fd, command, lock: NEW_LOCK) Effect, FAST;
        7 F_SETLKW(fd, command, lock: NEW_LOCK) Effect, BLOCKS;
        8 F_SETOWN(fd, command, value) Signal;
        9 F_GETOWN(fd, command) Input;
        10 F_SETSIG(fd, command, value) Signal;
        11 F_GETSIG(fd, command) Input;
        15 F_SETOWN_EX(fd, command, owner: Given(Bytes(8))) Signal;
        16 F_GETOWN_EX(fd, command, owner: LONG) Input;
        36 F_OFD_GETLK(fd, command, lock: LOCK) Input, FAST;
        37 F_OFD_SETLK(fd, command, lock: NEW_LOCK) Effect, FAST;
        38 F_OFD_SETLKW(fd, command, lock: NEW_LOCK) Effect, BLOCKS;
        1024 F_SETLEASE(fd, command, value) Effect;
        1025 F_GETLEASE(fd, command) Input;
        1026 F_NOTIFY(fd, command, value) Signal;
        1027 F_DUPFD_QUERY(fd, command, value) Input;
        1028 F_CREATED_QUERY(fd, command) Input;
        1030 F_DUPFD_CLOEXEC(fd, command, value) Effect, OPENS;
        1031 F_SETPIPE_SZ(fd, command, value) Effect;
        1032 F_GETPIPE_SZ(fd, command) Input;
        1033 F_ADD_SEALS(fd, command, value) Effect;
        1034 F_GET_SEALS(fd, command) Input;
        1035 F_GET_RW_HINT(fd, command, hint: LONG) Input;
        1036 F_SET_RW_HINT(fd, command, hint: Given(Bytes(8))) Effect;
    }
    futex {
        0 FUTEX_WAIT(word: Address, operation, value, timeout: WHEN) Input, BLOCKS;
        1 FUTEX_WAKE(word: Address, operation, count) Effect, FAST;
        3 FUTEX_REQUEUE(word: Address, operation, count, moved, other: Address) Effect;
        4 FUTEX_CMP_REQUEUE(word: Address, operation, count, moved, other: Address, value) Effect;
        5 FUTEX_WAKE_OP(word: Address, operation, value, count, other: InOut(Bytes(4))) Effect;
        6 FUTEX_LOCK_PI(word: Lock, operation, value, timeout: WHEN) Effect, BLOCKS;
        7 FUTEX_UNLOCK_PI(word: Lock, operation) Effect;
        8 FUTEX_TRYLOCK_PI(word: Lock, operation) Effect;
        9 FUTEX_WAIT_BITSET(word: Address, operation, value, timeout: WHEN, other: Address, mask) Input, BLOCKS;
        10 FUTEX_WAKE_BITSET(word: Address, operation, count, timeout: Address, other: Address, mask) Effect, FAST;
        11 FUTEX_WAIT_REQUEUE_PI(word: Address, operation, value, timeout: WHEN, other: Lock) Effect, BLOCKS;
        12 FUTEX_CMP_REQUEUE_PI(word: Address, operation, count, moved, other: Lock, value) Effect;
        13 FUTEX_LOCK_PI2(word: Lock, operation, value, timeout: WHEN) Effect, BLOCKS;
    }
    madvise {
        0 MADV_NORMAL(address: Address, length: Long, advice) Mapping;
        1 MADV_RANDOM(address: Address, length: Long, advice) Mapping;
        2 MADV_SEQUENTIAL(address: Address, length: Long, advice) Mapping;
        3 MADV_WILLNEED(address: Address, length: Long, advice) Mapping;
        4 MADV_DONTNEED(address: Address, length: Long, advice) Mapping;
        8 MADV_FREE(address: Address, length: Long, advice) Mapping;
        9 MADV_REMOVE(address: Address, length: Long, advice) Mapping;
        10 MADV_DONTFORK(address: Address, length: Long, advice) Mapping;
        11 MADV_DOFORK(address: Address, length: Long, advice) Mapping;
        12 MADV_MERGEABLE(address: Address, length: Long, advice) Mapping;
        13 MADV_UNMERGEABLE(address: Address, length: Long, advice) Mapping;
        14 MADV_HUGEPAGE(address: Address, length: Long, advice) Mapping;
        15 MADV_NOHUGEPAGE(address: Address, length: Long, advice) Mapping;
        16 MADV_DONTDUMP(address: Address, length: Long, advice) Mapping;
        17 MADV_DODUMP(address: Address, length: Long, advice) Mapping;
        18 MADV_WIPEONFORK(address: Address, length: Long, advice) Mapping;
        19 MADV_KEEPONFORK(address: Address, length: Long, advice) Mapping;
        20 MADV_COLD(address: Address, length: Long, advice) Mapping;
        21 MADV_PAGEOUT(address: Address, length: Long, advice) Mapping;
        22 MADV_POPULATE_READ(address: Address, length: Long, advice) Mapping;
        23 MADV_POPULATE_WRITE(address: Address, length: Long, advice) Mapping;
        24 MADV_DONTNEED_LOCKED(address: Address, length: Long, advice) Mapping;
        25 MADV_COLLAPSE(address: Address, length: Long, advice) Mapping;
        102 MADV_GUARD_INSTALL() Routine(EINVAL, "programs fall back on mprotect");
        103 MADV_GUARD_REMOVE() Routine(EINVAL, "programs fall back on mprotect");
        0xffff_ffff MADV_INVALID() Routine(EINVAL, "BoringSSL checks that bad advice fails");
    }
    prctl {
        1 PR_SET_PDEATHSIG(option, value) Signal;
        2 PR_GET_PDEATHSIG(option, signal: INT) Input;
        3 PR_GET_DUMPABLE(option) Process;
        4 PR_SET_DUMPABLE(option, value) Process;
        7 PR_GET_KEEPCAPS(option) Input;
        8 PR_SET_KEEPCAPS(option, value) Process;
        13 PR_GET_TIMING(option) Input;
        14 PR_SET_TIMING(option, value) Process;
        15 PR_SET_NAME(option, name: Text) Process;
        16 PR_GET_NAME(option, name: Out(Bytes(16))) Input;
        21 PR_GET_SECCOMP(option) Input;
        22 PR_SET_SECCOMP(option, value) Process;
        23 PR_CAPBSET_READ(option, value) Input;
        24 PR_CAPBSET_DROP(option, value) Process;
        25 PR_GET_TSC(option, mode: INT) Input;
        26 PR_SET_TSC() Refused(EPERM, BYPASS);
        27 PR_GET_SECUREBITS(option) Input;
        28 PR_SET_SECUREBITS(option, value) Process;
        29 PR_SET_TIMERSLACK(option, value) Process;
        30 PR_GET_TIMERSLACK(option) Input;
        31 PR_TASK_PERF_EVENTS_DISABLE(option) Process;
        32 PR_TASK_PERF_EVENTS_ENABLE(option) Process;
        33 PR_MCE_KILL(option, value) Process;
        34 PR_MCE_KILL_GET(option) Input;
        35 PR_SET_MM() Refused(EPERM, BYPASS);
        36 PR_SET_CHILD_SUBREAPER(option, value) Process;
        37 PR_GET_CHILD_SUBREAPER(option, set: INT) Input;
        38 PR_SET_NO_NEW_PRIVS(option, value) Process;
        39 PR_GET_NO_NEW_PRIVS(option) Input;
        40 PR_GET_TID_ADDRESS(option, address: POINTER) Input;
        41 PR_SET_THP_DISABLE(option, value) Process;
        42 PR_GET_THP_DISABLE(option) Input;
        47 PR_CAP_AMBIENT(option, which, value) Process;
        52 PR_GET_SPECULATION_CTRL(option, value) Input;
        53 PR_SET_SPECULATION_CTRL(option, which, value) Process;
        57 PR_SET_IO_FLUSHER(option, value) Process;
        58 PR_GET_IO_FLUSHER(option) Input;
        59 PR_SET_SYSCALL_USER_DISPATCH() Refused(EINVAL, BYPASS);
        65 PR_SET_MDWE() Refused(EINVAL, "the recorder maps code of its own");
        66 PR_GET_MDWE(option) Input;
        67 PR_SET_MEMORY_MERGE(option, value) Process;
        68 PR_GET_MEMORY_MERGE(option) Input;
        77 PR_TIMER_CREATE_RESTORE_IDS(option, value) Process;
        78 PR_FUTEX_HASH(option, which, slots) Process;
        0x41555856 PR_GET_AUXV(option, buf: Out(UpTo(2)), size) Input;
        0x53564d41 PR_SET_VMA(option) Mapping;
        0x59616d61 PR_SET_PTRACER(option, value) Process;
    }
    arch_prctl {
        0x1001 ARCH_SET_GS(code, base: Address) Process;
        0x1002 ARCH_SET_FS(code, base: Address) Process;
        0x1003 ARCH_GET_FS(code, base: POINTER) Input;
        0x1004 ARCH_GET_GS(code, base: POINTER) Input;
        0x1011 ARCH_GET_CPUID(code) Input;
        0x1012 ARCH_SET_CPUID() Refused(EINVAL, PROCESSOR);
        0x1021 ARCH_GET_XCOMP_SUPP() Routine(EINVAL, PROCESSOR);
        0x1022 ARCH_GET_XCOMP_PERM() Routine(EINVAL, PROCESSOR);
        0x1023 ARCH_REQ_XCOMP_PERM() Refused(EINVAL, PROCESSOR);
        0x3001 ARCH_CET_STATUS() Routine(EINVAL, PROCESSOR);
        0x5001 ARCH_SHSTK_ENABLE() Refused(EINVAL, PROCESSOR);
        0x5005 ARCH_SHSTK_STATUS() Routine(EINVAL, PROCESSOR);
    }
    // The recorder does the work of these itself, and only within one address space.
    ptrace {
        0 PTRACE_TRACEME() Refused(EPERM, TRACED);
        12 PTRACE_GETREGS(request, pid, address: Address, registers: Address) Input;
        16 PTRACE_ATTACH(request, pid) Process;
        17 PTRACE_DETACH(request, pid, address: Address, signal) Process;
        0x4204 PTRACE_GETREGSET(request, pid, kind, vector: Address) Input;
        0x4206 PTRACE_SEIZE() Refused(EPERM, TRACED);
    }
    seccomp {
        0 SECCOMP_SET_MODE_STRICT(operation, flags) Process;
        1 SECCOMP_SET_MODE_FILTER(operation, flags) Process;
        2 SECCOMP_GET_ACTION_AVAIL(operation, flags) Input;
        3 SECCOMP_GET_NOTIF_SIZES() Refused(EINVAL, "a notification would bypass the recorder");
    }
    shmctl {
        0 IPC_RMID(id, command) Effect;
        1 IPC_SET(id, command, status: Given(One(IpcPerm))) Effect;
        2 IPC_STAT(id, command, status: Out(Bytes(112))) Input;
        3 IPC_INFO(id, command, limits: Out(Bytes(72))) Input;
        11 SHM_LOCK(id, command) Effect;
        12 SHM_UNLOCK(id, command) Effect;
        13 SHM_STAT(id, command, status: Out(Bytes(112))) Input;
        14 SHM_INFO(id, command, usage: Out(Bytes(48))) Input;
        15 SHM_STAT_ANY(id, command, status: Out(Bytes(112))) Input;
    }
    semctl {
        0 IPC_RMID(id, index, command) Effect;
        1 IPC_SET(id, index, command, status: Given(One(IpcPerm))) Effect;
        2 IPC_STAT(id, index, command, status: Out(Bytes(104))) Input;
        3 IPC_INFO(id, index, command, limits: Out(Bytes(40))) Input;
        11 GETPID(id, index, command) Input;
        12 GETVAL(id, index, command) Input;
        // Only the kernel knows how many semaphores the set has; this is the most.
        13 GETALL(id, index, command, values: Out(Bytes(64000))) Input;
        14 GETNCNT(id, index, command) Input;
        15 GETZCNT(id, index, command) Input;
        16 SETVAL(id, index, command, value) Effect;
        17 SETALL(id, index, command) Effect;
        18 SEM_STAT(id, index, command, status: Out(Bytes(104))) Input;
        19 SEM_INFO(id, index, command, usage: Out(Bytes(40))) Input;
        20 SEM_STAT_ANY(id, index, command, status: Out(Bytes(104))) Input;
    }
    msgctl {
        0 IPC_RMID(id, command) Effect;
        1 IPC_SET(id, command, status: Given(One(IpcPerm))) Effect;
        2 IPC_STAT(id, command, status: Out(Bytes(120))) Input;
        3 IPC_INFO(id, command, limits: Out(Bytes(32))) Input;
        11 MSG_STAT(id, command, status: Out(Bytes(120))) Input;
        12 MSG_INFO(id, command, usage: Out(Bytes(32))) Input;
        13 MSG_STAT_ANY(id, command, status: Out(Bytes(120))) Input;
    }
}
