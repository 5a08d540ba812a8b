/* Has 600 "threads" or "processes", as its argument says, wait on one pipe at the same time. */
#include "case.h"

enum { COUNT = 600 };
static int ready[2], over[2];

static void *wait_for_the_end(void *unused) {
    char byte = 0;
    return (void *)(write(ready[1], &byte, 1) + read(over[0], &byte, 1));
}

int main(int count, char **arguments) {
    static pthread_t threads[COUNT];
    int has_threads = !strcmp(arguments[1], "threads"), ended = 0, status;
    char byte;
    if (pipe(ready) || pipe(over)) return 1;
    for (int index = 0; index < COUNT; index++) {
        if (has_threads) pthread_create(&threads[index], 0, wait_for_the_end, 0);
        else if (!fork()) close(over[1]), _exit(wait_for_the_end(0) != (void *)1);
        if (read(ready[0], &byte, 1) != 1) return 1;
    }
    close(over[1]);
    for (int index = 0; index < COUNT; index++)
        ended += has_threads ? !pthread_join(threads[index], 0) : wait(&status) > 0 && !status;
    printf("%d %s\n", ended, arguments[1]);
}
