/* Computes for as many ticks of a 200 Hz timer as its second argument says, and LAG more. The first argument says what
   the handler does. */
#include "case.h"
#include <limits.h>

static volatile long ticks;
static char deed;

static void tick(int signal) {
    ticks++;
    if (deed == 'r') access("/", F_OK);
    if (deed == 'w') write(2, "", 0);
}

int main(int count, char **words) {
    deed = words[1][0];
    every(5000, tick);
    say("before\n");
    for (long due = atol(words[2]) + LAG; ticks < due;);
    say("after\n");
}
