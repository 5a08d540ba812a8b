/* A helper thread naps, and is woken early, in one kind of variant and not in the other. */
#include "case.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
static int sleeps_for_good;

static void *nap(void *unused) {
    struct timespec end;
    pthread_mutex_lock(&lock);
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += 1;
    sleeps_for_good ? pthread_cond_wait(&bell, &lock) : pthread_cond_timedwait(&bell, &lock, &end);
    pthread_mutex_unlock(&lock);
    say("woke\n");
    return 0;
}

int main(void) {
    pthread_t helper;
    for (int round = 0; round < 2; round++) {
        /* Only the leader's stack has this bit. */
        sleeps_for_good = ((uintptr_t)&helper >> 46) == round;
        check(!pthread_create(&helper, 0, nap, 0));
        while (!bell.__data.__wrefs) usleep(1000);
        if (sleeps_for_good) pthread_cond_signal(&bell);
        say("rang\n");
        pthread_join(helper, 0);
    }
}
