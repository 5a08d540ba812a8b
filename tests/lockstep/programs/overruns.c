/* Computes under a 1 kHz timer, and says whether its signals and their overruns add up to the time that has passed. Then
   has the same signal ignored, and then end it. */
#include "case.h"

static volatile long periods;

static void count(int signal, siginfo_t *info, void *context) { periods += 1 + info->si_overrun; }

static long milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int main(void) {
    timer_t timer;
    struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO};
    sigaction(SIGALRM, &action, 0);
    timer_create(CLOCK_MONOTONIC, 0, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, 0);
    long start = milliseconds();
    for (volatile long step = 0; step < 200000000; step++) {}
    long passed = milliseconds() - start;
    pause(), pause();
    timer_delete(timer);
    say("%s\n", periods >= passed * 9 / 10 ? "all counted" : "some lost");

    signal(SIGALRM, SIG_IGN), raise(SIGALRM);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGALRM, &action, 0), raise(SIGALRM);
    say("once\n");
    raise(SIGALRM);
}
