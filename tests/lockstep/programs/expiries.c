/* Computes under a timer that now and then expires during its own handler, and checks its count against the clock. */
#include <signal.h>
#include <stdio.h>
#include <time.h>

enum { PERIOD = 100000, SIGNALS = 1500 };

static volatile long signals, expiries;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void tick(int signal, siginfo_t *info, void *context) {
    expiries += 1 + info->si_overrun;
    if (++signals % 4 == 0)
        for (volatile int step = 0; step < 100000; step++) {}
}

int main(void) {
    timer_t timer;
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = tick, .sa_flags = SA_SIGINFO}, 0);
    if (timer_create(CLOCK_MONOTONIC, 0, &timer)) return 1;
    long first = now() + PERIOD;
    timer_settime(timer, TIMER_ABSTIME, &(struct itimerspec){{0, PERIOD}, {first / 1000000000, first % 1000000000}}, 0);
    while (signals < SIGNALS) {}

    /* The count is behind by what is pending, so some look must find it level. */
    sigprocmask(SIG_BLOCK, &alarm, 0);
    long missing = 0;
    for (int look = 0; look < 100; look++) {
        long due = 1 + (now() - first) / PERIOD;
        siginfo_t info;
        if (sigwaitinfo(&alarm, &info) == SIGALRM) expiries += 1 + info.si_overrun;
        if ((missing = due - expiries) <= 0) return puts("none lost"), 0;
    }
    printf("%ld lost\n", missing);
}
