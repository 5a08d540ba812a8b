/* Signals end some waits and restart others; one that is ignored does neither. */
#include "case.h"
#include <sys/epoll.h>

static int ends[2];
static void nothing(int signal) {}
static void feed(int signal) { check(write(ends[1], "x", 1) == 1); }
static void *idle(void *unused) { return (void *)(long)pause(); }

static void wait_in_each_way(void) {
    char byte;
    struct timespec left;
    struct epoll_event event;
    int poller = epoll_create1(0);
    every(10000, nothing);
    for (int round = 0; round < 3; round++) check(read(ends[0], &byte, 1) == -1 && errno == EINTR);
    check(nanosleep(&(struct timespec){50, 0}, &left) == -1 && errno == EINTR && left.tv_sec > 0);
    for (int round = 0; round < 3; round++) check(epoll_wait(poller, &event, 1, -1) == -1 && errno == EINTR);
    every(0, 0);
    say("%ld\n", left.tv_nsec);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = feed, .sa_flags = SA_RESTART}, 0);
    ualarm(10000, 0);
    check(read(ends[0], &byte, 1) == 1);

    signal(SIGALRM, SIG_IGN);
    every(3000, 0);
    for (int round = 0; round < 2; round++) {
        check(epoll_wait(poller, &event, 1, 30) == 0 && poll(&(struct pollfd){ends[0], POLLIN, -1}, 1, 30) == 0);
        check(nanosleep(&(struct timespec){0, 20000000}, &left) == 0);
    }
    every(0, 0);
}

int main(void) {
    sigset_t all, old;
    check(pipe(ends) == 0);
    wait_in_each_way();
    /* With a second thread, the same waits write to scratch memory. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &old);
    start(idle, 0);
    sigprocmask(SIG_SETMASK, &old, 0);
    wait_in_each_way();
}
