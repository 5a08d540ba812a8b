/* The kernel marks the locks of a thread that ends, and of a process that is killed in mid-stride. */
#include "case.h"

static struct { pthread_mutex_t lock; volatile long count; } *both;

static void *hold(void *unused) { return (void *)(long)pthread_mutex_lock(&both->lock); }

static void inherit(void) {
    say("= %d\n", pthread_mutex_lock(&both->lock) == EOWNERDEAD);
    check(!pthread_mutex_consistent(&both->lock) && !pthread_mutex_unlock(&both->lock));
}

int main(void) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&(both = shared(4096, -1))->lock, &kind);
    pthread_join(start(hold, 0), 0);
    inherit();
    pid_t child = fork();
    if (!child) {
        hold(0);
        both->count = 1;
        signal_after(40, SIGKILL);
        for (;;) both->count++;
    }
    while (!both->count) usleep(1000);
    inherit();
    say("%ld\n= %d\n", both->count, status_of(child));

    /* Each of these is killed while it waits for its turn, and may get that before its end has been reported. */
    for (int round = 0; round < 30; round++) {
        both->count = 0;
        if (!(child = fork())) {
            for (hold(0);; sched_yield()) both->count = 1;
        }
        while (!both->count) sched_yield();
        kill(child, SIGKILL);
        inherit();
        status_of(child);
    }
}
