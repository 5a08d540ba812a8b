/* A process with busy and sleeping threads, which shares memory with its parent, is stopped and continued. */
#include "case.h"

static volatile long *counts;
static void *count(void *me) { for (;;) counts[(long)me]++; }
static void *doze(void *unused) { for (;;) usleep(500); }

int main(void) {
    counts = shared(4096, -1);
    pid_t child = fork();
    if (!child) start(count, 1), start(doze, 0), count(0);
    for (int round = 0; round < 3; round++) {
        for (long before = counts[1]; counts[1] == before;) usleep(1000);
        kill(child, SIGSTOP);
        check(WIFSTOPPED(status_of(child)));
        long stopped = counts[0] + counts[1];
        usleep(5000);
        say("%ld\n= %d\n", stopped, counts[0] + counts[1] == stopped);
        kill(child, SIGCONT);
    }
    kill(child, SIGTERM);
    say("= %d\n", status_of(child));
    say("%ld %ld\n", counts[0], counts[1]);
}
