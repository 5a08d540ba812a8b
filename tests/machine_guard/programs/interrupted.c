// ReVirt's two micro-benchmarks (5.2). What each prints depends on the very instruction at which an interrupt came.
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long *count;
static volatile int signals;

static void show(int signal) {
    dprintf(1, "signal: %ld\n", *count);
    signals++;
}

int main(void) {
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    for (int round = 0; round < 2; round++) {
        for (int step = 0; step < 10000000; step++) ++*count;
        dprintf(1, "shared: %ld\n", *count);
    }
    if (!child) return 0;
    wait(NULL);

    signal(SIGALRM, show);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    while (signals < 5) ++*count;
    signal(SIGALRM, SIG_IGN);
}
