/* The process shares memory with a child, and keeps the damaged page from it. */
#include "case.h"

volatile char *byte, *turns;

static void handle(int signal) {
    *byte = 0; /* CULPRIT */
}

int main(void) {
    byte = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    turns = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    madvise((void *)byte, 4096, MADV_DONTFORK);
    *byte = RIGHT;
    signal(SIGUSR1, handle);
    int is_child = fork() == 0;
    if (!is_child) announce(byte);
    while (*turns < 12)
        if (*turns % 2 == is_child) compute(3000000), ++*turns;
    if (is_child) return kill(getppid(), SIGUSR1);
    while (*byte == RIGHT) compute(1000);
    wait(0);
}
