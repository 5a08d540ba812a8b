/* sanitized FAULT: threads that race and wait, and then no fault, a leak or an overflow. */
#include "case.h"

static volatile long count, is_done;

static void *spin(void *unused) {
    while (!is_done) count++;
    return unused;
}

/* At the exit only this thread has a pointer to its block, which is no leak. */
static void *hold(void *unused) {
    int ends[2];
    check(!pipe(ends) && read(ends[0], malloc(33), 1) == 1);
    return unused;
}

static void *leak(void *unused) {
    say("%p\n", malloc(77));
    return unused;
}

int main(int argc, char **argv) {
    pthread_t spinner = start(spin, 0);
    pthread_detach(start(hold, 0));
    while (!count) usleep(20000);
    is_done = 1;
    pthread_join(spinner, 0);
    say("%ld\n", count);
    if (!strcmp(argv[1], "leak")) pthread_join(start(leak, 0), 0);
    if (!strcmp(argv[1], "overflow")) ((volatile char *)malloc(argc))[argc] = 1;
}
