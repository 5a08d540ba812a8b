/* A timer interrupts loops whose only state is in SSE, then x87, registers. */
#include "case.h"

#ifndef ROUNDS
#define ROUNDS 4
#endif

static volatile int ticked;
static void tick(int signal) { ticked = 1; }

int main(void) {
    every(4000, tick);
    for (int round = 0; round < ROUNDS; round++) {
        double sse = 0;
        long double x87 = 0;
        for (ticked = 0; !ticked;) sse += 1;
        for (ticked = 0; !ticked;) x87 += 1;
        say("%f %Lf\n", sse, x87);
    }
}
