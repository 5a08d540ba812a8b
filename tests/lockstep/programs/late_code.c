/* Maps a twin of its own file, then many others, and only then makes the first executable and asks the processor from there. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

extern char __executable_start[];

static unsigned long chance(void) {
    unsigned long drawn;
    asm volatile("rdrand %0" : "=r"(drawn));
    return drawn;
}

int main(void) {
    int own = open("twin", O_RDONLY);
    long size = lseek(own, 0, SEEK_END);
    char *copy = mmap(NULL, size, PROT_READ, MAP_PRIVATE, own, 0), name[16];
    for (int index = 1; index <= 600; index++) {
        sprintf(name, "files/%d", index);
        int other = open(name, O_RDONLY);
        munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, other, 0), 1);
        close(other);
    }
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    printf("drew %lx\n", ((unsigned long (*)(void))(copy + ((char *)chance - __executable_start)))());
}
