/* Only the upper half of a vector register tells one round of the loop from the next. */
#include "case.h"

static volatile int ticks;
static void tick(int signal) { ticks += !!signal; }

int main(void) {
    long step[4] = {0, 0, 0, 1}, count[4] = {0};
    every(10000, tick);
    if (__builtin_cpu_supports("avx2"))
        asm volatile("vpxor %%ymm9, %%ymm9, %%ymm9; 1: vpaddq %2, %%ymm9, %%ymm9; cmpl $4, %1; jl 1b; vmovdqu %%ymm9, %0"
                     : "=m"(count) : "m"(ticks), "m"(step) : "xmm9");
    every(0, 0);
    say("%ld\n", count[3]);
}
