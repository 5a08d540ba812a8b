/* Two processes that were started apart meet on a mapped file, and spin on it. */
#include "case.h"

int main(int argc, char **argv) {
    int me = argc > 1, fd = open("meeting", O_RDWR | O_CREAT | (me ? 0 : O_TRUNC), 0600);
    check(ftruncate(fd, 4096) == 0);
    pid_t child = me ? 0 : fork();
    if (!me && !child) execl(argv[0], argv[0], "second", (char *)0);
    atomic_int *turn = shared(4096, fd);
    long spins = 0;
    for (int round = 0; round < 6; round++) {
        while (*turn % 2 != me) spins++, __builtin_ia32_pause();
        ++*turn;
    }
    say("%d spun %ld\n", me, spins);
    if (child) say("= %d %d\n", status_of(child), *turn >= 11);
}
