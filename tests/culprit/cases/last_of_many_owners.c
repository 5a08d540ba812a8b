/* The byte is rightly written a million times first, and wrongly again afterwards. */
#include "case.h"

volatile char byte = RIGHT;

int main(void) {
    announce(&byte);
    for (int owner = 0; owner < 1000000; owner++) byte = owner, byte = RIGHT;
    byte = 1; /* CULPRIT */
    byte = 2;
    getppid();
    byte = 3;
}
