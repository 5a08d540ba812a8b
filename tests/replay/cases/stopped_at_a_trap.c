/* Threads that trap all the time are stopped and continued. A stop is reported ahead of a trap that is already pending. */
#include "case.h"

static volatile int *done;

static void *read_the_counter(void *unused) {
    while (!*done) __builtin_ia32_rdtsc();
    return 0;
}

int main(void) {
    int ends[2];
    check(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        done = calloc(1, sizeof *done);
        pthread_t first = start(read_the_counter, 0), second = start(read_the_counter, 0);
        check(read(ends[0], &(char){0}, 1) == 1);
        *done = 1;
        check(pthread_join(first, 0) == 0 && pthread_join(second, 0) == 0);
        return 0;
    }
    for (int round = 0; round < 300; round++) {
        check(kill(child, SIGSTOP) == 0 && WIFSTOPPED(status_of(child)) && kill(child, SIGCONT) == 0);
        usleep(300);
    }
    check(write(ends[1], "", 1) == 1);
    say("= status %d\n", status_of(child));
}
