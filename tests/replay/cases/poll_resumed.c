/* A signal that is ignored interrupts a wait under a tracer. What the wait writes in the end is what counts. */
#include "case.h"

int main(void) {
    int ends[2];
    check(pipe(ends) == 0);
    /* From now on the agent makes this call. */
    check(poll(0, 0, 0) == 0);
    for (int round = 0; round < 5; round++) {
        if (fork() == 0) {
            usleep(20000);
            kill(getppid(), SIGWINCH);
            usleep(20000);
            _exit(write(ends[1], "", 1));
        }
        struct pollfd watched = {ends[0], POLLIN, -1};
        int ready = poll(&watched, 1, -1);
        say("= %d ready, with %d\n", ready, watched.revents);
        check(read(ends[0], &(char){0}, 1) == 1 && wait(0) > 0);
    }
}
