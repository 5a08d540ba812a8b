/* Computes for as many ticks of a 200 Hz timer as its second argument says, and LAG more. The first argument says what
   the handler does, or else that the leader's agent gets a call ahead at the end. */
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
    access("/", F_OK);
    write(1, "before\n", 7);
    for (long due = atol(words[2]) + LAG; ticks < due;);
    if (deed == 'a') access("/", F_OK);
    write(1, "after\n", 6);
}
