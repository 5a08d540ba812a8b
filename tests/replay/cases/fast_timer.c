/* A timer that is faster than the recorder still lets the program run. */
#include "case.h"

static volatile long ticks, count;
static void tick(int signal) { ticks++; }

int main(void) {
    every(20, tick);
    while (count < 3000000) count++;
    every(0, 0);
    say("%ld\n", ticks);
}
