/* A case announces a byte that holds RIGHT, and spoils it on the line marked CULPRIT. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define RIGHT 0x5a

/* The moment of this output stands for the last clean audit. */
static inline void announce(volatile char *byte) { dprintf(1, "%d %p\n", getpid(), (void *)byte); }

static inline void compute(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {}
}

/* Has the process killed once it has computed for so long, wherever it is then. */
static inline void doom(long milliseconds) {
    timer_t timer;
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_create(CLOCK_PROCESS_CPUTIME_ID, &kill, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = milliseconds * 1000000}, 0);
}
