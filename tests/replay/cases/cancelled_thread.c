/* A thread is cancelled in a patched call, and unwinds through it. */
#include "case.h"

static int ends[2];
static void tidy(int *unused) { say("= tidied\n"); }

static void *consume(void *unused) {
    __attribute__((cleanup(tidy))) int guard;
    for (char byte;;) check(read(ends[0], &byte, 1) == 1);
}

int main(void) {
    void *result;
    check(pipe(ends) == 0 && write(ends[1], "abcd", 4) == 4);
    pthread_t thread = start(consume, 0);
    for (int left = 1; left;) usleep(5000), ioctl(ends[0], FIONREAD, &left);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    say("= %d\n", result == PTHREAD_CANCELED);
}
