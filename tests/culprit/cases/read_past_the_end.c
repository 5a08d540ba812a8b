/* By the third read, the call site leads to the agent. */
#include "case.h"

char buffer[32];

int main(void) {
    int ends[2];
    if (pipe(ends) || write(ends[1], "onetwothree and more", 20) != 20) return 1;
    buffer[8] = RIGHT;
    announce(buffer + 8);
    for (int round = 0; round < 4; round++)
        if (read(ends[0], buffer, round == 2 ? 9 : 3) < 0) return 1; /* CULPRIT syscall */
}
