/* What few programs do any more: stepping themselves, running their data, and calling the vsyscall page. */
#include "case.h"

#include <setjmp.h>
#include <sys/personality.h>

static volatile int steps;
static sigjmp_buf lacking;

static void step(int signal) {
    steps += !!signal;
}

static void give_up(int signal) {
    siglongjmp(lacking, signal);
}

int main(void) {
    signal(SIGTRAP, step), getppid();
    asm volatile("lea -128(%%rsp), %%rsp; pushf; orl $0x100, (%%rsp); popf; lea 128(%%rsp), %%rsp" ::: "memory");
    int has_parent = getppid() > 0;
    asm volatile("lea -128(%%rsp), %%rsp; pushf; andl $~0x100, (%%rsp); popf; lea 128(%%rsp), %%rsp" ::: "memory");
    say("= stepped: %d %d\n%d\n", has_parent, steps > 3, steps);

    /* Most kernels are built without the page. */
    signal(SIGSEGV, give_up);
    for (int round = 0; round < 3 && !sigsetjmp(lacking, 1); round++) {
        struct timeval now;
        int result = ((int (*)(struct timeval *, void *))0xffffffffff600000)(&now, 0);
        say("= vsyscall: %d\n%ld\n", result, now.tv_usec);
    }

    personality(READ_IMPLIES_EXEC);
    unsigned char *data = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    say("= data returns %d\n", ((int (*)(void))memcpy(data, "\xb8\x07\0\0\0\xc3", 6))());
}
