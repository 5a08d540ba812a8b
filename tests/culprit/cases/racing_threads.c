/* The threads make no calls, so their turns end at landmarks. */
#include "case.h"

volatile char byte = RIGHT;
volatile long counts[2];

static void *work(void *which) {
    while (counts[0] < 20000000 || counts[1] < 20000000)
        if (++counts[(long)which] == 15000000 && which) byte = 0; /* CULPRIT */
    return 0;
}

int main(void) {
    pthread_t other;
    announce(&byte);
    pthread_create(&other, 0, work, (void *)1);
    work(0);
    pthread_join(other, 0);
}
