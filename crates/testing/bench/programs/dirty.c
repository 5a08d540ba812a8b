/* Fills a heap of as many bytes as its argument with objects of 24 bytes. For each number that it then reads, it writes to
   that many of the heap's pages, and prints the time. If the number is 0, it overflows an object instead. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { IN_PAGE = 128 };

int main(int count, char **arguments) {
    size_t pages = atol(arguments[1]) / 4096, wanted, next = 0;
    volatile char **one_in_each = malloc(pages * sizeof *one_in_each);
    for (size_t i = 0; i < pages * IN_PAGE; i++) one_in_each[i / IN_PAGE] = malloc(24);
    while (scanf("%zu", &wanted) == 1) {
        if (!wanted) one_in_each[0][24] = 0;
        while (wanted--) ++*one_in_each[next++ % pages];
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        printf("%ld\n", now.tv_sec * 1000000000 + now.tv_nsec);
        fflush(stdout);
    }
}
