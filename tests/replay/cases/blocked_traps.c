/* The recorder's own traps leave blocked signals blocked, and their handlers in place. */
#include "case.h"
#include <x86intrin.h>

static volatile int caught, go;
static void handler(int signal) { caught++; }

static void *release(void *unused) {
    usleep(20000);
    go = 1;
    return 0;
}

int main(void) {
    sigset_t all, now;
    signal(SIGSEGV, handler), signal(SIGTRAP, handler);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, 0);
    start(release, 0);
    long spins = 0;
    while (!go) spins++;
    say("%llu %ld\n", __rdtsc(), spins);
    raise(SIGSEGV), raise(SIGTRAP);
    sigprocmask(SIG_UNBLOCK, &all, &now);
    say("= %d %d %d\n", sigismember(&now, SIGSEGV), sigismember(&now, SIGTRAP), caught);
}
