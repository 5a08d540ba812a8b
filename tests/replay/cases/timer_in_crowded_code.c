/* A timer interrupts generated code that has no free page within 900 MiB below it or 1,100 MiB above, as in a large JIT. */
#include "case.h"

#define MIB (1l << 20)

static volatile int ticks;
static volatile long rounds, seen[10];
static void tick(int signal) { seen[ticks++ % 10] = rounds; }

int main(void) {
    /* mov rax, rdi; again: add rax, 1; dec rsi; jnz again; ret */
    static const char loop[] = "\x48\x89\xf8\x48\x83\xc0\x01\x48\xff\xce\x75\xf7\xc3";
    char *reserved = mmap(0, 2400 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char *code = reserved + 1300 * MIB;
    mprotect(code, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(code, loop, sizeof loop);
    munmap(reserved, 400 * MIB);
    long sum = 0;
    every(8000, tick);
    for (; ticks < 10; rounds++) sum = ((long (*)(long, long))code)(sum, 300000);
    every(0, 0);
    for (int i = 0; i < 10; i++) say("%ld %ld\n", seen[i], sum);
}
