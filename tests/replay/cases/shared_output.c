/* Processes and threads write to standard output at once, and replay keeps their order. */
#include "case.h"

static void *chatter(void *name) {
    for (int i = 0; i < 150; i++) say("%ld %d\n", (long)name, i);
    return 0;
}

int main(void) {
    long me = (fork() ? 0 : 2) + (fork() ? 0 : 4);
    pthread_t thread = start(chatter, me);
    chatter((void *)me + 1);
    pthread_join(thread, 0);
    while (wait(0) > 0) {}
}
