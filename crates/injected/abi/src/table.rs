//! Every x86-64 system call, one row each.

use crate::Class::{Connection, Effect, Input, Mapping, Process, Signal};
use crate::Form::*;
use crate::Role::*;
use crate::Size::*;
use crate::errno::{EINVAL, EIO, ENOSPC, ENOSYS, ENOTTY, EPERM};
use crate::{Refusal, Role, Row, Shape, Support, Traits};

/// A [`Shape`] from the roles of a call's arguments, its class and its traits.
macro_rules! shape {
    (($($param:ident $(: $role:expr)?),*) $class:ident $($trait:ident)*) => {
        Shape::new(&[$([$($role,)? Value][0]),*], $class, &[$(Traits::$trait),*])
    };
}
pub(crate) use shape;

macro_rules! support {
    ($params:tt Refused($errno:expr, $reason:expr)) => {
        Support::Refused(Refusal::new($errno, $reason))
    };
    ($params:tt Routine($errno:expr, $reason:expr)) => {
        Support::Refused(Refusal::routine($errno, $reason))
    };
    ($params:tt ByCommand($arg:expr, $mask:expr, $otherwise:expr)) => {
        Support::ByCommand { arg: $arg, mask: $mask, otherwise: $otherwise }
    };
    ($params:tt $class:ident $($trait:ident)*) => {
        Support::Recorded(shape!($params $class $($trait)*))
    };
}

macro_rules! names {
    (($($param:ident $(: $role:expr)?),*)) => { &[$(stringify!($param)),*] };
}

macro_rules! calls {
    ($($number:literal $name:ident $params:tt $kind:ident $(($($detail:tt)*))? $(, $trait:ident)*;)*) => {
        /// The number of each call.
        #[allow(non_upper_case_globals)]
        pub mod nr {
            $(pub const $name: u32 = $number;)*
        }

        /// The table, in the order of the numbers.
        pub const ROWS: &[Row] = &[$(Row {
            number: $number,
            name: stringify!($name),
            params: names!($params),
            support: support!($params $kind $(($($detail)*))? $($trait)*),
        }),*];
    };
}

/// The row of a call, if the table has one.
pub fn row(number: u32) -> Option<&'static Row> {
    ROWS.binary_search_by_key(&number, |row| row.number).ok().map(|index| &ROWS[index])
}

const INT: Role = Out(Bytes(4));
const LONG: Role = Out(Bytes(8));
const PAIR: Role = Out(Bytes(8));
const TIME: Role = Out(Bytes(16));
const WHEN: Role = Given(Bytes(16));
const TIMES: Role = Given(Bytes(32));
const TIMEOUT: Role = InOut(Bytes(16));
const TIME_LEFT: Role = InOut(Loose(16));
const TIMER: Role = Out(Bytes(32));
const NEW_TIMER: Role = Given(Bytes(32));
const LIMIT: Role = Out(Bytes(16));
const NEW_LIMIT: Role = Given(Bytes(16));
const STAT: Role = Out(Bytes(144));
const STATFS: Role = Out(Bytes(120));
const USAGE: Role = Out(Bytes(144));
const SIGINFO: Role = Given(One(Siginfo));
const MASK: Role = Given(Bytes(8));
const FD_SET: Role = InOut(Bits(0));
const EVENTS: Role = Out(EachUpTo(2, EpollEvent));
const POSITION: Role = InOut(Bytes(8));

const UNSEEN: &str = "the kernel would write memory unseen";
const HOST: &str = "it administers the host";
const MOUNT: &str = "a box makes mounts only by `mount`";
const GONE: &str = "Linux does not implement it";
const KEYS: &str = "a box cannot reach the kernel's keyrings";
const OTHERS: &str = "it changes another process behind the recorder's back";
const PROCESSOR: &str = "it needs processor state that replay does not restore";
const OLDER: &str = "programs fall back on an older call";

calls! {
    0 read(fd: Source, buf: Out(UpTo(2)), count) Input, FAST, BLOCKS;
    1 write(fd: Sink, buf: In(UpTo(2)), count) Effect, FAST, BLOCKS;
    2 open(path: Path, flags, mode) Effect, FAST, BLOCKS, OPENS;
    3 close(fd) Effect, FAST;
    4 stat(path: Path, buf: STAT) Input, FAST;
    5 fstat(fd, buf: STAT) Input, FAST;
    6 lstat(path: Path, buf: STAT) Input, FAST;
    7 poll(fds: InOut(Each(1, Pollfd)), count, timeout: Millis) Input, FAST, BLOCKS;
    8 lseek(fd, offset: Long, whence) Effect, FAST;
    9 mmap(address: Address, length: Long, protection, flags, fd, offset: Long) Mapping;
    10 mprotect(address: Address, length: Long, protection) Mapping;
    11 munmap(address: Address, length: Long) Mapping;
    12 brk(address: Address) Mapping;
    13 rt_sigaction(signal, new: Given(One(Sigaction)), old: Out(One(Sigaction)), size) Signal;
    14 rt_sigprocmask(how, new: MASK, old: LONG, size) Signal;
    15 rt_sigreturn() Signal;
    16 ioctl(fd, request, arg) ByCommand(1, !0, ENOTTY);
    17 pread64(fd: Source, buf: Out(UpTo(2)), count, offset: Offset) Input, FAST, BLOCKS;
    18 pwrite64(fd: Sink, buf: In(UpTo(2)), count, offset: Offset) Effect, FAST, BLOCKS;
    19 readv(fd: Source, vector: OutVec, count) Input, FAST, BLOCKS;
    20 writev(fd: Sink, vector: InVec, count) Effect, FAST, BLOCKS;
    21 access(path: Path, mode) Input, FAST;
    22 pipe(fds: PAIR) Effect;
    23 select(count, readable: FD_SET, writable: FD_SET, urgent: FD_SET, timeout: TIMEOUT) Input, BLOCKS;
    24 sched_yield() Process, BLOCKS;
    25 mremap(address: Address, length: Long, new_length: Long, flags, new_address: Address) Mapping;
    26 msync(address: Address, length: Long, flags) Effect, BLOCKS;
    27 mincore(address: Address, length: Long, vector: Out(Pages(1))) Input, PARTIAL;
    28 madvise(address, length, advice) ByCommand(2, !0, EINVAL);
    29 shmget(key, size: Long, flags) Effect;
    30 shmat(id, address: Address, flags) Mapping;
    31 shmctl(id, command, buf) ByCommand(1, 0xff, EINVAL);
    32 dup(fd) Effect, OPENS;
    33 dup2(fd, new) Effect, OPENS;
    34 pause() Signal, BLOCKS;
    35 nanosleep(time: WHEN, left: TIME_LEFT) Input, BLOCKS;
    36 getitimer(which, value: TIMER) Input, FAST;
    37 alarm(seconds) Signal;
    38 setitimer(which, new: NEW_TIMER, old: TIMER) Signal;
    39 getpid() Input, FAST;
    40 sendfile(to: Sink, from: Source, offset: POSITION, count: Long) Effect, FAST, BLOCKS;
    41 socket(domain, kind, protocol) Connection, OPENS;
    42 connect(fd, address: Peer, length) Connection, BLOCKS;
    43 accept(fd, address: OutSized, length: Address) Connection, BLOCKS, OPENS;
    44 sendto(fd: Sink, buf: In(UpTo(2)), count, flags, address: Peer, length) Effect, FAST, BLOCKS;
    45 recvfrom(fd: Source, buf: Out(UpTo(2)), count, flags, address: OutSized, length: Address) Input, FAST, BLOCKS;
    46 sendmsg(fd: Sink, message: InMessage, flags) Effect, FAST, BLOCKS;
    47 recvmsg(fd: Source, message: OutMessage, flags) Input, FAST, BLOCKS;
    48 shutdown(fd, how) Effect, FAST;
    49 bind(fd, address: Peer, length) Connection;
    50 listen(fd, backlog) Connection;
    51 getsockname(fd, address: OutSized, length: Length) Input, FAST;
    52 getpeername(fd, address: OutSized, length: Length) Input, FAST;
    53 socketpair(domain, kind, protocol, fds: PAIR) Connection, PARTIAL;
    54 setsockopt(fd, level, name, value: Given(Arg(4)), length) Effect, FAST;
    55 getsockopt(fd, level, name, value: OutOption, length: Length) Input, FAST;
    56 clone(flags, stack: Address, parent_tid: Address, child_tid: Address, tls: Address) Process;
    57 fork() Process;
    58 vfork() Process;
    59 execve(path: Text, argv: Texts, envp: Texts) Process;
    60 exit(status) Process;
    61 wait4(pid, status: INT, options, usage: USAGE) Process, BLOCKS;
    62 kill(pid, signal) Signal;
    63 uname(buf: Out(Bytes(390))) Input, FAST;
    64 semget(key, count, flags) Effect;
    65 semop(id, operations: In(Items(2, 6)), count) Effect, BLOCKS;
    66 semctl(id, index, command, arg) ByCommand(2, 0xff, EINVAL);
    67 shmdt(address: Address) Mapping;
    68 msgget(key, flags) Effect;
    69 msgsnd(id, message: In(WordAndArg(2)), size, flags) Effect, BLOCKS;
    70 msgrcv(id, message: Out(WordAndUpTo(2)), size, kind: Long, flags) Input, BLOCKS;
    71 msgctl(id, command, buf) ByCommand(1, 0xff, EINVAL);
    72 fcntl(fd, command, arg) ByCommand(1, !0, EINVAL);
    73 flock(fd, operation) Effect, BLOCKS;
    74 fsync(fd) Effect, FAST, BLOCKS;
    75 fdatasync(fd) Effect, FAST, BLOCKS;
    76 truncate(path: Path, length: Long) Effect;
    77 ftruncate(fd: Sink, length: Long) Effect;
    78 getdents(fd, buf: Out(ItemsUpTo(2, 1)), count) Input, FAST;
    79 getcwd(buf: Out(UpTo(1)), size) Input, FAST;
    80 chdir(path: Path) Process;
    81 fchdir(fd) Process;
    82 rename(old: Path, new: Path) Effect;
    83 mkdir(path: Path, mode) Effect;
    84 rmdir(path: Path) Effect;
    85 creat(path: Path, mode) Effect, BLOCKS, OPENS;
    86 link(old: Path, new: Path) Effect;
    87 unlink(path: Path) Effect;
    88 symlink(target: Path, path: Path) Effect;
    89 readlink(path: Path, buf: Out(UpTo(2)), size) Input, FAST;
    90 chmod(path: Path, mode) Effect;
    91 fchmod(fd, mode) Effect, FAST;
    92 chown(path: Path, owner, group) Effect;
    93 fchown(fd, owner, group) Effect;
    94 lchown(path: Path, owner, group) Effect;
    95 umask(mask) Input, FAST;
    96 gettimeofday(time: TIME, zone: PAIR) Input, FAST;
    97 getrlimit(resource, limit: LIMIT) Input, FAST;
    98 getrusage(who, usage: USAGE) Input, FAST;
    99 sysinfo(info: Out(Bytes(112))) Input, FAST;
    100 times(buf: Out(Bytes(32))) Input, FAST;
    101 ptrace(request, pid, address, data) ByCommand(0, !0, EIO);
    102 getuid() Input, FAST;
    103 syslog() Refused(EPERM, HOST);
    104 getgid() Input, FAST;
    105 setuid(uid) Process;
    106 setgid(gid) Process;
    107 geteuid() Input, FAST;
    108 getegid() Input, FAST;
    109 setpgid(pid, group) Process;
    110 getppid() Input, FAST;
    111 getpgrp() Input, FAST;
    112 setsid() Process;
    113 setreuid(real, effective) Process;
    114 setregid(real, effective) Process;
    115 getgroups(size, list: Out(ItemsUpTo(0, 4))) Input, FAST;
    116 setgroups(size, list: Given(Items(0, 4))) Process;
    117 setresuid(real, effective, saved) Process;
    118 getresuid(real: INT, effective: INT, saved: INT) Input, FAST;
    119 setresgid(real, effective, saved) Process;
    120 getresgid(real: INT, effective: INT, saved: INT) Input, FAST;
    121 getpgid(pid) Input, FAST;
    122 setfsuid(uid) Process;
    123 setfsgid(gid) Process;
    124 getsid(pid) Input, FAST;
    125 capget(header: InOut(Bytes(8)), data: Out(Bytes(24))) Input;
    126 capset(header: InOut(Bytes(8)), data: Given(Bytes(12))) Process;
    127 rt_sigpending(set: LONG, size) Signal;
    128 rt_sigtimedwait(set: MASK, info: Out(One(Siginfo)), timeout: WHEN, size) Signal, BLOCKS;
    129 rt_sigqueueinfo(pid, signal, info: SIGINFO) Signal;
    130 rt_sigsuspend(mask: MASK, size) Signal, BLOCKS;
    131 sigaltstack(new: Given(One(Stack)), old: Out(One(Stack))) Signal;
    132 utime(path: Path, times: Given(Bytes(16))) Effect;
    133 mknod(path: Path, mode, device) Effect;
    134 uselib() Routine(ENOSYS, GONE);
    135 personality(persona) Process;
    136 ustat(device, buf: Out(Bytes(32))) Input;
    137 statfs(path: Path, buf: STATFS) Input, FAST;
    138 fstatfs(fd, buf: STATFS) Input, FAST;
    139 sysfs() Refused(ENOSYS, "it is obsolete; /proc/filesystems says the same");
    140 getpriority(which, who) Input, FAST;
    141 setpriority(which, who, priority) Process;
    142 sched_setparam(pid, param: Given(Bytes(4))) Process;
    143 sched_getparam(pid, param: INT) Input;
    144 sched_setscheduler(pid, policy, param: Given(Bytes(4))) Process;
    145 sched_getscheduler(pid) Input;
    146 sched_get_priority_max(policy) Input;
    147 sched_get_priority_min(policy) Input;
    148 sched_rr_get_interval(pid, interval: TIME) Input;
    149 mlock(address: Address, length: Long) Mapping;
    150 munlock(address: Address, length: Long) Mapping;
    151 mlockall(flags) Mapping;
    152 munlockall() Mapping;
    153 vhangup() Refused(EPERM, HOST);
    154 modify_ldt() Refused(ENOSYS, PROCESSOR);
    155 pivot_root(new: Path, old: Path) Process;
    156 _sysctl() Routine(ENOSYS, GONE);
    157 prctl(option, a, b, c, d) ByCommand(0, !0, EINVAL);
    158 arch_prctl(code, address) ByCommand(0, !0, EINVAL);
    159 adjtimex(buf: InOut(Loose(208))) Input;
    160 setrlimit(resource, limit: NEW_LIMIT) Process;
    161 chroot(path: Path) Process;
    162 sync() Effect, BLOCKS;
    163 acct() Refused(EPERM, HOST);
    164 settimeofday() Refused(EPERM, HOST);
    165 mount(source: Text, target: Path, kind: Text, flags: Long, data: Address) Effect;
    166 umount2(target: Path, flags) Effect;
    167 swapon() Refused(EPERM, HOST);
    168 swapoff() Refused(EPERM, HOST);
    169 reboot() Refused(EPERM, HOST);
    170 sethostname(name: In(Arg(1)), length) Effect;
    171 setdomainname(name: In(Arg(1)), length) Effect;
    172 iopl() Refused(EPERM, HOST);
    173 ioperm() Refused(EPERM, HOST);
    174 create_module() Routine(ENOSYS, GONE);
    175 init_module() Refused(EPERM, HOST);
    176 delete_module() Refused(EPERM, HOST);
    177 get_kernel_syms() Routine(ENOSYS, GONE);
    178 query_module() Routine(ENOSYS, GONE);
    179 quotactl() Refused(EPERM, HOST);
    180 nfsservctl() Routine(ENOSYS, GONE);
    181 getpmsg() Routine(ENOSYS, GONE);
    182 putpmsg() Routine(ENOSYS, GONE);
    183 afs_syscall() Routine(ENOSYS, GONE);
    184 tuxcall() Routine(ENOSYS, GONE);
    185 security() Routine(ENOSYS, GONE);
    186 gettid() Input, FAST;
    187 readahead(fd, offset: Long, count) Input, FAST;
    188 setxattr(path: Path, name: Text, value: In(Arg(3)), size, flags) Effect;
    189 lsetxattr(path: Path, name: Text, value: In(Arg(3)), size, flags) Effect;
    190 fsetxattr(fd, name: Text, value: In(Arg(3)), size, flags) Effect, FAST;
    191 getxattr(path: Path, name: Text, value: Out(UpTo(3)), size) Input, FAST;
    192 lgetxattr(path: Path, name: Text, value: Out(UpTo(3)), size) Input, FAST;
    193 fgetxattr(fd, name: Text, value: Out(UpTo(3)), size) Input, FAST;
    194 listxattr(path: Path, list: Out(UpTo(2)), size) Input, FAST;
    195 llistxattr(path: Path, list: Out(UpTo(2)), size) Input, FAST;
    196 flistxattr(fd, list: Out(UpTo(2)), size) Input, FAST;
    197 removexattr(path: Path, name: Text) Effect;
    198 lremovexattr(path: Path, name: Text) Effect;
    199 fremovexattr(fd, name: Text) Effect;
    200 tkill(tid, signal) Signal;
    201 time(time: LONG) Input, FAST;
    202 futex(word, operation, value, timeout, other, mask) ByCommand(1, 0x7f, ENOSYS);
    203 sched_setaffinity(pid, size, mask: Given(Arg(1))) Process;
    204 sched_getaffinity(pid, size, mask: Out(UpTo(1))) Input, FAST;
    205 set_thread_area() Refused(ENOSYS, PROCESSOR);
    206 io_setup() Refused(ENOSYS, UNSEEN);
    207 io_destroy() Refused(ENOSYS, UNSEEN);
    208 io_getevents() Refused(ENOSYS, UNSEEN);
    209 io_submit() Refused(ENOSYS, UNSEEN);
    210 io_cancel() Refused(ENOSYS, UNSEEN);
    211 get_thread_area() Refused(ENOSYS, PROCESSOR);
    212 lookup_dcookie() Routine(ENOSYS, GONE);
    213 epoll_create(size) Effect;
    214 epoll_ctl_old() Routine(ENOSYS, GONE);
    215 epoll_wait_old() Routine(ENOSYS, GONE);
    216 remap_file_pages() Refused(ENOSYS, "it is obsolete; mmap does the same");
    217 getdents64(fd, buf: Out(ItemsUpTo(2, 1)), count) Input, FAST;
    218 set_tid_address(address: Address) Process;
    219 restart_syscall() Signal, BLOCKS;
    220 semtimedop(id, operations: In(Items(2, 6)), count, timeout: WHEN) Effect, BLOCKS;
    221 fadvise64(fd, offset: Long, length: Long, advice) Input, FAST;
    222 timer_create(clock, event: Given(One(Sigevent)), id: INT) Signal;
    223 timer_settime(id, flags, new: NEW_TIMER, old: TIMER) Signal;
    224 timer_gettime(id, value: TIMER) Input, FAST;
    225 timer_getoverrun(id) Input, FAST;
    226 timer_delete(id) Signal;
    227 clock_settime(clock, time: WHEN) Effect;
    228 clock_gettime(clock, time: TIME) Input, FAST;
    229 clock_getres(clock, resolution: TIME) Input, FAST;
    230 clock_nanosleep(clock, flags, time: WHEN, left: TIME_LEFT) Input, BLOCKS;
    231 exit_group(status) Process;
    232 epoll_wait(fd, events: EVENTS, count, timeout: Millis) Input, FAST, BLOCKS;
    233 epoll_ctl(fd, operation, target, event: Given(One(EpollEvent))) Effect, FAST;
    234 tgkill(pid, tid, signal) Signal;
    235 utimes(path: Path, times: TIMES) Effect;
    236 vserver() Routine(ENOSYS, GONE);
    237 mbind(address: Address, length: Long, mode, nodes: Address, count, flags) Mapping;
    238 set_mempolicy(mode, nodes: Address, count) Mapping;
    239 get_mempolicy(mode: INT, nodes: Out(Bits(2)), count, address: Address, flags) Input;
    240 mq_open(name: Path, flags, mode, attributes: Address) Effect;
    241 mq_unlink(name: Path) Effect;
    242 mq_timedsend(fd, message: In(Arg(2)), size, priority, timeout: WHEN) Effect, BLOCKS;
    243 mq_timedreceive(fd, message: Out(UpTo(2)), size, priority: INT, timeout: WHEN) Input, BLOCKS;
    244 mq_notify(fd, event: Given(One(Sigevent))) Signal;
    245 mq_getsetattr(fd, new: Given(Bytes(8)), old: Out(Bytes(64))) Effect;
    246 kexec_load() Refused(EPERM, HOST);
    247 waitid(kind, id, info: InOut(Loose(28)), options, usage: USAGE) Process, BLOCKS;
    248 add_key() Refused(ENOSYS, KEYS);
    249 request_key() Refused(ENOSYS, KEYS);
    250 keyctl() Refused(ENOSYS, KEYS);
    251 ioprio_set(which, who, priority) Process;
    252 ioprio_get(which, who) Input;
    253 inotify_init() Effect;
    254 inotify_add_watch(fd, path: Path, mask) Effect, FAST;
    255 inotify_rm_watch(fd, watch) Effect, FAST;
    256 migrate_pages(pid, count, old: Address, new: Address) Mapping;
    257 openat(dir, path: Path, flags, mode) Effect, FAST, BLOCKS, OPENS;
    258 mkdirat(dir, path: Path, mode) Effect;
    259 mknodat(dir, path: Path, mode, device) Effect;
    260 fchownat(dir, path: Path, owner, group, flags) Effect;
    261 futimesat(dir, path: Path, times: TIMES) Effect;
    262 newfstatat(dir, path: Path, buf: STAT, flags) Input, FAST;
    263 unlinkat(dir, path: Path, flags) Effect;
    264 renameat(dir, old: Path, new_dir, new: Path) Effect;
    265 linkat(dir, old: Path, new_dir, new: Path, flags) Effect;
    266 symlinkat(target: Path, dir, path: Path) Effect;
    267 readlinkat(dir, path: Path, buf: Out(UpTo(3)), size) Input, FAST;
    268 fchmodat(dir, path: Path, mode) Effect;
    269 faccessat(dir, path: Path, mode) Input, FAST;
    270 pselect6(count, readable: FD_SET, writable: FD_SET, urgent: FD_SET, timeout: TIMEOUT, mask: Address) Input, BLOCKS;
    271 ppoll(fds: InOut(Each(1, Pollfd)), count, timeout: TIMEOUT, mask: MASK, size) Input, BLOCKS;
    272 unshare(flags) Process;
    273 set_robust_list(head: Address, size) Process;
    274 get_robust_list(pid, head: Out(One(Pointer)), size: LONG) Input;
    275 splice(from: Source, offset: POSITION, to: Sink, to_offset: POSITION, count: Long, flags) Effect, BLOCKS;
    276 tee(from: Source, to: Sink, count: Long, flags) Effect, BLOCKS;
    277 sync_file_range(fd, offset: Long, count: Long, flags) Effect, FAST;
    278 vmsplice() Refused(ENOSYS, "the pipe would read the program's memory after the call has returned");
    279 move_pages(pid, count, pages: Address, nodes: Address, status: Out(Items(1, 4)), flags) Mapping, PARTIAL;
    280 utimensat(dir, path: Path, times: TIMES, flags) Effect, FAST;
    281 epoll_pwait(fd, events: EVENTS, count, timeout: Millis, mask: MASK, size) Input, FAST, BLOCKS;
    282 signalfd(fd, mask: MASK, size) Signal;
    283 timerfd_create(clock, flags) Effect;
    284 eventfd(count) Effect;
    285 fallocate(fd: Sink, mode, offset: Long, length: Long) Effect;
    286 timerfd_settime(fd, flags, new: NEW_TIMER, old: TIMER) Effect, FAST;
    287 timerfd_gettime(fd, value: TIMER) Input, FAST;
    288 accept4(fd, address: OutSized, length: Address, flags) Connection, BLOCKS, OPENS;
    289 signalfd4(fd, mask: MASK, size, flags) Signal;
    290 eventfd2(count, flags) Effect;
    291 epoll_create1(flags) Effect;
    292 dup3(fd, new, flags) Effect, OPENS;
    293 pipe2(fds: PAIR, flags) Effect;
    294 inotify_init1(flags) Effect;
    295 preadv(fd: Source, vector: OutVec, count, offset: Offset) Input, FAST, BLOCKS;
    296 pwritev(fd: Sink, vector: InVec, count, offset: Offset) Effect, FAST, BLOCKS;
    297 rt_tgsigqueueinfo(pid, tid, signal, info: SIGINFO) Signal;
    298 perf_event_open() Refused(ENOSYS, UNSEEN);
    299 recvmmsg(fd: Source, messages: OutMessages, count, flags, timeout: TIMEOUT) Input, BLOCKS;
    300 fanotify_init() Refused(EPERM, HOST);
    301 fanotify_mark() Refused(EPERM, HOST);
    302 prlimit64(pid, resource, new: NEW_LIMIT, old: LIMIT) Process;
    303 name_to_handle_at(dir, path: Path, handle: InOut(Loose(136)), mount: InOut(Loose(8)), flags) Input;
    304 open_by_handle_at() Refused(EPERM, HOST);
    305 clock_adjtime(clock, buf: InOut(Loose(208))) Input;
    306 syncfs(fd) Effect, BLOCKS;
    307 sendmmsg(fd: Sink, messages: InMessages, count, flags) Effect, BLOCKS;
    308 setns(fd, kind) Process;
    309 getcpu(cpu: INT, node: INT) Input, FAST;
    310 process_vm_readv(pid, local: OutVec, count, remote: Address, remote_count, flags) Input;
    311 process_vm_writev() Refused(EPERM, OTHERS);
    312 kcmp(pid, other, kind, index, other_index) Input;
    313 finit_module() Refused(EPERM, HOST);
    314 sched_setattr(pid, attributes: InOut(Bytes(4)), flags) Process;
    315 sched_getattr(pid, attributes: Out(Arg(2)), size, flags) Input;
    316 renameat2(dir, old: Path, new_dir, new: Path, flags) Effect;
    317 seccomp(operation, flags, arg) ByCommand(0, !0, EINVAL);
    318 getrandom(buf: Out(UpTo(1)), count, flags) Input, FAST;
    319 memfd_create(name: Text, flags) Effect, OPENS;
    320 kexec_file_load() Refused(EPERM, HOST);
    321 bpf() Refused(EPERM, HOST);
    322 execveat(dir, path: Text, argv: Texts, envp: Texts, flags) Process;
    323 userfaultfd() Refused(ENOSYS, UNSEEN);
    324 membarrier(command, flags, cpu) Input, FAST;
    325 mlock2(address: Address, length: Long, flags) Mapping;
    326 copy_file_range(from: Source, offset: POSITION, to: Sink, to_offset: POSITION, count: Long, flags) Effect, FAST;
    327 preadv2(fd: Source, vector: OutVec, count, offset: Offset, high, flags) Input, FAST, BLOCKS;
    328 pwritev2(fd: Sink, vector: InVec, count, offset: Offset, high, flags) Effect, BLOCKS;
    329 pkey_mprotect() Refused(ENOSYS, PROCESSOR);
    330 pkey_alloc() Routine(ENOSPC, PROCESSOR);
    331 pkey_free() Refused(EINVAL, PROCESSOR);
    332 statx(dir, path: Path, flags, mask, buf: Out(Bytes(256))) Input, FAST;
    333 io_pgetevents() Refused(ENOSYS, UNSEEN);
    334 rseq() Routine(ENOSYS, UNSEEN);
    335 uretprobe() Refused(ENOSYS, "only the kernel's probes call it");
    336 uprobe() Refused(ENOSYS, "only the kernel's probes call it");
    424 pidfd_send_signal(fd, signal, info: SIGINFO, flags) Signal;
    425 io_uring_setup() Refused(ENOSYS, UNSEEN);
    426 io_uring_enter() Refused(ENOSYS, UNSEEN);
    427 io_uring_register() Refused(ENOSYS, UNSEEN);
    428 open_tree() Routine(ENOSYS, MOUNT);
    429 move_mount() Routine(ENOSYS, MOUNT);
    430 fsopen() Routine(ENOSYS, MOUNT);
    431 fsconfig() Routine(ENOSYS, MOUNT);
    432 fsmount() Routine(ENOSYS, MOUNT);
    433 fspick() Routine(ENOSYS, MOUNT);
    434 pidfd_open(pid, flags) Process;
    435 clone3() Routine(ENOSYS, OLDER);
    436 close_range(first, last, flags) Effect;
    437 openat2(dir, path: Path, how: In(Arg(3)), size) Effect, BLOCKS, OPENS;
    438 pidfd_getfd(process, fd, flags) Effect, OPENS;
    439 faccessat2(dir, path: Path, mode, flags) Input, FAST;
    440 process_madvise() Refused(ENOSYS, OTHERS);
    441 epoll_pwait2(fd, events: EVENTS, count, timeout: WHEN, mask: MASK, size) Input, BLOCKS;
    442 mount_setattr() Routine(ENOSYS, MOUNT);
    443 quotactl_fd() Refused(EPERM, HOST);
    444 landlock_create_ruleset(attributes: Given(Arg(1)), size, flags) Process;
    445 landlock_add_rule(fd, kind, rule: Given(Bytes(12)), flags) Process;
    446 landlock_restrict_self(fd, flags) Process;
    447 memfd_secret() Refused(ENOSYS, "the recorder could not read that memory");
    448 process_mrelease(fd, flags) Process;
    449 futex_waitv(waiters: Address, count, flags, timeout: WHEN, clock) Input, BLOCKS;
    450 set_mempolicy_home_node(address: Address, length: Long, node, flags) Mapping;
    451 cachestat(fd, range: Given(Bytes(16)), counts: Out(Bytes(40)), flags) Input;
    452 fchmodat2(dir, path: Path, mode, flags) Effect;
    453 map_shadow_stack() Refused(ENOSYS, PROCESSOR);
    454 futex_wake(word: Address, mask, count, flags) Effect;
    455 futex_wait(word: Address, value, mask, flags, timeout: WHEN, clock) Input, BLOCKS;
    456 futex_requeue(waiters: Address, flags, wake, requeue) Effect;
    457 statmount(request: Given(Bytes(24)), buf: Out(Arg(2)), size, flags) Input;
    458 listmount(request: Given(Bytes(24)), ids: Out(ItemsUpTo(2, 8)), count, flags) Input;
    459 lsm_get_self_attr(attribute, context: OutSized, size: Length, flags) Input, PARTIAL;
    460 lsm_set_self_attr(attribute, context: Given(Arg(2)), size, flags) Process;
    461 lsm_list_modules(ids: OutSized, size: Length, flags) Input;
    462 mseal() Refused(ENOSYS, "the recorder changes the protection of generated code");
    463 setxattrat() Routine(ENOSYS, OLDER);
    464 getxattrat() Routine(ENOSYS, OLDER);
    465 listxattrat() Routine(ENOSYS, OLDER);
    466 removexattrat() Routine(ENOSYS, OLDER);
    467 open_tree_attr() Routine(ENOSYS, MOUNT);
    468 file_getattr(dir, path: Path, attributes: Out(Arg(3)), size, flags) Input;
    469 file_setattr(dir, path: Path, attributes: Given(Arg(3)), size, flags) Effect;
    470 listns() Refused(ENOSYS, "a box has no use for the host's namespaces");
    471 rseq_slice_yield() Refused(ENOSYS, UNSEEN);
}
