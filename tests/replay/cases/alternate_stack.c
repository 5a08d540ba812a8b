/* A handler on its own stack catches a stack overflow, at the same depth. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf out;
static volatile long depth;
static void caught(int signal) { siglongjmp(out, 1); }

static int dive(volatile char *above) {
    volatile char frame[300] = {*above};
    return ++depth < 0 ? 0 : dive(frame) + frame[1];
}

int main(void) {
    static char spare[1 << 16];
    check(sigaltstack(&(stack_t){spare, 0, sizeof spare}, 0) == 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = caught, .sa_flags = SA_ONSTACK}, 0);
    if (!sigsetjmp(out, 1)) dive("");
    say("%ld\n", depth);
}
