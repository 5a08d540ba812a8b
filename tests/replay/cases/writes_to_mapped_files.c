/* System calls change a file that is mapped: shared, read-only and privately, here and in another process. */
#include "case.h"

static long put(int fd, off_t at) {
    long value = chance();
    check(pwrite(fd, &value, 8, at) == 8);
    return value;
}

int main(void) {
    unlink("file");
    int fd = open("file", O_RDWR | O_CREAT, 0600), reader = open("file", O_RDONLY);
    /* Twice, so that the second write is the agent's. */
    put(fd, 8184), put(fd, 0);
    volatile long *view = mmap(0, 16384, PROT_READ, MAP_SHARED, reader, 0);
    volatile long *copy = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, reader, 0);
    copy[512] = 7;
    pid_t child = fork();
    if (!child) {
        long spins = 0;
        while (!view[1]) spins++;
        say("%ld %ld %ld\n", spins, view[1], copy[512]);
        return 0;
    }
    usleep(5000);
    long value = put(fd, 8);
    check(view[1] == value && copy[1] == value && status_of(child) == 0);
    value = put(fd, 12288);
    check(view[1536] == value);
    check(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 12288, 4096) == 0);
    say("%ld\n= %ld %ld\n", view[0], view[1536], copy[512]);
    close(open("file", O_WRONLY | O_TRUNC));
    check(ftruncate(fd, 4096) == 0);
    say("= %ld\n", view[0]);
}
