/* What lies past the end of a shared file, and of shared /dev/zero at an offset. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf out;
static void escape(int signal) { siglongjmp(out, 1); }

/* Whether stores past the end last depends on the file system. */
static void grow(int fd) {
    check(!ftruncate(fd, 100));
    char *bytes = shared(8192, fd);
    memset(bytes + 100, 'x', 3000), munmap(bytes, 8192), bytes = shared(8192, fd);
    say("%d", bytes[200]);
    for (int way = 0; way < 4; way++) {
        long size = lseek(fd, 0, SEEK_END);
        memset(bytes + size, 'a' + way, 4096 - size);
        check(way == 0 ? !ftruncate(fd, 300) : way == 1 ? pwrite(fd, "w", 1, 600) == 1 : way == 2 ? !fallocate(fd, 0, 0, 900) : !ftruncate(fd, 8192));
        say(" %d %d", bytes[size + 50], bytes[4000]);
    }
    say("\n");
}

int main(void) {
    grow(open("file", O_RDWR | O_CREAT | O_TRUNC, 0600)), grow(memfd_create("", 0));
    signal(SIGBUS, escape);
    for (int may_write = 0; may_write < 2; may_write++) {
        volatile char *zeros = mmap(0, 3 * 4096, PROT_READ, MAP_SHARED, open("/dev/zero", may_write ? O_RDWR : O_RDONLY), 4096);
        for (volatile int page = 0; page < 3; page++)
            if (sigsetjmp(out, 1)) say("= SIGBUS\n");
            else say("= %d\n", zeros[page * 4096]);
    }
}
