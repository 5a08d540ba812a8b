/* Threads wait for each other in a process that has no address space left. */
#include "case.h"
#include <sys/resource.h>

static int there[2], back[2];
static atomic_int is_full;
static char got[1 << 16], sent[1 << 16];

static void *echo(void *unused) {
    while (!is_full) sched_yield();
    while (poll(&(struct pollfd){there[0], POLLIN}, 1, 5000) == 1 && recv(there[0], got, sizeof got, MSG_WAITALL) == sizeof got)
        check(!memcmp(got, sent, sizeof got) && write(back[1], got + 9, 1) == 1);
    return unused;
}

int main(void) {
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, there) && !pipe(back) && !setrlimit(RLIMIT_AS, &(struct rlimit){1 << 28, 1 << 28}));
    static char output[99];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    pthread_t thread = start(echo, 0);
    for (long size = 1 << 28; size >= 4096;)
        if (mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) size /= 2;
    is_full = 1;
    for (int round = 0; round < 3; round++) {
        char byte;
        memset(sent, chance(), sizeof sent);
        for (int part = 0; part < 2; part++) usleep(1000), check(write(there[1], sent, sizeof sent / 2) == sizeof sent / 2);
        check(read(back[0], &byte, 1) == 1 && byte == sent[9]);
        printf("%d\n", byte);
    }
    close(there[1]), pthread_join(thread, 0);
    puts("= done");
}
