/* The thread that spoils the byte has no event at all. */
#include "case.h"

volatile char byte = RIGHT;

static void *work(void *unused) {
    compute(1000000);
    byte = 0; /* CULPRIT */
    for (;;) compute(1000);
}

int main(void) {
    pthread_t other;
    doom(200);
    announce(&byte);
    pthread_create(&other, 0, work, 0);
    pthread_join(other, 0);
}
