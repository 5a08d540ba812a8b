/* A timer fires during long rep instructions, and around pushf. */
#include "case.h"

static unsigned char buffer[24 << 20];
static volatile int ticks;

static void tick(int signal) {
    say("%d %d\n", buffer[0], buffer[sizeof buffer - 1]);
    ticks++;
}

int main(void) {
    every(3000, tick);
    for (unsigned char fill = 0; ticks < 5; fill++) {
        void *at = buffer;
        size_t count = sizeof buffer;
        asm volatile("rep stosb" : "+D"(at), "+c"(count) : "a"(fill) : "memory");
    }
    unsigned long flags, all = 0;
    while (ticks < 10) {
        asm volatile("sub $128, %%rsp; pushf; pop %0; add $128, %%rsp" : "=r"(flags));
        all |= flags;
    }
    say("= trap flag %lu\n", all & 0x100);
}
