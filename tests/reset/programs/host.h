/* Plays the host: makes a generation page, points the library at it, and resets at will. */
#include <assert.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile struct page {
    uint32_t magic, size, version, sequence;
    uint64_t disruption, flags, clock[9], generation;
} *page;

static void become_host(void) {
    int fd = open("page", O_RDWR | O_CREAT, 0600);
    assert(fd >= 0 && ftruncate(fd, 4096) == 0);
    page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *page = (struct page){.magic = 0x4b4c4356, .flags = 1 << 8, .generation = 1};
    setenv("CORDON_RESET_PAGE", "page", 1);
}

/* Each half of the number changes, so that a torn read gives no generation that ever was. */
static inline void reset(void) {
    page->sequence++;
    page->generation += 0x100000001;
    page->sequence++;
}
