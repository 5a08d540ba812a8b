/* Computes with no system call: `plain`, under a 1 kHz timer (`ticking`), or under one whose handler reads the clock
   (`timed`), in which case it prints how many microseconds late the handler ran on average. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { PERIOD = 1000000 };

static volatile long ticks, due, late;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void count(int signal, siginfo_t *info, void *context) { ticks++; }

/* A signal that stands for several periods is as late as the first of them. */
static void measure(int signal, siginfo_t *info, void *context) {
    late += now() - due, ticks++;
    due += (1L + info->si_overrun) * PERIOD;
}

int main(int count_of_words, char **words) {
    int is_timed = !strcmp(words[1], "timed");
    if (strcmp(words[1], "plain")) {
        timer_t timer;
        sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = is_timed ? measure : count, .sa_flags = SA_SIGINFO}, 0);
        if (timer_create(CLOCK_MONOTONIC, 0, &timer)) return 1;
        due = now() + 10 * PERIOD;
        timer_settime(timer, TIMER_ABSTIME, &(struct itimerspec){{0, PERIOD}, {due / 1000000000, due % 1000000000}}, 0);
    }
    volatile unsigned long state = 1;
    for (long step = 0; step < 1000000000; step++) state = state * 6364136223846793005ul + 1;
    sigset_t all;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, 0);
    if (is_timed) printf("%ld\n", late / ticks / 1000);
}
