/* main SEED [thread]: the cases for the table's rows. It must run in a box, whose files, processes, IPC objects and
 * loopback are all that it uses. With a second thread, the results of a call that may block go through scratch memory. */
#include "odd.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <mqueue.h>
#include <net/if.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/timerfd.h>
#include <sys/timex.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <termios.h>

#define DATA "forty-four bytes, which is no round number.\n"
#define HERE AT_FDCWD
#define moment() given(struct timespec, 0, 1000)
#define no_signals() given(long, 0)
#define two_times() given(struct timespec[2], {1, 2}, {3, 4})
#define vector(part) given(struct iovec[2], {part(8), size(8)}, {part(24), size(24)})

static void *data(size_t length) {
    return in(DATA, length);
}

/* The monitor lets the agent use a descriptor once it has seen that used. */
static int readable(int fd) {
    check(!read(fd, fill, 0) && !read(fd, fill, 0));
    return measured(fd);
}

static int old_file(void) {
    return open("old", O_RDONLY);
}

static int new_file(void) {
    return open("changed", O_RDWR | O_CREAT, 0600);
}

static void *absent(void) {
    remove("absent");
    return text("absent");
}

static void *present(void) {
    check(!mknod("present", S_IFREG | 0600, 0) || errno == EEXIST);
    return text("present");
}

static int pipe_end(int which) {
    int ends[2];
    check(!pipe(ends) && write(ends[1], DATA, 44) == 44);
    readable(ends[0]);
    return ends[which];
}

static int counter(void) {
    return eventfd(5, EFD_NONBLOCK);
}

static void files(void) {
    int old = keep(old_file()), changed = keep(new_file());
    CALL(EXACT, read, old_file(), out(32), size(32));
    CALL(EXACT, read, pipe_end(0), out(32), size(32));
    CALL(EXACT, read, counter(), out(8), size(8));
    CALL(EXACT, pread64, old, out(32), size(32), 3);
    CALL(EXACT, readv, pipe_end(0), vector(out), size(2));
    CALL(EXACT, preadv, old, vector(out), size(2), 3);
    CALL(EXACT, preadv2, pipe_end(0), vector(out), 2, -1);
    CALL(EXACT, write, pipe_end(1), data(32), size(32));
    CALL(EXACT, pwrite64, changed, data(32), size(32), 3);
    CALL(EXACT, writev, pipe_end(1), vector(data), size(2));
    CALL(EXACT, pwritev, changed, vector(data), 2, 3);
    CALL(EXACT, pwritev2, changed, vector(data), 2, -1);
    CALL(EXACT, sendfile, pipe_end(1), old, given(long, 3), size(16));
    CALL(EXACT, splice, old, given(long, 3), pipe_end(1), 0, size(16));
    CALL(EXACT, splice, pipe_end(0), 0, changed, given(long, 3), size(16));
    CALL(EXACT, tee, pipe_end(0), pipe_end(1), size(16));
    CALL(EXACT, copy_file_range, old, given(long, 3), changed, given(long, 5), size(16));
    CALL(EXACT, open, text("old"), O_RDONLY);
    CALL(EXACT, openat, HERE, absent(), O_WRONLY | O_CREAT, 0600);
    CALL(EXACT, openat2, HERE, text("old"), given(long[3], O_RDONLY), size(24));
    CALL(EXACT, creat, absent(), 0600);
    CALL(EXACT, memfd_create, text("name"));
    CALL(EXACT, pipe, out(8));
    CALL(EXACT, pipe2, out(8), O_CLOEXEC);
    CALL(EXACT, close, old_file());
    CALL(EXACT, close_range, 3, 9);
    CALL(EXACT, dup, old);
    CALL(EXACT, dup2, old, 9);
    CALL(EXACT, dup3, old, 9, O_CLOEXEC);
    CALL(EXACT, lseek, old, -3, SEEK_END);
    CALL(EXACT, flock, old, LOCK_SH);
    CALL(EXACT, fsync, pipe_end(1));
    CALL(EXACT, fdatasync, pipe_end(1));
    CALL(EXACT, sync_file_range, changed);
    CALL(EXACT, readahead, old, 0, 8);
    CALL(EXACT, fadvise64, old);
    CALL(EXACT, fallocate, changed, 0, 0, 64);
    CALL(EXACT, ftruncate, changed, 7);
    CALL(VARIES, cachestat, old, given(long[2], 0), out(40));

#define FCNTL(command, ...) SECOND(EXACT, fcntl, #command, __VA_ARGS__)
#define lock() given(struct flock, .l_type = F_RDLCK, .l_len = 4)
    FCNTL(F_DUPFD, old, 7); FCNTL(F_DUPFD_CLOEXEC, old, 7); FCNTL(F_DUPFD_QUERY, old, old); FCNTL(F_CREATED_QUERY, old);
    FCNTL(F_SETFD, old, FD_CLOEXEC); FCNTL(F_GETFD, old); FCNTL(F_SETFL, old, O_NONBLOCK); FCNTL(F_GETFL, old);
    FCNTL(F_GETLK, old, lock()); FCNTL(F_SETLK, old, lock()); FCNTL(F_SETLKW, old, lock());
    FCNTL(F_OFD_GETLK, old, lock()); FCNTL(F_OFD_SETLK, old, lock()); FCNTL(F_OFD_SETLKW, old, lock());
    FCNTL(F_SETOWN, old, 0); FCNTL(F_GETOWN, old); FCNTL(F_SETSIG, old, SIGURG); FCNTL(F_GETSIG, old);
    FCNTL(F_SETOWN_EX, old, given(struct f_owner_ex, F_OWNER_PID)); FCNTL(F_GETOWN_EX, old, out(8));
    FCNTL(F_SETLEASE, old, F_UNLCK); FCNTL(F_GETLEASE, old); FCNTL(F_NOTIFY, open(".", O_RDONLY), 0);
    FCNTL(F_SETPIPE_SZ, pipe_end(1), PAGE); FCNTL(F_GETPIPE_SZ, pipe_end(1));
    FCNTL(F_ADD_SEALS, memfd_create("", MFD_ALLOW_SEALING), F_SEAL_GROW); FCNTL(F_GET_SEALS, memfd_create("", 0));
    FCNTL(F_SET_RW_HINT, changed, given(long, 2)); FCNTL(F_GET_RW_HINT, changed, out(8));
}

static void names(void) {
    int file = keep(new_file());
    check(!symlink("a target of some length", "link") && !mkdir("folder", 0700) && !symlink("x", "folder/entry"));
    CALL(VARIES, stat, text("old"), out(144));
    CALL(VARIES, lstat, text("link"), out(144));
    CALL(VARIES, fstat, file, out(144));
    CALL(VARIES, newfstatat, HERE, text("old"), out(144));
    CALL(VARIES, statx, HERE, text("old"), 0, STATX_BASIC_STATS, out(256));
    CALL(VARIES, statfs, text("old"), out(120));
    CALL(VARIES, fstatfs, file, out(120));
    CALL(VARIES, ustat, 0, out(32));
    CALL(VARIES, file_getattr, HERE, text("changed"), out(24), size(24));
    CALL(EXACT, file_setattr, HERE, text("changed"), given(long[3], 0), size(24));
    CALL(VARIES, name_to_handle_at, HERE, text("/dev/null"), given(int[34], size(128)), out(4));
    CALL(VARIES, listmount, given(long[3], 24, -1), out(16), size(2));
    long mount = 0;
    syscall(NR_listmount, (long[3]){24, -1}, &mount, 1, 0);
    CALL(VARIES, statmount, given(long[3], 24, mount, 3), out(1024), size(1024));
    CALL(VARIES, getdents, open("folder", O_RDONLY), out(96), size(96));
    CALL(VARIES, getdents64, open("folder", O_RDONLY), out(96), size(96));
    CALL(EXACT, getcwd, out(32), size(512));
    CALL(EXACT, readlink, text("link"), out(16), size(32));
    CALL(EXACT, readlinkat, HERE, text("link"), out(16), size(32));
    CALL(EXACT, access, text("old"), R_OK);
    CALL(EXACT, faccessat, HERE, text("old"), W_OK);
    CALL(EXACT, faccessat2, HERE, text("old"), X_OK);
    CALL(EXACT, chdir, text("."));
    CALL(EXACT, fchdir, open(".", O_RDONLY));
    CALL(EXACT, chroot, text("/"));
    CALL(EXACT, mkdir, absent(), 0700);
    CALL(EXACT, mkdirat, HERE, absent(), 0700);
    CALL(EXACT, mknod, absent(), S_IFIFO | 0600);
    CALL(EXACT, mknodat, HERE, absent(), S_IFIFO | 0600);
    CALL(EXACT, rmdir, text("folder"));
    CALL(EXACT, unlink, present());
    CALL(EXACT, unlinkat, HERE, present());
    CALL(EXACT, rename, present(), absent());
    CALL(EXACT, renameat, HERE, present(), HERE, absent());
    CALL(EXACT, renameat2, HERE, present(), HERE, absent(), RENAME_NOREPLACE);
    CALL(EXACT, link, present(), absent());
    CALL(EXACT, linkat, HERE, present(), HERE, absent());
    CALL(EXACT, symlink, text("target"), absent());
    CALL(EXACT, symlinkat, text("target"), HERE, absent());
    CALL(EXACT, truncate, text("changed"), 3);
    CALL(EXACT, chmod, text("changed"), 0600);
    CALL(EXACT, fchmod, file, 0600);
    CALL(EXACT, fchmodat, HERE, text("changed"), 0600);
    CALL(EXACT, fchmodat2, HERE, text("changed"), 0600);
    CALL(EXACT, chown, text("changed"), -1, -1);
    CALL(EXACT, lchown, text("link"), -1, -1);
    CALL(EXACT, fchown, file, -1, -1);
    CALL(EXACT, fchownat, HERE, text("changed"), -1, -1);
    CALL(EXACT, utime, text("changed"), given(long[2], 1, 2));
    CALL(EXACT, utimes, text("changed"), two_times());
    CALL(EXACT, futimesat, HERE, text("changed"), two_times());
    CALL(EXACT, utimensat, HERE, text("changed"), two_times());
    CALL(EXACT, setxattr, text("changed"), text("user.a"), data(16), size(16));
    CALL(EXACT, lsetxattr, text("changed"), text("user.b"), data(16), 16);
    CALL(EXACT, fsetxattr, file, text("user.c"), data(16), 16);
    CALL(EXACT, getxattr, text("changed"), text("user.b"), out(16), size(16));
    CALL(EXACT, lgetxattr, text("changed"), text("user.b"), out(16), size(16));
    CALL(EXACT, fgetxattr, file, text("user.b"), out(16), size(16));
    CALL(EXACT, listxattr, text("changed"), out(20), size(32));
    CALL(EXACT, llistxattr, text("changed"), out(20), size(32));
    CALL(EXACT, flistxattr, file, out(20), size(32));
    CALL(EXACT, removexattr, text("changed"), text("user.a"));
    CALL(EXACT, lremovexattr, text("changed"), text("user.b"));
    CALL(EXACT, fremovexattr, file, text("user.c"));
    CALL(EXACT, inotify_init);
    CALL(EXACT, inotify_init1, IN_CLOEXEC);
    CALL(EXACT, inotify_add_watch, inotify_init(), text("old"), IN_OPEN);
    CALL(EXACT, inotify_rm_watch, inotify_init(), 1);
}

static const struct sockaddr_un NAME = {AF_UNIX, "\0a name"}, OTHER_NAME = {AF_UNIX, "\0another name"};

static int named(int type, const struct sockaddr_un *name) {
    int fd = socket(AF_UNIX, type, 0);
    check(!bind(fd, (void *)name, 18));
    return fd;
}

/* A socket with three datagrams to read, from a sender that has a name. Each brings its sender's credentials. */
static int datagrams(void) {
    int fd = named(SOCK_DGRAM | SOCK_NONBLOCK, &NAME), sender = named(SOCK_DGRAM, &OTHER_NAME);
    check(!setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, 4));
    for (int length = 40; length > 10; length -= 10) check(sendto(sender, DATA, length, 0, (void *)&NAME, 18) == length);
    return readable(fd);
}

static int listening(void) {
    int fd = named(SOCK_STREAM, &NAME);
    check(!listen(fd, 1) && !connect(named(SOCK_STREAM, &OTHER_NAME), (void *)&NAME, 18));
    return fd;
}

static int stream_end(int which) {
    int ends[2];
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && write(ends[1], DATA, 44) == 44);
    readable(ends[0]);
    return ends[which];
}

static int tcp_with_data(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(server, (void *)&address, 16) && !listen(server, 1) && !getsockname(server, (void *)&address, &(socklen_t){16}));
    check(!connect(client, (void *)&address, 16) && write(accept(server, 0, 0), DATA, 44) == 44);
    check(poll(&(struct pollfd){client, POLLIN}, 1, -1) == 1);
    return readable(client);
}

static int filtered(void) {
    struct sock_filter program[] = {BPF_STMT(BPF_LD, 1), BPF_STMT(BPF_LD, 2), BPF_STMT(BPF_RET, 3)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    check(!setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){3, program}, sizeof(struct sock_fprog)));
    return fd;
}

#define GROUP {htonl(0xe8000001)}
#define LOOPBACK {htonl(INADDR_LOOPBACK)}

/* A member of a multicast group on loopback, for three sources. */
static int member(void) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    for (int last = 2; last < 5; last++) {
        struct ip_mreq_source request = {GROUP, LOOPBACK, {htonl(0x7f000000 + last)}};
        check(!setsockopt(fd, IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP, &request, sizeof request));
    }
    return fd;
}

static void sockets(void) {
#define to_receive {out(18), size(32), vector(out), size(2), out(32), size(32)}
#define to_send {.msg_iov = vector(data), size(2)}
#define to_receive_plainly {.msg_iov = given(struct iovec, out(32), 32), 1}
    CALL(EXACT, socket, AF_UNIX, SOCK_STREAM);
    CALL(EXACT, socketpair, AF_UNIX, SOCK_STREAM, 0, out(8));
    CALL(EXACT, bind, socket(AF_UNIX, SOCK_DGRAM, 0), in(&NAME, 18), size(18));
    CALL(EXACT, listen, named(SOCK_STREAM, &NAME), 1);
    CALL(EXACT, connect, (named(SOCK_DGRAM, &NAME), socket(AF_UNIX, SOCK_DGRAM, 0)), in(&NAME, 18), size(18));
    CALL(EXACT, accept, listening(), out(18), room(32));
    CALL(EXACT, accept4, listening(), out(18), room(32), SOCK_CLOEXEC);
    CALL(EXACT, shutdown, stream_end(0), SHUT_WR);
    CALL(EXACT, getsockname, named(SOCK_DGRAM, &NAME), out(18), room(32));
    CALL(EXACT, getsockname, named(SOCK_DGRAM, &NAME), 0, room(32));
    CALL(EXACT, getpeername, accept(listening(), 0, 0), out(18), room(32));
    CALL(EXACT, getpeername, accept(listening(), 0, 0), 0, room(32));
    CALL(EXACT, sendto, stream_end(1), data(32), size(32));
    CALL(EXACT, sendto, datagrams(), data(32), 32, 0, in(&NAME, 18), size(18));
    CALL(EXACT, sendmsg, stream_end(1), given(struct msghdr[1], to_send));
    CALL(EXACT, sendmmsg, stream_end(1), given(struct mmsghdr[2], {to_send}, {{.msg_iov = given(struct iovec, data(8), 8), 1}}), size(2));
    CALL(EXACT, read, datagrams(), out(32), size(32));
    CALL(EXACT, recvfrom, datagrams(), out(32), size(32), 0, out(18), room(32));
    CALL(EXACT, recvfrom, datagrams(), out(32), size(32), MSG_TRUNC);
    CALL(EXACT, recvfrom, stream_end(0), out(32), size(32), MSG_PEEK | MSG_DONTWAIT, out(18), room(32));
    CALL(EXACT, recvfrom, tcp_with_data(), out(32), size(32), MSG_DONTWAIT);
    CALL(EXACT, recvfrom, tcp_with_data(), out(32), size(32), MSG_TRUNC);
    CALL(EXACT, recvmsg, tcp_with_data(), given(struct msghdr[1], to_receive_plainly), MSG_TRUNC);
    CALL(EXACT, recvmsg, datagrams(), given(struct msghdr[1], to_receive));
    CALL(VARIES, recvmmsg, datagrams(), given(struct mmsghdr[2], {to_receive}, {to_receive_plainly}), size(2), 0, given(long[2], 99));
    CALL(EXACT, setsockopt, stream_end(0), SOL_SOCKET, SO_LINGER, given(struct linger, 0), size(8));
    CALL(EXACT, getsockopt, stream_end(0), SOL_SOCKET, SO_LINGER, out(8), room(8));
    CALL(EXACT, getsockopt, stream_end(0), SOL_SOCKET, SO_PEERGROUPS, out(8), room(8));
    CALL(EXACT, getsockopt, stream_end(0), SOL_SOCKET, SO_PEERSEC, out(8), room(2));
    CALL(EXACT, getsockopt, filtered(), SOL_SOCKET, SO_GET_FILTER, out(24), room(3));
    CALL(EXACT, getsockopt, filtered(), SOL_SOCKET, SO_GET_FILTER, 0, room(3));
    CALL(EXACT, getsockopt, member(), IPPROTO_IP, IP_MSFILTER, given(struct ip_msfilter, GROUP, LOOPBACK, 0, 3), room(16));
}

static void devices(void) {
    int master = keep(posix_openpt(O_RDWR | O_NOCTTY)), file = keep(new_file()), udp = keep(socket(AF_INET, SOCK_DGRAM, 0));
    check(!unlockpt(master) && setsid() > 0 && signal(SIGHUP, SIG_IGN) != SIG_ERR);
    int tty = keep(open(ptsname(master), O_RDWR | O_NOCTTY)), poller = keep(epoll_create1(0));
    char settings[44] = {0};
    check(!ioctl(tty, code("ioctl TCGETS2"), settings));

#define IOCTL(command, ...) SECOND(EXACT, ioctl, #command, __VA_ARGS__)
#define GET(command, fd) SECOND(EXACT, ioctl, #command, fd, out(16))
#define GET_ANY(command, fd) SECOND(VARIES, ioctl, #command, fd, out(16))
#define SET(command, fd, value) SECOND(EXACT, ioctl, #command, fd, given(long[4], value))
#define SET_TERMINAL(command) SECOND(EXACT, ioctl, #command, tty, in(settings, sizeof settings))
#define INTERFACE(command) SECOND(EXACT, ioctl, #command, udp, given(struct ifreq, .ifr_name = "lo", .ifr_ifindex = 1))
    IOCTL(TIOCSCTTY, tty); GET_ANY(TIOCGPGRP, tty); SET(TIOCSPGRP, tty, getpid()); GET_ANY(TIOCGSID, tty); IOCTL(TIOCNOTTY, tty);
    GET(TCGETS, tty); SET_TERMINAL(TCSETS); SET_TERMINAL(TCSETSW); SET_TERMINAL(TCSETSF);
    GET(TCGETS2, tty); SET_TERMINAL(TCSETS2); SET_TERMINAL(TCSETSW2); SET_TERMINAL(TCSETSF2);
    GET(TCGETA, tty); SET_TERMINAL(TCSETA); SET_TERMINAL(TCSETAW); SET_TERMINAL(TCSETAF); GET(TIOCGLCKTRMIOS, tty);
    IOCTL(TCSBRK, tty, 1); IOCTL(TCSBRKP, tty); IOCTL(TIOCSBRK, tty); IOCTL(TIOCCBRK, tty); IOCTL(TCXONC, tty, TCOON);
    IOCTL(TCFLSH, tty, TCIFLUSH); IOCTL(TIOCEXCL, tty); GET(TIOCGEXCL, tty); IOCTL(TIOCNXCL, tty); GET(TIOCOUTQ, tty);
    SET(TIOCSWINSZ, tty, 0x500018); GET(TIOCGWINSZ, tty); SET(TIOCSETD, tty, 0); GET(TIOCGETD, tty); GET(TIOCGDEV, tty);
    GET(TIOCMGET, tty); SET(TIOCMBIS, tty, 0); SET(TIOCMBIC, tty, 0); SET(TIOCMSET, tty, 0); GET(TIOCGICOUNT, tty);
    SET(TIOCSSOFTCAR, tty, 1); GET(TIOCGSOFTCAR, tty); GET(TIOCGSERIAL, tty); GET(KDGKBTYPE, tty);
    SET(TIOCPKT, master, 1); GET(TIOCGPKT, master); SET(TIOCSPTLCK, master, 0); GET(TIOCGPTLCK, master);
    GET(TIOCGPTN, master); IOCTL(TIOCGPTPEER, master, O_RDWR | O_NOCTTY); IOCTL(TIOCSIG, master, SIGINT);

    GET(FIONREAD, pipe_end(0)); SET(FIONBIO, udp, 1); SET(FIOASYNC, udp, 0); IOCTL(FIOCLEX, udp); IOCTL(FIONCLEX, udp);
    SET(FIOSETOWN, udp, 0); GET(FIOGETOWN, udp); SET(SIOCSPGRP, udp, 0); GET(SIOCGPGRP, udp);
    GET(SIOCATMARK, stream_end(0)); GET(SIOCOUTQNSD, socket(AF_INET, SOCK_STREAM, 0));
    struct sockaddr_in own = {AF_INET, 0, LOOPBACK};
    check(!bind(udp, (void *)&own, 16) && !getsockname(udp, (void *)&own, &(socklen_t){16}));
    check(sendto(udp, "", 1, 0, (void *)&own, 16) == 1 && poll(&(struct pollfd){udp, POLLIN}, 1, -1) && recv(udp, settings, 1, 0) == 1);
    GET_ANY(SIOCGSTAMP, udp); GET_ANY(SIOCGSTAMPNS, udp); GET_ANY(SIOCGSTAMP_NEW, udp); GET_ANY(SIOCGSTAMPNS_NEW, udp);
    IOCTL(SIOCGIFCONF, udp, given(struct ifconf, size(80), {out(40)}));
    INTERFACE(SIOCGIFNAME); INTERFACE(SIOCGIFFLAGS); INTERFACE(SIOCSIFFLAGS); INTERFACE(SIOCGIFADDR); INTERFACE(SIOCGIFDSTADDR);
    INTERFACE(SIOCGIFBRDADDR); INTERFACE(SIOCGIFNETMASK); INTERFACE(SIOCGIFMETRIC); INTERFACE(SIOCGIFMTU);
    INTERFACE(SIOCGIFHWADDR); INTERFACE(SIOCGIFINDEX); INTERFACE(SIOCGIFTXQLEN); INTERFACE(SIOCGIFMAP);

    GET_ANY(FIOQSIZE, file); GET(FIGETBSZ, file); GET(FS_IOC_GETFLAGS, file); SET(FS_IOC_SETFLAGS, memfd_create("", 0), 0);
    GET_ANY(FS_IOC_GETVERSION, file); GET(FS_IOC_FSGETXATTR, file); SET(FS_IOC_FSSETXATTR, memfd_create("", 0), 0);
    GET_ANY(FS_IOC_GETFSLABEL, file); GET_ANY(FS_IOC_GETFSUUID, memfd_create("", 0));
    GET_ANY(RNDGETENTCNT, open("/dev/urandom", O_RDONLY)); SET(TFD_IOC_SET_TICKS, timerfd_create(CLOCK_MONOTONIC, 0), 3);
    SET(EPIOCSPARAMS, poller, 0); GET(EPIOCGPARAMS, poller);
}

static int ready_poller(void) {
    int fd = epoll_create1(0);
    for (long tag = 1; tag < 3; tag++) check(!epoll_ctl(fd, EPOLL_CTL_ADD, counter(), &(struct epoll_event){EPOLLIN, {.u64 = tag}}));
    return fd;
}

static void ignore(int signal) {
    (void)signal;
}

static void waits(void) {
#define polled() given(struct pollfd[2], {counter(), POLLIN}, {counter(), POLLPRI})
#define selected() given(long[2], 1L << counter())
#define FUTEX(command, ...) SECOND(EXACT, futex, #command, __VA_ARGS__)
    CALL(EXACT, poll, polled(), size(2), 1);
    CALL(VARIES, ppoll, polled(), size(2), given(long[2], 0, 999999), no_signals(), size(8));
    CALL(VARIES, select, size(64), selected(), selected(), selected(), given(long[2], 0, 999));
    CALL(VARIES, pselect6, 64, selected(), selected(), 0, given(long[2], 0, 999999), given(long[2], (long)no_signals(), 8));
    CALL(EXACT, epoll_create, 1);
    CALL(EXACT, epoll_create1, 0);
    CALL(EXACT, epoll_ctl, epoll_create1(0), EPOLL_CTL_ADD, counter(), given(struct epoll_event, EPOLLIN));
    CALL(EXACT, epoll_wait, ready_poller(), out(24), size(2), 1);
    CALL(EXACT, epoll_pwait, ready_poller(), out(24), size(2), 1, no_signals(), 8);
    CALL(EXACT, epoll_pwait2, ready_poller(), out(24), size(2), moment(), no_signals(), 8);
    CALL(EXACT, eventfd, 1);
    CALL(EXACT, eventfd2, 1, EFD_CLOEXEC);
    CALL(EXACT, sched_yield);

    FUTEX(FUTEX_WAIT, given(int, 1), 2, moment()); FUTEX(FUTEX_WAIT_BITSET, given(int, 1), 2, moment(), 0, -1);
    FUTEX(FUTEX_WAKE, given(int, 1), 1); FUTEX(FUTEX_WAKE_BITSET, given(int, 1), 1, 0, 0, -1);
    FUTEX(FUTEX_REQUEUE, given(int, 1), 1, 1, given(int, 1)); FUTEX(FUTEX_CMP_REQUEUE, given(int, 1), 1, 1, given(int, 1), 1);
    FUTEX(FUTEX_WAKE_OP, given(int, 1), 1, 1, given(int, 1), 7 << 12);
    FUTEX(FUTEX_LOCK_PI, given(int, 0), 0, moment()); FUTEX(FUTEX_LOCK_PI2, given(int, 0), 0, moment());
    /* No task has this id, which the kernel finds out only after it has marked the lock. */
    FUTEX(FUTEX_LOCK_PI, given(int, 1 << 29), 0, moment());
    FUTEX(FUTEX_TRYLOCK_PI, given(int, 0)); FUTEX(FUTEX_UNLOCK_PI, given(int, gettid()));
    FUTEX(FUTEX_WAIT_REQUEUE_PI, given(int, 1), 2, moment(), given(int, 0));
    FUTEX(FUTEX_CMP_REQUEUE_PI, given(int, 1), 1, 1, given(int, 0), 1);
    CALL(EXACT, futex_wake, given(int, 1), 1, 1, 2);
    CALL(EXACT, futex_wait, given(int, 1), 2, 1, 2, moment(), CLOCK_MONOTONIC);
    CALL(EXACT, futex_waitv, given(long[3], 2, (long)given(int, 1), 2), size(1), 0, moment(), CLOCK_MONOTONIC);
    CALL(EXACT, futex_requeue, given(long[6], 1, (long)given(int, 1), 2, 1, (long)given(int, 1), 2), 0, 1, 1);

    every(5000, ignore);
    CALL(VARIES, nanosleep, given(long[2], 99), out(16));
    CALL(VARIES, clock_nanosleep, CLOCK_MONOTONIC, 0, given(long[2], 99), out(16));
    CALL(EXACT, rt_sigsuspend, no_signals(), size(8));
    CALL(EXACT, pause);
}

static void *pending(void) {
    check(!raise(SIGUSR1));
    return given(long, 1 << (SIGUSR1 - 1));
}

static void signals_and_clocks(void) {
#define queued() given(siginfo_t, .si_signo = SIGUSR1, .si_code = SI_QUEUE)
#define distant() given(long[4], 0, 0, 999)
    int self = getpid(), timer, timer_fd = keep(timerfd_create(CLOCK_MONOTONIC, 0));
    check(!syscall(NR_rt_sigprocmask, SIG_BLOCK, &(long){1 << (SIGUSR1 - 1)}, 0, 8));
    check(!syscall(NR_timer_create, CLOCK_MONOTONIC, 0, &timer));
    CALL(EXACT, rt_sigaction, SIGTRAP, given(long[4], (long)SIG_IGN, SA_RESTART), out(32), size(8));
    CALL(EXACT, rt_sigprocmask, SIG_BLOCK, given(long, 1 << (SIGUSR2 - 1)), out(8), size(8));
    CALL(EXACT, rt_sigtimedwait, pending(), out(128), moment(), size(8));
    CALL(EXACT, rt_sigqueueinfo, self, SIGUSR1, queued());
    CALL(EXACT, rt_tgsigqueueinfo, self, self, SIGUSR1, queued());
    CALL(EXACT, pidfd_send_signal, syscall(NR_pidfd_open, self, 0), SIGUSR1, queued());
    CALL(EXACT, rt_sigpending, out(8), size(8));
    CALL(EXACT, sigaltstack, given(stack_t, .ss_flags = SS_DISABLE), out(24));
    CALL(EXACT, signalfd, -1, no_signals(), size(8));
    CALL(EXACT, signalfd4, -1, no_signals(), 8);
    CALL(EXACT, kill, self, SIGUSR1);
    CALL(EXACT, tkill, self, SIGUSR1);
    CALL(EXACT, tgkill, self, self, SIGUSR1);
    CALL(EXACT, alarm, 0);
    CALL(VARIES, setitimer, ITIMER_REAL, distant(), out(32));
    CALL(VARIES, getitimer, ITIMER_REAL, out(32));
    CALL(EXACT, timer_create, CLOCK_MONOTONIC, given(struct sigevent, .sigev_notify = SIGEV_NONE), out(4));
    CALL(VARIES, timer_settime, timer, 0, distant(), out(32));
    CALL(VARIES, timer_gettime, timer, out(32));
    CALL(EXACT, timer_getoverrun, timer);
    CALL(EXACT, timer_delete, timer);
    CALL(EXACT, timerfd_create, CLOCK_MONOTONIC);
    CALL(VARIES, timerfd_settime, timer_fd, 0, distant(), out(32));
    CALL(VARIES, timerfd_gettime, timer_fd, out(32));
    CALL(VARIES, time, out(8));
    CALL(VARIES, times, out(32));
    CALL(VARIES, gettimeofday, out(16), out(8));
    CALL(VARIES, clock_gettime, CLOCK_MONOTONIC, out(16));
    CALL(EXACT, clock_getres, CLOCK_MONOTONIC, out(16));
    /* No one may set this clock, and these two only ask. */
    CALL(EXACT, clock_settime, CLOCK_MONOTONIC, moment());
    CALL(VARIES, adjtimex, given(struct timex, 0));
    CALL(VARIES, clock_adjtime, CLOCK_REALTIME, given(struct timex, 0));
}

/* Three pages, the middle one a hole. */
static char *holed(void) {
    char *pages = mmap((void *)0x20000000000, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    check(pages != MAP_FAILED && !munmap(pages + PAGE, PAGE));
    return pages;
}

static void memory(void) {
/* The advice is for a buffer, which shows what it did, and for the hole after that. */
#define ADVISE(advice) THIRD(EXACT, madvise, #advice, (long)out(8) & -PAGE, 2 * PAGE)
#define HINT(advice) THIRD(EXACT, madvise, #advice, holed(), 3 * PAGE)
    CALL(EXACT, mmap, holed(), size(PAGE), PROT_READ, MAP_PRIVATE | MAP_FIXED, old_file());
    CALL(EXACT, mprotect, holed(), size(PAGE), PROT_READ);
    CALL(EXACT, munmap, holed(), size(PAGE));
    CALL(EXACT, mremap, holed(), size(PAGE), size(PAGE), MREMAP_MAYMOVE | MREMAP_FIXED, 0x30000000000);
    CALL(VARIES, brk, 0);
    CALL(EXACT, msync, holed(), size(PAGE), MS_ASYNC);
    CALL(EXACT, mincore, holed(), size(PAGE), out(8));
    CALL(EXACT, mlock, holed(), size(PAGE));
    CALL(EXACT, mlock2, holed(), size(PAGE));
    CALL(EXACT, munlock, holed(), size(PAGE));
    CALL(EXACT, mlockall, 0);
    CALL(EXACT, munlockall);
    ADVISE(MADV_DONTNEED); ADVISE(MADV_DONTNEED_LOCKED); ADVISE(MADV_REMOVE);
    HINT(MADV_NORMAL); HINT(MADV_RANDOM); HINT(MADV_SEQUENTIAL); HINT(MADV_WILLNEED); HINT(MADV_FREE); HINT(MADV_DONTFORK);
    HINT(MADV_DOFORK); HINT(MADV_MERGEABLE); HINT(MADV_UNMERGEABLE); HINT(MADV_HUGEPAGE); HINT(MADV_NOHUGEPAGE);
    HINT(MADV_DONTDUMP); HINT(MADV_DODUMP); HINT(MADV_WIPEONFORK); HINT(MADV_KEEPONFORK); HINT(MADV_COLD); HINT(MADV_PAGEOUT);
    HINT(MADV_POPULATE_READ); HINT(MADV_POPULATE_WRITE); HINT(MADV_COLLAPSE);
    CALL(EXACT, mbind, holed(), PAGE, 0, given(long, 0), size(64));
    CALL(EXACT, set_mempolicy, 0, given(long, 0), size(64));
    CALL(EXACT, set_mempolicy_home_node, holed(), PAGE);
    CALL(EXACT, get_mempolicy, out(4), out(128), size(1024));
    CALL(EXACT, migrate_pages, 0, size(64), given(long, 1), given(long, 1));
    CALL(VARIES, move_pages, 0, size(2), given(void *[2], holed(), 0), 0, out(8));
    CALL(EXACT, process_vm_readv, getpid(), vector(out), size(2), vector(data), size(2));
    CALL(EXACT, membarrier, 0);
}

static int ended_child(void) {
    int child = fork();
    if (!child) _exit(7);
    return child;
}

static void processes(void) {
    int self = getpid(), uid = getuid(), gid = getgid();
    CALL(VARIES, wait4, ended_child(), out(4), 0, out(144));
    CALL(VARIES, waitid, P_PID, ended_child(), out(28), WEXITED, out(144));
    CALL(EXACT, waitid, P_PID, self, out(28), WEXITED);
    CALL(EXACT, execve, text("old"), given(void *[2], text("name")), given(void *, 0));
    CALL(EXACT, execveat, HERE, text("old"), given(void *[2], text("name")), given(void *, 0));
    CALL(EXACT, unshare, CLONE_FS);
    CALL(EXACT, pidfd_open, self);
    CALL(EXACT, pidfd_getfd, syscall(NR_pidfd_open, self, 0), 1);
    CALL(EXACT, process_mrelease, syscall(NR_pidfd_open, self, 0));
    CALL(EXACT, kcmp, self, self, 0, 1, 1);
    CALL(VARIES, getpid); CALL(VARIES, gettid); CALL(VARIES, getppid); CALL(VARIES, getpgrp); CALL(VARIES, getpgid);
    CALL(VARIES, getsid); CALL(VARIES, setsid); CALL(EXACT, setpgid);
    CALL(EXACT, getuid); CALL(EXACT, geteuid); CALL(EXACT, setuid, uid); CALL(EXACT, setfsuid, uid);
    CALL(EXACT, getgid); CALL(EXACT, getegid); CALL(EXACT, setgid, gid); CALL(EXACT, setfsgid, gid);
    CALL(EXACT, setreuid, -1, -1); CALL(EXACT, setresuid, -1, -1, -1); CALL(EXACT, getresuid, out(4), out(4), out(4));
    CALL(EXACT, setregid, -1, -1); CALL(EXACT, setresgid, -1, -1, -1); CALL(EXACT, getresgid, out(4), out(4), out(4));
    CALL(EXACT, getgroups, size(64), out(16));
    CALL(EXACT, setgroups, size(1), given(int, gid));
    CALL(EXACT, capget, given(int[2], 0x20080522), out(24));
    CALL(EXACT, capget, given(int[2], 0), out(24));
    CALL(EXACT, capset, given(int[2], 0), given(int[6], 0));
    CALL(EXACT, umask, 077);
    CALL(EXACT, personality, -1);
    CALL(EXACT, uname, out(390));
    CALL(EXACT, sethostname, text("name"), size(4));
    CALL(EXACT, setdomainname, text("name"), size(4));
    CALL(VARIES, sysinfo, out(112));
    CALL(VARIES, getrusage, RUSAGE_SELF, out(144));
    CALL(VARIES, getrandom, out(32), size(32) & ~3);
    CALL(VARIES, getcpu, out(4), out(4));
    CALL(EXACT, getrlimit, RLIMIT_CORE, out(16));
    CALL(EXACT, setrlimit, RLIMIT_CORE, given(long[2], 0));
    CALL(EXACT, prlimit64, 0, RLIMIT_CORE, given(long[2], 0), out(16));
    CALL(EXACT, getpriority); CALL(EXACT, setpriority, PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0));
    CALL(EXACT, ioprio_get, 1); CALL(EXACT, ioprio_set, 1);
    CALL(EXACT, sched_get_priority_max, SCHED_RR); CALL(EXACT, sched_get_priority_min, SCHED_RR);
    CALL(EXACT, sched_setparam, 0, given(int, 0));
    CALL(EXACT, sched_getparam, 0, out(4));
    CALL(EXACT, sched_setscheduler, 0, SCHED_OTHER, given(int, 0));
    CALL(EXACT, sched_getscheduler);
    CALL(VARIES, sched_rr_get_interval, 0, out(16));
    CALL(EXACT, sched_setattr, 0, given(int[12], size(48)));
    CALL(EXACT, sched_getattr, 0, out(48), size(48));
    CALL(EXACT, sched_getaffinity, 0, size(512), out(8));
    CALL(EXACT, sched_setaffinity, 0, size(8), given(long, -1));
    CALL(VARIES, get_robust_list, 0, out(8), out(8));
    CALL(EXACT, set_robust_list, 0, size(24));
    CALL(VARIES, set_tid_address, 0);
    CALL(EXACT, lsm_list_modules, out(16), room(128));
    CALL(EXACT, lsm_get_self_attr, 100, out(32), room(256));
    CALL(EXACT, lsm_set_self_attr, 0, given(long[4], 0), size(32));

#define PRCTL(option, ...) FIRST(EXACT, prctl, #option, __VA_ARGS__)
    PRCTL(PR_SET_PDEATHSIG, SIGKILL); PRCTL(PR_GET_PDEATHSIG, out(4)); PRCTL(PR_SET_DUMPABLE, 1); PRCTL(PR_GET_DUMPABLE);
    PRCTL(PR_SET_KEEPCAPS, 0); PRCTL(PR_GET_KEEPCAPS); PRCTL(PR_SET_TIMING, 0); PRCTL(PR_GET_TIMING);
    PRCTL(PR_SET_NAME, text("a new name")); PRCTL(PR_GET_NAME, out(16)); PRCTL(PR_GET_SECCOMP); PRCTL(PR_GET_TSC, out(4));
    PRCTL(PR_CAPBSET_READ, 0); PRCTL(PR_CAPBSET_DROP, 0); PRCTL(PR_SET_SECUREBITS, 0); PRCTL(PR_GET_SECUREBITS);
    PRCTL(PR_SET_TIMERSLACK, 9999); PRCTL(PR_GET_TIMERSLACK); PRCTL(PR_MCE_KILL, 0); PRCTL(PR_MCE_KILL_GET);
    PRCTL(PR_TASK_PERF_EVENTS_DISABLE); PRCTL(PR_TASK_PERF_EVENTS_ENABLE); PRCTL(PR_CAP_AMBIENT, 4); PRCTL(PR_GET_MDWE);
    PRCTL(PR_SET_CHILD_SUBREAPER, 1); PRCTL(PR_GET_CHILD_SUBREAPER, out(4)); PRCTL(PR_SET_PTRACER, 0);
    PRCTL(PR_SET_NO_NEW_PRIVS, 1); PRCTL(PR_GET_NO_NEW_PRIVS); PRCTL(PR_GET_TID_ADDRESS, out(8));
    PRCTL(PR_SET_THP_DISABLE, 1); PRCTL(PR_GET_THP_DISABLE); PRCTL(PR_SET_IO_FLUSHER, 0); PRCTL(PR_GET_IO_FLUSHER);
    PRCTL(PR_GET_SPECULATION_CTRL, 0); PRCTL(PR_SET_SPECULATION_CTRL, 9); PRCTL(PR_SET_MEMORY_MERGE, 0);
    PRCTL(PR_GET_MEMORY_MERGE); PRCTL(PR_TIMER_CREATE_RESTORE_IDS, 2); PRCTL(PR_FUTEX_HASH, 9);
    PRCTL(PR_SET_VMA, 0, holed(), PAGE, text("name"));
    FIRST(VARIES, prctl, "PR_GET_AUXV", out(64), size(64) & ~3);
    FIRST(EXACT, arch_prctl, "ARCH_SET_GS", 0x1234); FIRST(EXACT, arch_prctl, "ARCH_GET_GS", out(8));
    FIRST(VARIES, arch_prctl, "ARCH_GET_FS", out(8)); FIRST(EXACT, arch_prctl, "ARCH_GET_CPUID");
    FIRST(EXACT, seccomp, "SECCOMP_GET_ACTION_AVAIL", 0, given(int, 0));

    CALL(EXACT, landlock_create_ruleset, given(long, 1), size(8));
    int rules = keep(syscall(NR_landlock_create_ruleset, &(long){1}, 8, 0));
    CALL(EXACT, landlock_add_rule, rules, 1, given(int[3], 1, 0, open(".", O_PATH)));
    CALL(EXACT, landlock_restrict_self, rules);
}

static int system_v_queue(int id) {
    check(!msgsnd(id, &(struct { long kind; char text[44]; }){1, DATA}, 32, IPC_NOWAIT));
    return id;
}

static int posix_queue(void) {
    mq_unlink("/queue");
    int fd = mq_open("/queue", O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 4, .mq_msgsize = 32});
    check(!mq_send(fd, DATA, 32, 3));
    return fd;
}

static void ipc(void) {
    int segment = shmget(IPC_PRIVATE, PAGE, 0600), set = semget(IPC_PRIVATE, 6, 0600), queue = msgget(IPC_PRIVATE, 0600);
#define owned() given(struct { struct ipc_perm permissions; long rest[9]; }, {.uid = getuid(), .gid = getgid(), .mode = 0600}, {[5] = 9999})
#define SHMCTL(outcome, command, ...) SECOND(outcome, shmctl, #command, segment, __VA_ARGS__)
#define SEMCTL(outcome, command, ...) THIRD(outcome, semctl, #command, set, 0, __VA_ARGS__)
#define MSGCTL(outcome, command, ...) SECOND(outcome, msgctl, #command, queue, __VA_ARGS__)
    CALL(EXACT, shmget, IPC_PRIVATE, size(PAGE), 0600);
    CALL(EXACT, shmat, segment, 0x20000000000);
    CALL(EXACT, shmdt, 0x20000000000);
    SHMCTL(VARIES, IPC_STAT, out(112)); SHMCTL(VARIES, SHM_STAT, out(112)); SHMCTL(VARIES, SHM_STAT_ANY, out(112));
    SHMCTL(EXACT, IPC_INFO, out(72)); SHMCTL(VARIES, SHM_INFO, out(48)); SHMCTL(EXACT, IPC_SET, owned());
    SHMCTL(EXACT, SHM_LOCK); SHMCTL(EXACT, SHM_UNLOCK); SHMCTL(EXACT, IPC_RMID);
    CALL(EXACT, semget, IPC_PRIVATE, 1, 0600);
    CALL(EXACT, semop, set, given(struct sembuf, 0, 1), size(1));
    CALL(EXACT, semtimedop, set, given(struct sembuf, 1, 1), 1, moment());
    SEMCTL(VARIES, IPC_STAT, out(104)); SEMCTL(VARIES, SEM_STAT, out(104)); SEMCTL(VARIES, SEM_STAT_ANY, out(104));
    SEMCTL(EXACT, IPC_INFO, out(40)); SEMCTL(EXACT, SEM_INFO, out(40)); SEMCTL(EXACT, IPC_SET, owned());
    SEMCTL(EXACT, SETALL, given(short[6], 1, 2, 3, 4, 5, 6)); SEMCTL(EXACT, GETALL, out(12)); SEMCTL(EXACT, SETVAL, 3);
    SEMCTL(EXACT, GETVAL); SEMCTL(VARIES, GETPID); SEMCTL(EXACT, GETNCNT); SEMCTL(EXACT, GETZCNT); SEMCTL(EXACT, IPC_RMID);
    CALL(EXACT, msgget, IPC_PRIVATE, 0600);
    CALL(EXACT, msgrcv, system_v_queue(queue), out(40), size(32), 0, IPC_NOWAIT | MSG_NOERROR);
    CALL(EXACT, msgsnd, queue, given(long[3], 1), size(16), IPC_NOWAIT);
    MSGCTL(VARIES, IPC_STAT, out(120)); MSGCTL(VARIES, MSG_STAT, out(120)); MSGCTL(VARIES, MSG_STAT_ANY, out(120));
    MSGCTL(EXACT, IPC_INFO, out(32)); MSGCTL(VARIES, MSG_INFO, out(32)); MSGCTL(EXACT, IPC_SET, owned()); MSGCTL(EXACT, IPC_RMID);
    CALL(EXACT, mq_open, text("other"), O_RDWR | O_CREAT, 0600, given(struct mq_attr, .mq_maxmsg = 1, .mq_msgsize = 8));
    CALL(EXACT, mq_unlink, text("other"));
    CALL(EXACT, mq_timedsend, posix_queue(), data(32), size(32), 1, moment());
    CALL(EXACT, mq_timedreceive, posix_queue(), out(32), size(32), out(4), moment());
    CALL(EXACT, mq_notify, posix_queue(), given(struct sigevent, .sigev_notify = SIGEV_NONE));
    CALL(EXACT, mq_getsetattr, posix_queue(), given(struct mq_attr, O_NONBLOCK), out(64));
}

static void *stand_by(void *unused) {
    pause();
    return unused;
}

/* The thread takes no signals. Without one, its id is used up all the same, so that ids are alike in all runs. */
static void start_bystander(int is_wanted) {
    sigset_t all, usual;
    check(!sigfillset(&all) && !pthread_sigmask(SIG_SETMASK, &all, &usual));
    if (is_wanted) start(stand_by, 0);
    else status_of(ended_child());
    check(!pthread_sigmask(SIG_SETMASK, &usual, 0));
}

int main(int argc, char **argv) {
    void (*groups[])(void) = {files, names, sockets, devices, waits, signals_and_clocks, memory, processes, ipc};
    srandom(atoi(argv[1]));
    prepare_arena();
    int old = creat("old", 0600);
    check(write(old, DATA, 44) == 44 && !close(old));
    for (size_t index = 0; index < sizeof groups / sizeof *groups; index++) {
        int child = fork();
        if (!child) {
            start_bystander(argc > 2);
            /* This sends the place from which all the cases make their calls to the agent. */
            syscall(NR_getpid);
            groups[index]();
            exit(0);
        }
        check(status_of(child) == 0);
    }
}
