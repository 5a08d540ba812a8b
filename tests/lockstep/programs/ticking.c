/* A 1 kHz timer whose handler writes, over work that makes a call only now and then. With an argument, the handler
   writes how far the work has got. */
#include "case.h"

static volatile unsigned long state = 1;

static void tick(int signal) { write(1, "tick\n", 5); }
static void peek(int signal) { say("tick %lx\n", state); }

int main(int count, char **words) {
    every(1000, count > 1 ? peek : tick);
    for (int round = 0; round < 10; round++) {
        for (long step = 0; step < 15000000; step++) state = state * 6364136223846793005ul + 1;
        say("round %lx\n", state);
    }
    every(0, 0);
}
