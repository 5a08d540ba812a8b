/* Calls with bad or half-good buffers fail as they would unrecorded, on the fast path too. */
#include "case.h"

int main(void) {
    char *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int random = open("/dev/urandom", O_RDONLY), null = open("/dev/null", O_WRONLY);
    munmap(page + 4096, 4096);
    for (int round = 0; round < 3; round++) {
        check(read(random, page + 4096, 8) == -1 && errno == EFAULT);
        check(readv(random, (void *)(page + 4096), 1) == -1 && errno == EFAULT);
        check(fstat(random, (void *)(page + 4000)) == -1 && errno == EFAULT);
        check(access(page + 4096, 0) == -1 && errno == EFAULT);
        check(write(null, page + 4096, 8) == 8);
        say("= %zd\n", read(random, page + 4088, 64));
        say("%lx %lx\n", *(long *)(page + 4088), *(long *)(page + 4008));
    }

    /* A pipe is read a page at a time, and the page that meets a bad one in mid-buffer is written but not counted. */
    for (int round = 0; round < 6; round++) {
        static char sent[3 * 4096];
        char *buffer = mmap(0, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int ends[2];
        check(!pipe(ends) && write(ends[1], "x", 1) == 1 && read(ends[0], buffer + 99, sizeof sent) == 1);
        check(read(random, sent, sizeof sent) == sizeof sent && write(ends[1], sent, sizeof sent) == sizeof sent);
        check(round % 2 ? !munmap(buffer + 2 * 4096, 4096) : !mprotect(buffer + 2 * 4096, 4096, PROT_READ));
        say("= %zd\n", read(ends[0], buffer + 99, sizeof sent));
        say("%lx\n", *(long *)(buffer + 2 * 4096 - 8));
    }
}
