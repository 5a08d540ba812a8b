/* The inner loop's state repeats exactly; only a counter in memory tells the outer rounds apart. */
#include "case.h"

static volatile long outer[1024], inner, ticks, seen[10];
static void tick(int signal) { seen[ticks++ % 10] = outer[700] * 100000 + inner; }

int main(void) {
    every(6000, tick);
    while (ticks < 10) {
        for (inner = 0; inner < 20000; inner++) {}
        outer[700]++;
    }
    every(0, 0);
    for (int i = 0; i < 10; i++) say("%ld\n", seen[i]);
}
