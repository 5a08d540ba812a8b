/* Calls on memory that fail part of the way through, and memory that the kernel could change by itself. */
#include "case.h"

enum { PAGE = 4096, DROPPABLE = 8, READ_WRITE = PROT_READ | PROT_WRITE };

/* Four pages, each with a 1 at its start. */
static char *marked(void) {
    char *pages = mmap(0, 4 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < 4; page++) pages[page * PAGE] = 1;
    return pages;
}

static int seen_by_a_child(char *byte) {
    pid_t child = fork();
    if (!child) _exit(*byte);
    return status_of(child);
}

static void at_a_hole(void) {
    char *pages = marked();
    munmap(pages + PAGE, PAGE);
    check(madvise(pages, 3 * PAGE, MADV_DONTNEED) && errno == ENOMEM);
    say("= advice goes past a hole: %d %d %d\n", pages[0], pages[2 * PAGE], pages[3 * PAGE]);
    check(!mprotect(pages, PAGE, PROT_NONE) && mprotect(pages, 3 * PAGE, READ_WRITE) && errno == ENOMEM);
    say("= protection stops at it: %d\n", ++pages[0]);
}

static void at_a_file(int file) {
    char *pages = marked();
    check(mmap(pages + 2 * PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
    check(madvise(pages + PAGE, 3 * PAGE, MADV_WIPEONFORK) && errno == EINVAL);
    say("= advice stops at a file: %x %x\n", seen_by_a_child(pages + PAGE), seen_by_a_child(pages + 3 * PAGE));
    check(!mprotect(pages, 2 * PAGE, PROT_NONE) && mprotect(pages, 4 * PAGE, READ_WRITE) && errno == EACCES);
    say("= and so does protection: %d\n", ++pages[PAGE]);
    char *copy = mmap(0, PAGE, READ_WRITE, MAP_PRIVATE, file, 0);
    *copy = 5;
    check(madvise(copy, PAGE, MADV_FREE) && errno == EINVAL);
    say("= a file's page is not freed: %d\n", *copy);
}

static void droppable(void) {
    char *page = mmap(0, PAGE, READ_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return;
    *page = 1;
    say("= droppable memory is wiped by a fork: %x\n", seen_by_a_child(page));
    madvise(page, PAGE, MADV_PAGEOUT);
    say("%d\n", *page);
}

static void only_writable(void) {
    long *page = mmap(0, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(read(open("/dev/urandom", O_RDONLY), page, 8) == 8);
    say("%lx\n", *page);
}

int main(int argc, char **argv) {
    at_a_hole(), at_a_file(open(argv[argc - 1], O_RDONLY)), droppable(), only_writable();
}
