#include "case.h"

volatile char byte = RIGHT;

int main(void) {
    doom(400);
    announce(&byte);
    compute(20000000);
    byte = 0; /* CULPRIT */
    for (;;) compute(1000);
}
