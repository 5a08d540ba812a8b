/* Makes each call that a box must refuse, and prints those that it does not refuse in the expected way.
 * The arguments are such that a call that got through would fail, or do nothing. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define EXPECT(error, call) \
    if ((call) != -1 || errno != (error)) printf("%s: %s\n", #call, strerror(errno)); \
    errno = 0

int main(void) {
    EXPECT(EPERM, syscall(SYS_mount, 0, 0, 0, 0, 0));
    EXPECT(EPERM, syscall(SYS_umount2, 0, 0));
    EXPECT(ENOSYS, syscall(SYS_fsopen, 0, 0));
    EXPECT(ENOSYS, syscall(SYS_open_tree, -1, 0, 0));
    EXPECT(EPERM, syscall(SYS_pivot_root, 0, 0));
    EXPECT(EPERM, syscall(SYS_open_by_handle_at, -1, 0, 0));
    EXPECT(EPERM, syscall(SYS_unshare, CLONE_NEWUSER));
    EXPECT(EPERM, syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0));
    EXPECT(ENOSYS, syscall(SYS_clone3, 0, 0));
    EXPECT(EPERM, syscall(SYS_setns, -1, 0));
    EXPECT(EPERM, syscall(SYS_init_module, 0, 0, 0));
    EXPECT(EPERM, syscall(SYS_finit_module, -1, 0, 0));
    EXPECT(EPERM, syscall(SYS_bpf, -1, 0, 0));
    EXPECT(EPERM, syscall(SYS_perf_event_open, 0, 0, 0, 0, 0));
    EXPECT(EPERM, syscall(SYS_iopl, 0));
    EXPECT(EPERM, syscall(SYS_userfaultfd, 0));
    EXPECT(EPERM, syscall(SYS_syslog, -1, 0, 0));
    EXPECT(ENOSYS, syscall(SYS_io_uring_setup, 0, 0));
    EXPECT(ENOSYS, syscall(SYS_keyctl, -1, 0, 0, 0, 0));
    EXPECT(EAFNOSUPPORT, syscall(SYS_socket, AF_VSOCK, -1, 0));
    EXPECT(EACCES, mknod("/dev/another-null", S_IFCHR | 0600, makedev(1, 3)));
    return 0;
}
