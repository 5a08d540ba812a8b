/* As ThreadSanitizer does, it reserves the addresses at which the recorder would keep its scratch memory. */
#include "case.h"

static volatile long count, is_done;

/* The time that is left goes through scratch memory. */
static void nap(void) {
    nanosleep(&(struct timespec){0, 1000000}, &(struct timespec){1, 2});
}

static void *spin(void *unused) {
    nap();
    while (!is_done) count++;
    return unused;
}

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    mmap((void *)0x680000000000, 1L << 40, PROT_NONE, flags, -1, 0);
    pthread_t spinner = start(spin, 0);
    do nap();
    while (!count);
    is_done = 1;
    pthread_join(spinner, 0);
    say("%ld\n", count);
}
