// Reads the clock without rest, and prints the longest gap in each 200 ms, in milliseconds. Usage: pauses COUNT
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
    for (int left = atoi(argv[1]); left > 0; left--) {
        double start = now(), last = start, longest = 0;
        for (double time; last < start + 200; last = time)
            if ((time = now()) - last > longest) longest = time - last;
        printf("%f\n", longest);
    }
}
