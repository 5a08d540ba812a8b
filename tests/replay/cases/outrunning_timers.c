/* Timers that expire again before a tracer can resume the program, and ignored ones that keep ending a timed wait. */
#include "case.h"

static volatile long ticks;

static timer_t repeat(int signal, long nanoseconds) {
    timer_t timer;
    check(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal}, &timer));
    check(!timer_settime(timer, 0, &(struct itimerspec){{0, nanoseconds}, {0, nanoseconds}}, 0));
    return timer;
}

static timer_t timer;

/* Natively too the timer may leave no time for anything but its handler, so that ends it. */
static void tick_or_end(int signal) {
    if (signal && chance() && ++ticks == 100) timer_delete(timer);
}

static void *stand_by(void *unused) {
    pause();
    return unused;
}

int main(void) {
    sigset_t set;
    check(!sigemptyset(&set) && !sigaddset(&set, SIGRTMIN) && signal(SIGRTMIN, tick_or_end) != SIG_ERR);
    check(!sigprocmask(SIG_BLOCK, &set, 0));
    timer = repeat(SIGRTMIN, 1000);
    check(!sigprocmask(SIG_UNBLOCK, &set, 0));
    while (ticks < 100) chance();
    say("= caught\n");

    /* The first call that blocks beside a thread has the recorder map memory, by a call in the program's name. */
    sigset_t all, usual;
    check(!sigfillset(&all) && !sigprocmask(SIG_SETMASK, &all, &usual) && start(stand_by, 0) && !sigprocmask(SIG_SETMASK, &usual, 0));
    signal(SIGUSR1, SIG_IGN), timer = repeat(SIGUSR1, 1000);
    nanosleep(&(struct timespec){0, 1000000}, &(struct timespec){0});
    for (volatile int round = 0; round < 100000; round++) {}
    timer_delete(timer), repeat(SIGUSR1, 2000000);
    int ends[2];
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    check(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 30000}, sizeof(struct timeval)));
    check(read(ends[0], &(char){0}, 1) == -1 && errno == EAGAIN);
    check(sigtimedwait(&set, 0, &(struct timespec){0, 30000000}) == -1 && errno == EAGAIN);
    say("= ignored\n");
}
