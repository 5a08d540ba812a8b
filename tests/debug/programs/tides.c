/* Holds much memory and changes little of it, in every way that memory can change. Its output sums it all. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

#define STILL (16 << 20)

static char *pages(long bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static unsigned long sum(char *start, long bytes) {
    unsigned long total = 0;
    for (long at = 0; at < bytes; at += 512) total = total * 31 + start[at];
    return total;
}

static unsigned long deep(int levels) {
    volatile char frame[4096] = {levels};
    clock_t start = levels ? 0 : clock();
    while (levels == 0 && clock() - start < CLOCKS_PER_SEC / 100)
        for (volatile int turn = 0; turn < 200000; turn++) {}
    return (levels ? deep(levels - 1) : 0) + frame[0];
}

int main(void) {
    char *still = pages(STILL), *dropped = pages(8192), *hidden = pages(4096), *moving = pages(4096);
    for (long done = 0; done < STILL;) done += getrandom(still + done, STILL - done, 0);
    for (int tide = 1; tide <= 30; tide++) {
        still[tide * 400 * 1024] = tide;
        if (tide % 2) memset(dropped, tide, 8192);
        else madvise(dropped, 4096, MADV_DONTNEED);
        moving = mremap(moving, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, pages(4096));
        moving[0] += tide, hidden[0] += tide;
        mprotect(hidden, 4096, PROT_NONE);
        unsigned long total = deep(10 * tide) + sum(dropped, 8192) + sum(moving, 4096) + sum(still, STILL);
        mprotect(hidden, 4096, PROT_READ | PROT_WRITE);
        dprintf(1, "%lx\n", total + hidden[0]);
    }
}
