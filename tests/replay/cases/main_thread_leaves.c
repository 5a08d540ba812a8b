/* A thread goes on with files, a socket and a new mapping once the main thread has ended. */
#include "case.h"

static void *carry_on(void *main_thread) {
    char bytes[4];
    int ends[2], file = open("/bin/sh", O_RDONLY);
    check(pthread_join((pthread_t)main_thread, 0) == 0);
    usleep(20000);
    check(lseek(file, 1, SEEK_SET) == 1 && read(file, bytes, 3) == 3);
    char *mapped = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("/bin/sh", O_RDONLY), 0);
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[0], "!", 1) == 1 && read(ends[1], bytes + 3, 1) == 1);
    say("= %.4s %.3s %d\n%ld\n", bytes, mapped + 1, close(99), chance());
    return 0;
}

int main(void) {
    start(carry_on, (long)pthread_self());
    pthread_exit(0);
}
