/* The read gives up its turn, and ends in a later event than it began. */
#include "case.h"

char buffer[32];
int ends[2];

static void *feed(void *unused) {
    usleep(50000);
    return (void *)write(ends[1], "much too long", 13);
}

int main(void) {
    pthread_t feeder;
    buffer[8] = RIGHT;
    if (pipe(ends) || pthread_create(&feeder, 0, feed, 0)) return 1;
    announce(buffer + 8);
    if (read(ends[0], buffer, sizeof buffer) < 0) return 1; /* CULPRIT syscall */
    pthread_join(feeder, 0);
}
