/* Memory is moved, grown, dropped and wiped. */
#include "case.h"

int main(void) {
    long *words = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    words[0] = words[512] = chance();
    words = mremap(words, 8192, 64 << 20, MREMAP_MAYMOVE);
    words[4096] = words[1024] = words[0];
    check(!madvise(words + 512, 4096, MADV_DONTNEED) && !madvise(words + 1024, 4096, MADV_FREE));
    check(!madvise(words + 4096, 4096, MADV_WIPEONFORK) && !munmap(words + 8192, 4096));
    say("%p %ld %ld\n= %ld %d\n", words, words[0], words[1024], words[512], mprotect(words + 8192, 8192, PROT_READ));
    pid_t child = fork();
    if (child) check(status_of(child) == 0);
    say("= %d\n", words[4096] == 0);
    char *heap = sbrk(100000);
    memset(heap, 1, 100000);
    sbrk(-100000), sbrk(100000);
    say("= %d\n", heap[90000]);
    long *zeros = shared(4096, open("/dev/zero", O_RDWR));
    say("= %ld\n", zeros[0]++);
}
