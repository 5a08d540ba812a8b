#include "case.h"

volatile char byte = RIGHT;

int main(void) {
    char input[4];
    int zeros = open("/dev/zero", O_RDONLY);
    while (clock() < CLOCKS_PER_SEC / 3) compute(1000000), read(zeros, input, sizeof input);
    announce(&byte);
    if (read(zeros, input, sizeof input) > 0) byte = input[0]; /* CULPRIT */
}
