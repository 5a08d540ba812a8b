/* A timer whose signal is ignored, however fast, keeps no call from ending and shows in no mask. */
#include "case.h"

static int is_blocked(void) {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, 0, &mask);
    return sigismember(&mask, SIGURG);
}

int main(void) {
    timer_t timer;
    check(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGURG}, &timer));
    check(!timer_settime(timer, 0, &(struct itimerspec){{0, 10000}, {0, 10000}}, 0));
    for (int round = 0; round < 3; round++) {
        pid_t child = fork();
        if (!child) usleep(5000), _exit(is_blocked());
        int status = status_of(child);
        say("= %d %d\n", status, is_blocked());
    }
}
