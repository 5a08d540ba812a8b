/* Threads really race on one word, and none starves. */
#include "case.h"

static volatile long total, own[3];
static volatile int done;

static void *race(void *me) {
    while (!done) total++, own[(long)me]++;
    return 0;
}

int main(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) threads[i] = start(race, i);
    while (!own[0] || !own[1] || !own[2]) {}
    usleep(30000);
    done = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
    say("%ld of %ld %ld %ld\n", total, own[0], own[1], own[2]);
}
