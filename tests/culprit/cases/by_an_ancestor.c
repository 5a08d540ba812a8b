/* The damage is also older than the last clean audit. */
#include "case.h"

volatile char byte = RIGHT;

int main(void) {
    byte = 0; /* CULPRIT */
    for (int round = 0; round < 20; round++) compute(4000000), getppid();
    if (fork() == 0 && fork() == 0) announce(&byte);
    byte = getppid() > 0 && wait(0) > 0 ? RIGHT : byte;
}
