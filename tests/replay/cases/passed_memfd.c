/* A descriptor is passed over a socket, and joins two processes in mid-run. */
#include "case.h"

int main(void) {
    int pair[2], fd;
    char byte = 0, control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1, control, sizeof control};
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    pid_t child = fork();
    if (!child) {
        check(recvmsg(pair[1], &message, 0) == 1);
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
        volatile long *words = shared(4096, fd);
        say("%ld\n", words[0]);
        words[1] = 1;
        return 0;
    }
    check(ftruncate(fd = memfd_create("words", 0), 4096) == 0);
    volatile long *words = shared(4096, fd), *alias = shared(4096, fd);
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
    check(sendmsg(pair[0], &message, 0) == 1);
    while (!alias[1]) words[0]++;
    check(status_of(child) == 0);
    say("%ld\n", alias[0]);
}
