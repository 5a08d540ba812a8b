#include "case.h"

volatile char byte = RIGHT;

int main(void) {
    announce(&byte);
    compute(1000000);
    byte = 1; /* CULPRIT */
    for (long round = 0; round < 30000000; round++) byte = round & 7;
}
