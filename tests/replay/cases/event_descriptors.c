/* timerfd, signalfd, pidfd, eventfd and inotify, through epoll. */
#include "case.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

int main(void) {
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, 0);
    int fds[5] = {timerfd_create(CLOCK_MONOTONIC, 0), signalfd(-1, &signals, 0), eventfd(0, 0), inotify_init()};
    check(timerfd_settime(fds[0], 0, &(struct itimerspec){{0, 100000}, {0, 3000000}}, 0) == 0);
    check(inotify_add_watch(fds[3], ".", IN_CREATE) >= 0);
    pid_t child = fork();
    if (!child) {
        sigqueue(getppid(), SIGUSR1, (union sigval){.sival_int = chance()});
        eventfd_write(fds[2], chance());
        check(mkdir("new", 0700) == 0 && rmdir("new") == 0);
        return 3;
    }
    fds[4] = syscall(SYS_pidfd_open, child, 0);
    int poller = epoll_create1(0);
    for (int i = 0; i < 5; i++) epoll_ctl(poller, EPOLL_CTL_ADD, fds[i], &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.fd = i}});
    for (int i = 0; i < 5; i++) {
        struct epoll_event event;
        long words[64] = {0};
        check(epoll_wait(poller, &event, 1, -1) == 1);
        check(event.data.fd == 4 || read(fds[event.data.fd], words, sizeof words) > 0);
        say("%d %lx %lx %lx\n", event.data.fd, words[0], words[2], words[5]);
    }
    siginfo_t end;
    check(waitid(P_PIDFD, fds[4], &end, WEXITED) == 0);
    say("= %d\n", end.si_status);
}
